"""Faults that the first call of a shape does not show."""

import contextlib
import ctypes
import itertools
import math
import random
import sys
from pathlib import Path
from unittest import mock

import torch
from torch import nn

from comparison_cases.tools import DTYPES, Spoiling, aten, enlarge, exit_code, kernel_replaced
from comparison_cases.watching import NEVER, shadow_mode, watched
from rocm_matrix.probe.comparison.call import Call
from rocm_matrix.probe.comparison.operators import operator_of
from rocm_matrix.probe.shadow import screen
from rocm_matrix.probe.shadow.allowance import Allowance
from rocm_matrix.probe.shadow.in_place import has_stand_ins, results_on_stand_ins


def spoiling_products(is_wrong, change=enlarge):
    """Make `mm` wrong in the calls whose number `is_wrong` picks."""
    numbers = itertools.count(1)
    return Spoiling("mm", change=lambda output: change(output) if is_wrong(next(numbers)) else None)


def products(count, size=8):
    matrix = torch.randn(size, size)
    return lambda: [matrix @ matrix for _ in range(count)]


def case_a_product_that_goes_wrong_later_fails_and_its_repro_makes_enough_calls():
    with spoiling_products(lambda number: number > 40):
        (fault,) = watched(products(60)).wrong
    assert "intermittent" not in fault.detail
    with spoiling_products(lambda number: number > 40):
        assert exit_code(fault.repro) == 1
    assert exit_code(fault.repro) == 0


def case_a_fault_that_comes_and_goes_has_a_rate_and_a_repro_that_always_shows_it():
    with spoiling_products(lambda number: number % 30 == 0):
        (fault,) = watched(products(60)).wrong
    wrong, _, runs = fault.detail.partition("intermittent: ")[2].replace(",", "").split()[:3]
    assert 20 < int(runs) / int(wrong) < 40
    chance = random.Random(0)
    for _ in range(6):
        with spoiling_products(lambda _: chance.random() < 1 / 30):
            assert exit_code(fault.repro) == 1
    assert exit_code(fault.repro) == 0


def case_every_call_lifts_the_budget():
    matrix = torch.randn(8, 8)
    results = []

    def work():
        results.clear()
        for _ in range(30):
            results.append(matrix @ matrix)

    for every_call in (False, True):
        # The program's calls are counted and not the kernel's, since a first call that was slow is timed again.
        with spoiling_products(lambda _: len(results) == 19):
            found = watched(work, has_time=False, every_call=every_call)
        assert found.wrong_operators == (["mm"] if every_call else [])
        assert (found.counts["mm"].calls, found.counts["mm"].checked) == (30, 20 if every_call else 1)


@mock.patch("rocm_matrix.probe.comparison.intermittence._MOST_SECONDS", 0)
def case_the_tests_on_the_device_find_one_bad_tile_of_a_large_product():
    def spoil_a_tile(output):
        if output.shape == (1600, 1600):
            output[700:716, 900:916] = 0

    left, right = torch.randn(1600, 16), torch.randn(16, 1600)
    for is_steady in (True, False):
        with shadow_mode() as (mode, found):
            mode.observer.allowances.main_repeats = NEVER
            with mode:
                left @ right
            with spoiling_products(lambda number, always=is_steady: always or number == 1, spoil_a_tile), mode:
                left @ right
        assert found.wrong_operators == ["mm"]


def with_projections_only(work):
    with shadow_mode(has_time=False, as_on_a_gpu=True) as (mode, found), mode:
        mode.observer.allowances.projections = Allowance(600, 1)
        work()
    return found


@mock.patch("rocm_matrix.probe.comparison.intermittence._MOST_SECONDS", 0)
def case_a_single_product_with_a_bad_tile_is_found_by_its_projection():
    for dtype, then in itertools.product(DTYPES, (torch.relu, torch.relu_)):
        left, right = torch.randn(96, 64, dtype=dtype), torch.randn(64, 512, dtype=dtype)
        results = []

        def work(left=left, right=right, then=then, results=results):
            results.clear()
            for _ in range(12):
                results.append(then(left @ right))

        def spoil(output, results=results):
            if len(results) == 7 and output.shape == (96, 512):
                output[32:48, 128:144] = 0
                results.append(None)

        sound = with_projections_only(work)
        assert (sound.wrong, sound.counts["mm"].checked) == ([], 12)
        with Spoiling("mm", change=spoil):
            assert with_projections_only(work).wrong_operators == ["mm"]


def case_a_suspect_product_is_not_blamed_for_what_an_unseen_kernel_writes_later():
    matrix = torch.randn(8, 8)

    def work():
        for _ in range(4):
            product = matrix @ matrix
            ctypes.memset(product.data_ptr(), 0, 32)

    row_errors = screen.row_errors
    with mock.patch.object(screen, "row_errors", lambda *arguments: row_errors(*arguments) + 2):
        found = with_projections_only(work)
    assert found.wrong == []
    assert found.counts["mm"].checked == 1


