"""A NaN from a call that was not sampled ends as a failure, as confirmed, or as doubtful. It is never lost."""

import itertools
import math
import random
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from comparison_cases.tools import Spoiling, kernel_replaced
from comparison_cases.watching import shadow_mode, watched
from rocm_matrix.probe.shadow.coverage import Count
from rocm_matrix.probe.shadow.observer import Track
from rocm_matrix.probe.shadow.sites import Site

BATCH_BYTES = (0, 600, 5000, 1 << 20)


def spoiling_once(name, is_now, value=math.nan, output=0):
    """Put a value into an output of the operator's first call at which `is_now()` holds."""
    done = []

    def change(tensor):
        if is_now() and not done:
            done.append(tensor.view(-1)[-1].fill_(value))

    return Spoiling(name, change=change, output=output)


@mock.patch("rocm_matrix.probe.comparison.intermittence._MOST_SECONDS", 0)
def with_fault_in_step_6(step, name, *, every_call=False, batch_bytes=1 << 20, **fault):
    steps = []

    def work():
        while len(steps) < 10:
            steps.append(None)
            step()

    with spoiling_once(name, lambda: len(steps) == 6, **fault):
        return watched(work, has_time=False, as_on_a_gpu=True, every_call=every_call, batch_bytes=batch_bytes)


def training(**options):
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.ReLU(inplace=True), nn.Linear(8, 2))
    optimizer = torch.optim.Adam(model.parameters(), **options)
    inputs = torch.randn(4, 8)

    def step():
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


def case_a_nan_is_a_fault_although_the_optimizer_then_spoils_the_weights():
    for batch_bytes, options in itertools.product(BATCH_BYTES, ({"foreach": True}, {"fused": True}, {})):
        found = with_fault_in_step_6(training(**options), "addmm", batch_bytes=batch_bytes)
        assert found.wrong_operators == ["addmm"], (batch_bytes, options)


def case_a_nan_in_any_gradient_of_a_call_is_a_fault():
    for output in range(3):
        found = with_fault_in_step_6(training(), "native_layer_norm_backward", output=output)
        assert found.wrong_operators == ["native_layer_norm_backward"]


def case_a_nan_or_an_infinity_is_a_fault_although_it_is_added_to_its_own_input():
    def step():
        stream = torch.ones(4, 8).cumsum(1)
        stream += functional.layer_norm(stream, [8])
        stream.softmax(-1)

    for batch_bytes, value in itertools.product(BATCH_BYTES, (math.nan, math.inf)):
        found = with_fault_in_step_6(step, "native_layer_norm", batch_bytes=batch_bytes, value=value)
        assert found.wrong_operators == ["native_layer_norm"]


def case_a_nan_of_an_in_place_activation_root_or_product_is_a_fault():
    matrix = torch.randn(8, 8)

    def step():
        functional.silu(matrix * 2, inplace=True).addmm_(matrix, matrix).abs_().sqrt_()

    for name in ("silu_", "addmm_", "sqrt_"):
        assert with_fault_in_step_6(step, name).wrong_operators == [name]


def case_a_nan_of_a_look_up_is_a_fault_unless_its_table_holds_it():
    table, rows = torch.randn(8, 4), torch.tensor([1, 5])
    assert with_fault_in_step_6(lambda: functional.embedding(rows, table), "embedding").wrong_operators == ["embedding"]

    table[7] = math.nan
    found = watched(lambda: [table[torch.tensor([row])] for row in range(8)], has_time=False, as_on_a_gpu=True)
    assert (found.wrong, found.nans) == ([], [])


def case_a_nan_that_cannot_be_judged_is_doubtful_until_every_call_is_compared():
    found = with_fault_in_step_6(training(foreach=True), "_foreach_addcdiv_")
    assert [(entry.operator, entry.is_doubtful) for entry in found.nans] == [("_foreach_addcdiv_", True)]
    found = with_fault_in_step_6(training(foreach=True), "_foreach_addcdiv_", every_call=True)
    assert found.wrong_operators == ["_foreach_addcdiv_"]

    def sound():
        for step in range(6):
            torch._foreach_sqrt_([torch.full((4,), 4.0 - step), torch.ones(4)])

    for every_call in (False, True):
        found = watched(sound, has_time=False, as_on_a_gpu=True, every_call=every_call)
        assert [entry.is_doubtful for entry in found.nans] == [not every_call]


def case_an_infinity_from_an_in_place_call_is_a_fault_unless_it_may_have_overflowed():
    for name in ("mul_", "tanh_", "copy_"):
        found = with_fault_in_step_6(lambda: torch.empty(4).copy_(torch.ones(4)).mul_(3).tanh_(), name, value=math.inf)
        assert found.wrong_operators == [name]

    def overflowing():
        values = torch.ones(4).half()
        for _ in range(12):
            values.mul_(3) - values
        for near_a_pole in (170.0, 177.5):
            torch.tensor([160.0, near_a_pole, 180.0]).half().tan_()

    found = watched(overflowing, has_time=False, as_on_a_gpu=True)
    assert found.nans
    assert not [entry for entry in found.entries if entry.is_doubtful or entry.kind == "wrong"]


