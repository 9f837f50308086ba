"""The search for the first NaN, with familiar calls looked at in batches as on a GPU."""

import math
from unittest import mock

import torch

from comparison_cases.tools import Spoiling
from comparison_cases.watching import watched
from rocm_matrix.probe.shadow import peaks


def origins(work):
    """Return the operators of the first NaN and overflow. They must be the same if each call is looked at at once."""
    found = []
    for as_on_a_gpu in (True, False):
        entries = watched(work, has_time=False, as_on_a_gpu=as_on_a_gpu).entries
        assert not [entry for entry in entries if entry.kind == "wrong"]
        found.append({entry.kind: entry.operator for entry in entries if entry.kind in ("nan", "overflow")})
    assert found[0] == found[1]
    return found[0]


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


def case_a_generator_that_gives_nan_is_wrong():
    def work():
        for _ in range(2):
            torch.randn(4).sin()
            torch.empty(4).uniform_()

    for as_on_a_gpu in (True, False):
        with Spoiling("randn", "uniform_", change=lambda output: output[-1].fill_(math.nan)):
            found = watched(work, has_time=False, as_on_a_gpu=as_on_a_gpu)
        assert found.wrong_operators == ["randn", "uniform_"]
        assert not [entry for entry in found.entries if entry.kind == "nan"]


def case_a_draw_with_infinite_parameters_is_not_blamed():
    assert watched(lambda: torch.empty(64).normal_(math.inf, math.inf)).wrong == []


def case_a_mask_of_minus_infinity_is_no_overflow():
    mask = torch.full((4, 4), -math.inf).triu(1)
    assert origins(lambda: [(torch.ones(4, 4) + mask).softmax(-1) for _ in range(3)]) == {}


def case_an_optimizer_that_divides_zero_by_zero_is_named():
    def work():
        weight = torch.nn.Parameter(torch.ones(4).half())
        weight.grad = torch.zeros(4).half()
        torch.optim.Adam([weight], foreach=True).step()

    assert origins(work) == {"nan": "_foreach_addcdiv_"}


def case_a_nan_that_the_program_masks_is_not_reported():
    def work():
        for _ in range(5):
            times = torch.arange(-3.0, 4.0)
            torch.where(times == 0, 1.0, times.sin() / times * 2).sum()
            ratio = times / times
            ratio[times == 0] = 1
            (times / times).nan_to_num_().sum()

    assert origins(work) == {}


def case_a_masked_nan_does_not_hide_one_that_spreads():
    def work():
        times = torch.arange(-3.0, 4.0)
        ratio = times / times
        roots = times.sqrt()
        (ratio.nan_to_num() + roots).sum()

    assert origins(work) == {"nan": "sqrt"}


@mock.patch.object(peaks, "_LARGE", 100)
def case_the_peaks_of_large_and_small_tensors_keep_their_order():
    tensors = [torch.zeros(size) for size in (peaks._LARGE, 3, peaks._LARGE, 5)]
    for tensor, peak in zip(tensors, (-4.0, 2.0, math.nan, -math.inf), strict=True):
        tensor[-1] = peak
    assert str(peaks._start_peaks(tensors).tolist()) == "[4.0, 2.0, nan, inf]"
