"""Importing this in a probe worker teaches it the step `case`."""

import contextlib
import importlib
import os
import sys

import torch


def case(module, name, folder):
    """Run one case in an empty folder."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.chdir, os.getcwd())  # noqa: PTH109
        os.chdir(folder)
        torch.manual_seed(0)
        getattr(importlib.import_module(f"comparison_cases.{module}"), name)()
    return {}


sys.modules["rocm_matrix_probe.worker"]._STEPS.update(case=case)