def case_an_infinity_that_cannot_be_judged_is_doubtful():
    found = with_fault_in_step_6(lambda: torch._foreach_exp_([torch.ones(4)]), "_foreach_exp_", value=math.inf)
    assert [entry.kind for entry in found.entries if entry.is_doubtful] == ["overflow"]


def case_the_right_nans_of_an_operator_do_not_hide_a_wrong_one():
    signs = itertools.chain([-1.0] * 5, itertools.repeat(1.0))
    found = with_fault_in_step_6(lambda: torch.full((4,), next(signs)).log().nan_to_num(), "log")
    assert found.wrong_operators == ["log"]


def case_the_right_infinities_of_an_operator_do_not_excuse_a_nan_that_it_always_makes():
    def wrong_for_seven(source):
        result = torch.log(source, out=torch.empty_like(source))
        return result if source.dtype == torch.float64 else result.masked_fill(source == 7, math.nan)

    sources = [torch.tensor([value, 8.0]) for value in (0.0, 0.0, 0.0, 0.0, 7.0)]
    with kernel_replaced("log", wrong_for_seven):
        found = watched(lambda: [source.log() for source in sources], has_time=False, as_on_a_gpu=True)
    assert found.wrong_operators == ["log"]


def case_a_nan_in_a_complex_result_or_a_huge_value_is_a_fault():
    numbers = torch.randn(4, 4, dtype=torch.cfloat)
    assert with_fault_in_step_6(lambda: numbers.exp().mH @ numbers, "exp").wrong_operators == ["exp"]
    assert with_fault_in_step_6(lambda: numbers.real.sin().mul_(2), "sin", value=1e30).wrong_operators == ["sin"]
    assert with_fault_in_step_6(lambda: torch.ones(4).add_(torch.ones(4)), "add_", value=1e30).wrong_operators == [
        "add_"
    ]

    def sound():
        for scale in (1, 1, 1e6, 1e20, 0):
            torch.tensor([1.0, 1 / (scale + 1), 2.0]).reciprocal_().mul_(scale)
            torch.tensor([0.0, min(scale / 1e4, 50), 100.0]).remainder_(100)
            values = numbers * scale
            (values.conj() * values / values).mul_(values.conj()).imag.sum()

    assert watched(sound, has_time=False, as_on_a_gpu=True).wrong == []


def case_the_overflows_of_a_gradient_scaler_are_not_doubtful():
    def work():
        model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 2))
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        scaler = torch.amp.GradScaler("cpu", init_scale=64, growth_interval=1)
        for _ in range(24):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(4, 8)).float().square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            scaler.step(optimizer)
            scaler.update()

    for seed in range(6):
        torch.manual_seed(seed)
        found = watched(work, has_time=False, as_on_a_gpu=True)
        assert found.nans
        assert not found.wrong
        assert not any(entry.is_doubtful for entry in found.nans)


def case_a_nan_in_the_tensor_of_an_unchecked_launch_is_traced_to_that():
    track = Track("triton.scale", "triton.scale()", torch.device("cpu"), Count("triton", "scale"), 0)
    for was_compared in (False, True):
        result = torch.full((4,), math.nan)
        with shadow_mode(as_on_a_gpu=True) as (mode, found), mode:
            mode.watch.nan_search.note_launch(track, Site("main.py:3", b""), [result], was_compared=was_compared)
            result.sum()
        expected = [] if was_compared else [("triton.scale", "main.py:3", True)]
        assert [(entry.operator, entry.site, entry.is_doubtful) for entry in found.nans] == expected


STEPS = (
    lambda first, second: first @ second,
    lambda first, second: first * 300 * second,
    lambda first, second: first.log(),
    lambda first, second: first.softmax(-1),
    lambda first, second: first.nan_to_num(),
    lambda first, second: first[torch.tensor([3, 1, 1, 0])],
    lambda first, second: first.add_(second),
    lambda first, second: first.div_(second),
    lambda first, second: first.relu_(),
    lambda first, second: first.exp_(),
    lambda first, second: first.t().sqrt_(),
    lambda first, second: first.nan_to_num_(),
    lambda first, second: first.masked_fill_(second > 0, -math.inf),
    lambda first, second: first.copy_(second.clone()),
    lambda first, second: first[1].log_().expand(4, 4).clone(),
    lambda first, second: first.index_fill_(0, torch.tensor([2]), math.nan),
    lambda first, second: torch.mul(second.clone(), 2, out=first),
    lambda first, second: torch._foreach_mul_([first], [second.clone()])[0],
    lambda first, second: first.addmm_(second.clone(), second.clone()),
)


def case_no_sound_program_is_blamed_however_it_changes_its_tensors():
    for seed in range(40):
        chance = random.Random(seed)

        def work(chance=chance):
            for _ in range(8):
                tensors = [torch.randn(4, 4) for _ in range(2)]
                for _ in range(6):
                    first, second = chance.sample(tensors, 2)
                    if first.data_ptr() != second.data_ptr():
                        tensors.append(chance.choice(STEPS)(first, second))

        torch.manual_seed(seed)
        with shadow_mode(has_time=False, as_on_a_gpu=True, batch_bytes=BATCH_BYTES[seed % 4]) as (mode, found), mode:
            mode.observer.allowances.projections = mode.observer.allowances.new_calls
            work()
        assert not found.wrong, (seed, found.wrong)
