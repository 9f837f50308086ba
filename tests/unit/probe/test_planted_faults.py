"""Each check catches the faults that `tests/planted/faults` plants in real torch."""

import pytest

import planted
from rocm_matrix.probe.registry import CHECKS

GROUPS = planted.groups()


def cases(wanted=lambda fault: True):
    found = []
    for group, faults in GROUPS.items():
        for index, fault in enumerate(faults):
            if wanted(fault):
                marks = [pytest.mark.slow] if fault.slow else []
                name = f"{group}: {fault.check} {fault.label}".strip()
                found.append(pytest.param(group, index, marks=marks, id=name))
    return found


def test_every_check_has_a_planted_fault():
    covered = {fault.check for faults in GROUPS.values() for fault in faults if fault.outcome != "passed"}
    assert [name for name in CHECKS if name not in covered] == []


@pytest.mark.parametrize(("group", "index"), cases())
def test_the_fault_is_caught(workers, group, index):
    fault = GROUPS[group][index]
    reply = workers.run_planted(fault.check, group, index)
    assert reply.outcome == fault.outcome, f"{reply.message}\n{reply.output}"
    assert fault.says in reply.message


@pytest.mark.parametrize(("group", "index"), cases(lambda fault: fault.stand_ins))
def test_the_stand_ins_alone_raise_no_alarm(workers, group, index):
    reply = workers.run_planted(GROUPS[group][index].check, group, index, with_fault=False)
    assert reply.outcome == "passed", f"{reply.message}\n{reply.output}"