def case_inputs_in_a_new_range_are_compared_without_any_time_and_the_module_is_named():
    def saturating(source, *options):
        clamped = source if source.dtype == torch.float64 else source.clamp(-100, 100)
        return torch._decomp.decomposition_table[aten.native_layer_norm.default](clamped, *options)

    class Pipeline:
        def __init__(self):
            self.vae = nn.Sequential(nn.Identity(), nn.Sequential(nn.LayerNorm(16)))

        def run(self):
            for scale in (1, 1, 1, 300, 1):
                self.line = sys._getframe().f_lineno + 1
                self.vae(torch.randn(4, 16) * scale)

    pipeline = Pipeline()
    for as_on_a_gpu in (False, True):
        with kernel_replaced("native_layer_norm", saturating):
            (fault,) = watched(pipeline.run, has_time=False, as_on_a_gpu=as_on_a_gpu).wrong
        assert fault.operator == "native_layer_norm"
        assert fault.site == f"{Path(__file__)}:{pipeline.line} in vae.1.0"


def case_a_kernel_that_makes_nan_once_is_wrong_even_if_its_output_is_changed_afterwards():
    matrix = torch.randn(8, 8)
    for as_on_a_gpu in (False, True):
        with spoiling_products(lambda number: number == 9, lambda output: output[2].fill_(math.nan)):
            found = watched(
                lambda: [(matrix @ matrix).relu_() for _ in range(20)], has_time=False, as_on_a_gpu=as_on_a_gpu
            )
        assert found.wrong_operators == ["mm"]


def case_a_nan_that_the_program_writes_into_a_kept_output_is_no_fault():
    def work():
        matrix = torch.randn(8, 8)
        for step in range(6):
            (matrix @ matrix).sub_(1000 if step == 4 else -1000).sqrt_()
            (matrix @ matrix)[0] = math.nan

    assert watched(work, has_time=False, as_on_a_gpu=True).wrong == []


def case_an_in_place_kernel_that_makes_nan_once_is_wrong():
    def work():
        for _ in range(20):
            values = torch.arange(-4.0, 4.0).add_(torch.ones(8)).mul_(0.5).relu_()
            torch.maximum(values, torch.ones(8), out=torch.empty(8))

    for as_on_a_gpu, name in itertools.product((False, True), ("add_", "mul_", "relu_", "maximum")):
        numbers = itertools.count(1)
        with Spoiling(name, change=lambda output, numbers=numbers: next(numbers) == 9 and output[2].fill_(math.nan)):
            (fault,) = watched(work, has_time=False, as_on_a_gpu=as_on_a_gpu).wrong
        assert fault.operator == name
        assert fault.site.startswith(__file__)


def case_no_sound_in_place_kernel_is_blamed_for_a_nan_or_an_infinity():
    values = (-math.inf, -6e4, -3.0, -0.5, 0.0, 0.5, 2.0, 6e4, math.inf)
    names = [name for name in dir(torch.Tensor) if name.endswith("_") and not name.startswith("_")]
    functions = [getattr(aten, name) for name in names if hasattr(aten, name)]
    overloads = [getattr(function, name) for function in functions for name in function.overloads()]
    tried = 0
    for overload in (each for each in overloads if torch.Tag.pointwise in each.tags):
        required = [each for each in overload._schema.arguments if not each.has_default_value()]
        if any(str(each.type) != "Tensor" for each in required):
            continue
        for numbers in itertools.product(values, repeat=min(len(required), 2)):
            target, *operands = [torch.tensor([number]).half() for number in (*numbers, numbers[-1])][: len(required)]
            call = Call.bind(operator_of(overload), [target, *operands], {})
            with contextlib.suppress(RuntimeError):  # It takes only integers.
                made_nan = bool(call.run().isnan())
                if not target.isfinite() and has_stand_ins(call):
                    tried += 1
                    for below, above in ((0, 0), (0.25, 0.25), (1.25, 0), (0, 7.25)):
                        results = results_on_stand_ins(call, numbers[0] - below, numbers[0] + above)
                        assert any(each.isnan() if made_nan else ~each.isfinite() for each in results), overload
    assert tried > 200


def case_an_in_place_nan_is_no_fault_if_its_operand_has_changed_since():
    def work():
        for step in range(6):
            divisor = torch.full((4,), float(step != 4))
            torch.zeros(4).div_(divisor)
            divisor.add_(1)
            values = torch.full((4,), math.inf if step == 4 else 1.0)
            values.sub_(values)

    assert watched(work, has_time=False, as_on_a_gpu=True).wrong == []


def case_an_allowance_keeps_its_share_and_draws_calls_from_every_position():
    now = 0.0
    chosen = []
    with mock.patch("time.monotonic", side_effect=lambda: now):
        allowance = Allowance(1, 0.3)
        allowance._random.seed(0)
        for number in range(20_000):
            now += 0.001
            if allowance.permits():
                chosen.append(number)
                with allowance.spending():
                    now += 0.01
    assert chosen[:100] == list(range(100))
    assert 0.28 < 0.01 * len(chosen) / now < 0.38
    assert {number % 50 for number in chosen[200:]} == set(range(50))
