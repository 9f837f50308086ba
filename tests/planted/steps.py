"""Importing this in a probe worker teaches it two more steps: `plant` and `unplant`."""

import contextlib
import sys

from planted import faults_of

_planted = contextlib.ExitStack()


def plant(group, index, with_fault):
    fault = faults_of(group)[index]
    for stand_in in fault.stand_ins:
        _planted.enter_context(stand_in())
    if with_fault:
        _planted.enter_context(fault.plant())
    return {}


def unplant():
    _planted.close()
    return {}


sys.modules["rocm_matrix_probe.worker"]._STEPS.update(plant=plant, unplant=unplant)
