"""The references of operators that only a GPU runs. Each is given results that torch's CPU layers computed."""

from types import SimpleNamespace
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from comparison_cases.tools import accepts, aten
from rocm_matrix.probe.comparison import precision
from rocm_matrix.probe.comparison.call import Call
from rocm_matrix.probe.comparison.judge import judge
from rocm_matrix.probe.comparison.operators import operator_of

UNUSED = torch.empty(0)


def assert_tells_right_from_wrong(overload, arguments, results, **options):
    """The results must be accepted, and refused once any one of them is 30% off."""
    results = [result.detach() if torch.is_tensor(result) else result for result in results]
    assert accepts(overload, arguments, results, **options), overload
    for place, result in enumerate(results):
        if result is not None:
            spoilt = [tensor * 1.3 for tensor in result] if isinstance(result, list) else result * 1.3
            assert not accepts(overload, arguments, [*results[:place], spoilt, *results[place + 1 :]], **options)


def case_miopen_convolutions():
    images = torch.randn(2, 4, 9, 9)
    weight = torch.randn(4, 4, 3, 3)
    bias = torch.randn(4)
    padding, stride, dilation = [1, 1], [2, 2], [1, 1]
    plain = functional.conv2d(images, weight, bias, stride, padding)
    arguments = [images, weight, bias, padding, stride, dilation, 1, False, False]
    assert_tells_right_from_wrong(aten.miopen_convolution.default, arguments, [plain])

    arguments = [images, weight, plain, 0.5, bias, stride, padding, dilation, 1]
    assert_tells_right_from_wrong(aten.miopen_convolution_add_relu.default, arguments, [(plain * 1.5).relu()])

    transposed = functional.conv_transpose2d(images, weight, bias, stride, padding, [1, 0])
    arguments = [images, weight, bias, padding, [1, 0], stride, dilation, 1, False, False]
    assert_tells_right_from_wrong(aten.miopen_convolution_transpose.default, arguments, [transposed])

    depthwise = functional.conv2d(images, weight[:, :1], None, stride, padding, groups=4)
    arguments = [images, weight[:, :1], None, padding, stride, dilation, 4, False, False]
    assert_tells_right_from_wrong(aten.miopen_depthwise_convolution.default, arguments, [depthwise])


def case_miopen_batch_norm():
    layer = nn.BatchNorm2d(3)
    nn.init.normal_(layer.weight)
    images = torch.randn(4, 3, 5, 5, requires_grad=True)
    output = layer(images)
    statistics = [torch.zeros(3), torch.ones(3)]
    arguments = [images, layer.weight, layer.bias, None, None, True, 0.1, 1e-5]
    assert_tells_right_from_wrong(aten.miopen_batch_norm.default, arguments, [output])
    arguments[3:5] = statistics
    assert not accepts(aten.miopen_batch_norm.default, arguments, [output.detach()]), "the statistics did not move"

    upstream = torch.randn_like(output)
    gradients = torch.autograd.grad(output, [images, layer.weight, layer.bias], upstream)
    arguments = [images, upstream, layer.weight, *statistics, *statistics, 1e-5]
    assert_tells_right_from_wrong(aten.miopen_batch_norm_backward.default, arguments, gradients)


def case_miopen_rnn():
    for mode, kind in ((1, nn.RNN), (2, nn.LSTM), (3, nn.GRU)):
        layer = kind(5, 6, num_layers=2, bidirectional=True, batch_first=True)
        weights = list(layer.parameters())
        source = torch.randn(3, 7, 5, requires_grad=True)
        hidden = torch.randn(4, 3, 6, requires_grad=True)
        cell = torch.randn(4, 3, 6) if kind is nn.LSTM else None
        output, state = layer(source, hidden if cell is None else (hidden, cell))
        states = [state] if cell is None else state
        options = [mode, 6, 2, True, 0.0, True, True, [], None]
        arguments = [source, weights, 4, hidden, cell, *options]
        assert_tells_right_from_wrong(aten.miopen_rnn.default, arguments, [output, *states])

        upstream = torch.randn_like(output)
        gradients = torch.autograd.grad(output, [source, hidden, *weights], upstream)
        arguments = [source, weights, 4, UNUSED, hidden, cell, output, upstream, None, None, *options, UNUSED]
        arguments.append([True, True, False, True])
        results = [*gradients[:2], None, list(gradients[2:])]
        assert_tells_right_from_wrong(aten.miopen_rnn_backward.default, arguments, results)


