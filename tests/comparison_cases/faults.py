"""Faults that the comparison must catch."""

import math
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from comparison_cases.tools import CONTEXT, DTYPES, Spoiling, aten, failure, kernel_replaced, passes, raised
from rocm_matrix.probe.comparison import compare_calls
from rocm_matrix.probe.comparison.running import read_running
from rocm_matrix.probe.outcomes import Caveat

TWELVE = (
    *("convolution", "native_group_norm", "silu", "upsample_nearest2d", "avg_pool2d", "addmm", "native_layer_norm"),
    *("_softmax", "cumsum", "convolution_backward", "native_layer_norm_backward", "_foreach_sqrt"),
)


def training_step(dtype):
    layers = [nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.SiLU(), nn.Upsample(scale_factor=2), nn.AvgPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 16), nn.LayerNorm(16), nn.Softmax(-1)).to(dtype)
    images = torch.randn(4, 3, 6, 6).to(dtype).requires_grad_()
    model(images).cumsum(-1).square().sum().backward()
    torch.optim.AdamW(model.parameters(), foreach=True).step()


def wrong_operators(error):
    return set(error.metrics["wrong_operators"].split())


def case_twelve_faults_in_one_run_are_all_named_and_nothing_else_is():
    for dtype in DTYPES:
        error = failure(lambda dtype=dtype: training_step(dtype), Spoiling(*TWELVE))
        assert wrong_operators(error) == set(TWELVE), dtype


def case_a_failure_names_dtypes_shapes_strides_and_the_repro():
    left = torch.randn(5, 3).half().T
    error = failure(lambda: left @ torch.ones(5, 2).half(), Spoiling("mm"))
    assert "mm(self=float16[3, 5] strides (1, 3), mat2=float16[5, 2] strides (2, 1))" in str(error)
    assert "repro-mm.py" in str(error)


def case_a_replaced_kernel_is_caught_in_every_dtype():
    def wrong_gelu(source, approximate="none"):
        return aten.gelu.out(source, out=torch.empty_like(source)) * 1.3

    for dtype in (*DTYPES, torch.float64):
        source = torch.randn(40).to(dtype)
        error = failure(lambda source=source: functional.gelu(source), kernel_replaced("gelu", wrong_gelu))
        assert wrong_operators(error) == {"gelu"}


def case_a_replaced_kernel_without_an_out_form_of_its_own_is_judged_by_its_decomposition():
    own_kernel = torch.library.get_kernel("aten::native_group_norm", "CPU")
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    source = torch.randn(2, 4, 5)

    def scaled_by(factor):
        def kernel(*arguments):
            output, *statistics = own_kernel.call_boxed(keys, *arguments)
            return output * factor, *statistics

        return kernel_replaced("native_group_norm", kernel)

    error = failure(lambda: functional.group_norm(source, 2), scaled_by(1.3))
    assert wrong_operators(error) == {"native_group_norm"}
    with scaled_by(1.0):
        assert "native_group_norm" in passes(lambda: functional.group_norm(source, 2))["operators"]


def case_one_percent_is_caught_in_float32():
    source = torch.randn(20, 20)
    assert failure(lambda: source @ source, Spoiling("mm", change=lambda output: output.mul_(1.01)))


def case_a_fault_beside_a_mask_of_the_lowest_number_is_caught():
    mask = torch.full((8, 8), torch.finfo(torch.float32).min).triu(1)
    scores = torch.randn(8, 8)
    assert failure(lambda: scores + mask, Spoiling("add", change=lambda output: output[7].add_(0.1)))


def case_a_nan_from_a_mask_of_minus_infinity_is_caught():
    scores = torch.randn(8, 8) + torch.full((8, 8), -math.inf).triu(1)
    assert failure(lambda: scores.softmax(-1), Spoiling("_softmax", change=lambda output: output[0].fill_(math.nan)))


def case_a_wrong_index_is_caught():
    source = torch.randn(4, 30)
    assert failure(lambda: source.argmax(1), Spoiling("argmax", change=lambda output: output.add_(1)))
    assert failure(lambda: source.topk(3), Spoiling("topk", change=lambda output: output.fill_(0), output=1))


def case_a_wrong_integer_beyond_the_precision_of_float64_is_caught():
    source = torch.tensor([2**60])
    assert failure(lambda: source + 1, Spoiling("add", change=lambda output: output.sub_(1)))


