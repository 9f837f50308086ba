"""The search for the first NaN, with familiar calls looked at in batches as on a GPU."""

import contextlib
import math
from pathlib import Path

import torch

from rocm_matrix.probe.shadow.log import ProcessLog, ProgramLog
from rocm_matrix.probe.shadow.mode import ShadowMode
from rocm_matrix.probe.shadow.nan_watch import NanWatch


def entries_of(work):
    mode = ShadowMode("cpu", ProcessLog(Path.cwd()), Path.cwd())
    mode._watch = NanWatch(mode.comparer, can_defer=True)
    with contextlib.closing(mode.running):
        with mode:
            work()
        mode.finish()
    return list(ProgramLog(Path.cwd()).entries())


def origins(work):
    return {entry.kind: entry.operator for entry in entries_of(work) if entry.kind in ("nan", "overflow")}


def case_a_late_nan_is_traced_to_its_call_and_to_the_overflow_before_it():
    def work():
        values = torch.ones(4).half()
        for _ in range(20):
            values = values * 2
            (values - values).sin()

    assert origins(work) == {"overflow": "mul", "nan": "sub"}


def case_a_nan_that_the_program_brings_itself_is_not_blamed_on_an_operator():
    def work():
        for value in (1.0, 2.0, math.nan):
            torch.tensor([value, 1.0]).half().cos()
            torch.full((3,), value).exp()

    assert origins(work) == {}


def case_a_mask_of_minus_infinity_is_no_overflow():
    mask = torch.full((4, 4), -math.inf).triu(1)
    assert origins(lambda: [(torch.ones(4, 4) + mask).softmax(-1) for _ in range(3)]) == {}


def case_an_optimizer_that_divides_zero_by_zero_is_named():
    weight = torch.nn.Parameter(torch.ones(4).half())
    weight.grad = torch.zeros(4).half()
    assert origins(torch.optim.Adam([weight], foreach=True).step) == {"nan": "_foreach_addcdiv_"}