def case_miopen_rnn_with_dropout_is_judged_by_its_first_layer():
    layer = nn.GRU(5, 6, num_layers=2, dropout=0.5)
    source = torch.randn(7, 3, 5)
    hidden = torch.zeros(2, 3, 6)
    output, state = layer(source, hidden)
    arguments = [source, list(layer.parameters()), 4, hidden, None, 3, 6, 2, False, 0.5, True, False, [], None]
    assert_tells_right_from_wrong(aten.miopen_rnn.default, arguments, [None, state])
    assert accepts(aten.miopen_rnn.default, arguments, [output.detach(), state.detach()])


def case_fused_attention():
    query = torch.randn(2, 4, 6, 8, requires_grad=True)
    key = torch.randn(2, 2, 6, 8, requires_grad=True)
    value = torch.randn(2, 2, 6, 8, requires_grad=True)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        output = functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
    assert_tells_right_from_wrong(
        aten._scaled_dot_product_flash_attention.default, [query, key, value, 0.0, True], [output]
    )

    upstream = torch.randn_like(output)
    gradients = torch.autograd.grad(output, [query, key, value], upstream)
    arguments = [upstream, query, key, value, output, UNUSED, None, None, 6, 6, 0.0, True, UNUSED, UNUSED]
    assert_tells_right_from_wrong(aten._scaled_dot_product_flash_attention_backward.default, arguments, gradients)


def case_a_nan_in_the_log_sum_exp_of_attention_is_wrong():
    query = torch.randn(1, 2, 6, 8)
    output = functional.scaled_dot_product_attention(query, query, query)
    padded = torch.zeros(1, 2, 32)
    padded[..., 6:] = torch.nan
    overload = aten._scaled_dot_product_efficient_attention.default
    assert accepts(overload, [query, query, query, None, True], [output, padded])
    padded[0, 1, 3] = torch.nan
    assert not accepts(overload, [query, query, query, None, True], [output, padded])


def case_grouped_product():
    rows = torch.randn(10, 8)
    experts = torch.randn(3, 8, 4)
    beyond_the_groups = torch.full((1, 4), torch.nan)
    output = torch.cat([rows[:2] @ experts[0], rows[2:9] @ experts[2], beyond_the_groups])
    offsets = torch.tensor([2, 2, 9], dtype=torch.int32)
    if hasattr(aten, "_grouped_mm"):
        assert_tells_right_from_wrong(aten._grouped_mm.default, [rows, experts, offsets], [output])


def case_int8_product():
    left = torch.randint(-128, 128, (20, 16), dtype=torch.int8)
    output = left.int() @ left.T.int()
    assert accepts(aten._int_mm.default, [left, left.T], output)
    output[3, 4] += 1
    assert not accepts(aten._int_mm.default, [left, left.T], output)


def case_float8_product():
    left = torch.randn(16, 32).to(torch.float8_e4m3fnuz)
    right = torch.randn(32, 16).to(torch.float8_e4m3fnuz)
    row_scales = torch.rand(16, 1) + 0.5
    output = (left.float() * row_scales @ right.float() * row_scales.T).bfloat16()
    arguments = [left, right, row_scales, row_scales.T, None, None, torch.bfloat16]
    assert_tells_right_from_wrong(aten._scaled_mm.default, arguments, [output])


def case_softmax_from_half_to_float():
    source = torch.randn(4, 9).half()
    assert_tells_right_from_wrong(aten._softmax.default, [source, 1, True], [source.float().softmax(1)])


def case_fused_rms_norm_gradients():
    source = torch.randn(3, 5, 8, requires_grad=True)
    weight = torch.randn(8, requires_grad=True)
    inverse_rms = source.square().mean(-1, keepdim=True).rsqrt()
    upstream = torch.randn_like(source)
    gradients = torch.autograd.grad(source * inverse_rms * weight, [source, weight], upstream)
    if hasattr(aten, "_fused_rms_norm_backward"):
        arguments = [upstream, source, [8], inverse_rms, weight, [True, True]]
        assert_tells_right_from_wrong(aten._fused_rms_norm_backward.default, arguments, gradients)