def case_in_place_and_out_forms_are_caught():
    source = torch.randn(10)
    assert failure(lambda: source.clone().exp_(), Spoiling("exp_"))
    assert failure(lambda: torch.exp(source, out=torch.empty(0)), Spoiling("exp"))


def case_an_optimizer_step_that_is_too_long_is_caught_although_the_weights_barely_differ():
    class LongStep(Spoiling):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            if operator is aten._fused_adamw_.default:
                options = {**options, "lr": options["lr"] * 1.3}
            return operator(*arguments, **(options or {}))

    weight = nn.Parameter(torch.randn(100))
    weight.grad = torch.randn(100)
    assert failure(torch.optim.AdamW([weight], lr=1e-4, fused=True).step, LongStep())


def case_a_fault_is_caught_under_inference_mode_and_autocast():
    layer = nn.Linear(8, 8)

    def work():
        with torch.inference_mode(), torch.autocast("cpu"):
            layer(torch.randn(2, 3, 8))

    assert wrong_operators(failure(work, Spoiling("addmm"))) == {"addmm"}


def case_a_warm_up_on_zeros_does_not_use_up_the_comparison():
    def work():
        functional.silu(torch.zeros(9))
        functional.silu(torch.randn(9))

    assert failure(work, Spoiling("silu"))


def case_a_dropout_with_the_wrong_scale_is_caught():
    source = torch.randn(200)
    assert failure(lambda: torch.native_dropout(source, 0.5, True), Spoiling("native_dropout"))


def case_a_wrong_factor_of_a_decomposition_is_caught():
    matrix = torch.randn(6, 6)
    assert failure(lambda: torch.linalg.svd(matrix), Spoiling("_linalg_svd", change=lambda left: left[:, 0].neg_()))


def case_work_in_which_nothing_is_compared_does_not_pass():
    error = raised(Caveat, lambda: passes(lambda: torch.randn(3)))
    assert "random: randn" in str(error)
    assert error.metrics["calls_not_compared"] == 1


def case_an_operator_that_raises_is_named():
    def refuse(output):
        raise RuntimeError("HIP error: invalid device function")

    source = torch.ones(3)
    with Spoiling("cos", change=refuse):
        error = raised(RuntimeError, lambda: compare_calls(CONTEXT, source.cos))
    assert str(error) == "HIP error: invalid device function, during cos(self=float32[3] strides (1,))"


def case_the_running_operator_is_on_file_during_its_call_and_not_after():
    path = Path(CONTEXT.operator_file)
    during = []
    source = torch.ones(3)
    with Spoiling("cos", change=lambda output: during.append(read_running(path).call)):
        passes(lambda: [source.cos(), source.cos()])
    assert during == ["cos(self=float32[3] strides (1,))", "cos(self=float32[3] strides (1,))"]
    assert read_running(path) is None


def case_a_few_huge_elements_do_not_hide_a_fault_in_an_elementwise_result():
    for dtype in (torch.float32, torch.bfloat16):
        values = torch.randn(64, 64, dtype=dtype)
        values[0] = 30
        assert passes(values.exp)
        assert failure(values.exp, Spoiling("exp", change=lambda output: output[1:].zero_()))


def case_the_index_of_a_value_that_is_nearly_the_largest_is_wrong():
    logits = torch.tensor([[1.0, 10.0, 9.9375, 10.0]], dtype=torch.bfloat16)
    with Spoiling("argmax", change=lambda index: index.fill_(3)):
        assert passes(lambda: logits.argmax(-1))
    error = failure(lambda: logits.argmax(-1), Spoiling("argmax", change=lambda index: index.fill_(2)))
    assert "what its indices point to has 1 of 1" in str(error)


def case_a_small_step_in_the_wrong_direction_is_wrong():
    for name, foreach in (("add_", False), ("_foreach_add_", True)):
        weight = nn.Parameter(torch.randn(64, 64))
        weight.grad = torch.randn(64, 64)
        step = torch.optim.SGD([weight], lr=1e-5, foreach=foreach).step
        assert passes(step)
        error = failure(step, Spoiling(name, change=lambda after, weight=weight: after.add_(weight.grad, alpha=2e-5)))
        assert wrong_operators(error) == {name}


def case_one_huge_row_does_not_hide_a_fault_in_the_means_of_the_others():
    values = torch.full((64, 16), 0.1).half()
    values[0] = 1000
    assert passes(lambda: values.mean(1))
    assert failure(lambda: values.mean(1), Spoiling("mean", change=lambda output: output[1:].zero_()))