def case_ctc_loss_and_the_gradient_that_it_returns():
    logits = torch.randn(12, 3, 6, requires_grad=True)
    targets = torch.randint(1, 6, (9,), dtype=torch.int32)
    lengths = ([12, 12, 12], [2, 3, 4])
    losses = functional.ctc_loss(logits.log_softmax(-1), targets, *lengths, reduction="none")
    (gradient,) = torch.autograd.grad(losses.sum(), logits)
    for name in ("miopen_ctc_loss", "_cudnn_ctc_loss"):
        if hasattr(aten, name):
            arguments = [logits.detach().log_softmax(-1), targets, *lengths, 0, True, False]
            assert_tells_right_from_wrong(getattr(aten, name).default, arguments, [losses, gradient])


def is_right_on_a_gpu(call, outputs, target="gfx1100"):
    gpu = SimpleNamespace(gcnArchName=target)
    with mock.patch("torch.version.hip", "7.2"), mock.patch("torch.cuda.get_device_properties", return_value=gpu):
        judgement = judge(call, outputs, torch.device("cuda", 0))
    precision._has_tf32.cache_clear()
    precision.is_mi200.cache_clear()
    return judgement.mismatch is None


def case_a_float32_convolution_gets_the_tolerance_of_tf32_only_where_that_exists():
    arguments = [torch.randn(2, 4, 9, 9), torch.randn(4, 4, 3, 3), None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1]
    call = Call.bind(operator_of(aten.convolution.default), arguments, {})
    outputs = call.outputs(call.run() * 1.03)
    for target, has_tf32 in {"gfx1100": False, "gfx1201": False, "gfx90a:xnack-": False, "gfx942": True}.items():
        assert is_right_on_a_gpu(call, outputs, target) == has_tf32, target


def case_a_gpu_is_not_excused_by_the_same_fault_of_the_cpus_fused_sgd():
    weights, gradients = (torch.ones(64, dtype=torch.bfloat16) for _ in range(2))
    options = {"weight_decay": 0.0, "momentum": 0.0, "lr": 0.25, "dampening": 0.0}
    options |= dict.fromkeys(("nesterov", "maximize", "is_first_step"), False)
    call = Call.bind(operator_of(aten._fused_sgd_.default), [[weights], [gradients], []], options)
    for after, is_right in ((weights * 0.75, True), (weights, False)):
        assert is_right_on_a_gpu(call, {("self", 0): after}) == is_right


def case_a_gpu_may_not_flush_a_wide_float16_softmax_to_zero():
    call = Call.bind(operator_of(aten._softmax.default), [torch.zeros(2, 50_000).half(), -1, False], {})
    for scale in (1, 0):
        assert is_right_on_a_gpu(call, call.outputs(call.run() * scale)) == bool(scale)


def case_a_factorisation_that_fails_or_nearly_does_may_give_anything():
    sound = torch.eye(3) * 4
    for operator in (aten.linalg_cholesky_ex.default, aten.linalg_inv_ex.default):
        for last in (0.0, 1e-9):
            matrices = torch.stack([sound, torch.diag(torch.tensor([1.0, 1.0, last]))])
            result, failed_row = operator(matrices)
            result[1], failed_row[1] = torch.nan, 2
            assert accepts(operator, [matrices], [result, failed_row])
            assert not accepts(operator, [matrices], [result * torch.nan, failed_row])
            assert not accepts(operator, [matrices], [result, failed_row + 1])


def case_any_of_the_most_frequent_values_is_a_mode():
    values = torch.tensor([1.0, 1.0, 2.0, 2.0, 3.0])
    for value, index, is_right in ((1.0, 1, True), (2.0, 2, True), (3.0, 4, False), (2.0, 0, False)):
        assert accepts(aten.mode.default, [values], [torch.tensor(value), torch.tensor(index)]) == is_right


def case_a_gpu_is_not_excused_by_the_cpus_rough_sums_in_the_gradient_of_layer_norm():
    source, weight = torch.randn(4096, 8), torch.ones(8)
    _, mean, scale = aten.native_layer_norm(source, [8], weight, weight, 1e-5)
    arguments = [torch.ones(4096, 8), source, [8], mean, scale, weight, weight, [False, False, True]]
    exact = Call.bind(operator_of(aten.native_layer_norm_backward.default), arguments, {})
    call = exact.map_tensors(torch.Tensor.bfloat16)
    for error in (1, 1.3):
        assert is_right_on_a_gpu(call, {("result", 2): (exact.run()[2] * error).bfloat16()}) == (error == 1)
