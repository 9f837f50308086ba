"""The GPU's kernels that the CPU lacks or has in another form. Each is written for tensors on the CPU."""

import concurrent.futures
import functools
import json
import os

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import faults

aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
_LIBRARY = torch.library.Library("aten", "IMPL")
_KERNELS = {}


def kernel(*names, widen=True):
    """Name the operators that a function computes. It gets 16-bit tensors as float32, unless `widen` is off."""

    def note(function):
        _KERNELS.update(dict.fromkeys(names, (function, widen)))
        return function

    return note


def register():
    """Register the kernels, with the build's faults. An operator that only has a fault runs the CPU's kernel."""
    for name in sorted(faults.operators() - _KERNELS.keys()):
        operator, _, overload = name.partition(".")
        kernel(name, widen=False)(getattr(getattr(aten, operator), overload or "default"))
    for name, (function, widen) in _KERNELS.items():
        _LIBRARY.impl(name, functools.partial(_launch, name, function, widen), "CUDA")
    for name, function in (("_thnn_fused_lstm_cell", _lstm_cell), ("_thnn_fused_gru_cell", _gru_cell)):
        for key in ("CUDA", "AutogradCUDA"):  # Autograd then derives their gradients itself.
            _LIBRARY.impl(name, function, key)
    _LIBRARY.impl("_fused_sgd_", _fused_sgd, "CUDA")


def _fused_sgd(*lists, **options):
    """The CPU's own kernel is wrong in bfloat16, and now and then writes garbage."""
    wide = tree_map_only(torch.Tensor, lambda tensor: tensor.to("cpu", torch.float64), (lists, options))
    aten._fused_sgd_(*wide[0], **wide[1])
    for tensor, result in zip(tree_leaves(lists), tree_leaves(wide[0]), strict=True):
        tensor.data.copy_(result)


def _launch(name, function, widen, *arguments, **options):
    first = arguments[0]
    is_widened = widen and first.dtype in _HALVES  # Besides, 16-bit arithmetic is very slow on most CPUs.
    _trace(name, arguments)

    def to_cpu(tensor):
        return tensor.to("cpu", torch.float32 if is_widened and tensor.dtype in _HALVES else tensor.dtype)

    def to_gpu(tensor):
        return tensor.to(first.device, first.dtype if is_widened and tensor.dtype == torch.float32 else tensor.dtype)

    def compute():
        on_cpu, options_on_cpu = tree_map_only(torch.Tensor, to_cpu, (arguments, options))
        result = function(*on_cpu, **options_on_cpu)
        if name == "miopen_batch_norm" and arguments[3] is not None:
            for statistic, updated in zip(arguments[3:5], on_cpu[3:5], strict=True):
                statistic.data.copy_(updated)  # MIOpen writes through the pointers, so no version counter moves.
        return tree_map_only(torch.Tensor, to_gpu, result)

    return faults.applied(name, compute, arguments)


def _trace(name, arguments):
    """Append each call that MIOpen would serve to the file that TESTS_MIOPEN_TRACE names."""
    path = os.environ.get("TESTS_MIOPEN_TRACE")
    is_miopen = name.startswith("miopen_") or (name == "convolution_backward" and torch.backends.cudnn.enabled)
    if not (path and is_miopen):
        return
    described = tree_map_only(
        torch.Tensor,
        lambda tensor: {"dtype": str(tensor.dtype), "shape": list(tensor.shape), "strides": tensor.stride()},
        arguments,
    )
    with open(path, "a", encoding="utf-8") as file:  # noqa: PTH123
        file.write(json.dumps({"operator": name, "arguments": described}) + "\n")


for _name in (
    *("mm", "bmm", "addmm", "baddbmm", "convolution_backward", "_slow_conv2d_forward", "slow_conv_dilated2d"),
    *("slow_conv_dilated3d", "slow_conv_transpose2d", "slow_conv_transpose3d"),
):
    kernel(_name)(getattr(aten, _name).default)


kernel("record_stream", widen=False)(lambda tensor, stream: None)
kernel("_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor", widen=False)(lambda *problem: False)


def _softmax(operator, values, dim, half_to_float):
    return operator(values.float() if half_to_float else values, dim, False)


def _softmax_backward(operator, gradient, output, dim, input_dtype):
    return operator(gradient, output, dim, gradient.dtype).to(input_dtype)


for _name in ("_softmax", "_log_softmax"):
    kernel(_name, widen=False)(functools.partial(_softmax, getattr(aten, _name)))
    _name += "_backward_data"
    kernel(_name, widen=False)(functools.partial(_softmax_backward, getattr(aten, _name)))


# ---- Convolutions


def _convolve(images, weight, bias, stride, padding, dilation, groups, output_padding=None):
    is_transposed = output_padding is not None
    output_padding = output_padding or [0] * len(padding)
    output = aten.convolution(images, weight, bias, stride, padding, dilation, is_transposed, output_padding, groups)
    channels_last = torch.channels_last if images.dim() == 4 else torch.channels_last_3d
    if any(each.is_contiguous(memory_format=channels_last) and not each.is_contiguous() for each in (images, weight)):
        return output.contiguous(memory_format=channels_last)
    return output.contiguous()


@kernel("miopen_convolution", "miopen_depthwise_convolution")
def _convolution(images, weight, bias, padding, stride, dilation, groups, benchmark, deterministic):
    return _convolve(images, weight, bias, stride, padding, dilation, groups)


@kernel("miopen_convolution_transpose")
def _transposed(images, weight, bias, padding, output_padding, stride, dilation, groups, benchmark, deterministic):
    return _convolve(images, weight, bias, stride, padding, dilation, groups, output_padding)


@kernel("_conv_depthwise2d", "conv_depthwise3d")
def _depthwise_without_miopen(images, weight, kernel_size, bias, stride, padding, dilation):
    return _convolve(images, weight, bias, stride, padding, dilation, groups=images.shape[1])


# ---- Batch normalisation. Its parameters stay float32 beside 16-bit input.


@kernel("miopen_batch_norm", widen=False)
def _batch_norm(values, weight, bias, mean, variance, training, momentum, epsilon):
    output, *saved = aten.native_batch_norm(
        values.to(weight.dtype), weight, bias, mean, variance, training, momentum, epsilon
    )
    return output.to(values.dtype), *saved


@kernel("miopen_batch_norm_backward", widen=False)
def _batch_norm_backward(values, gradient, weight, mean, variance, saved_mean, saved_inverse, epsilon):
    statistics = (mean, variance, saved_mean, saved_inverse)
    of_values, *of_parameters = aten.native_batch_norm_backward(
        gradient.to(weight.dtype), values.to(weight.dtype), weight, *statistics, True, epsilon, [True] * 3
    )
    return of_values.to(values.dtype), *of_parameters


# ---- Recurrent layers


def _recur(steps, weights, hidden, cell, weights_per_layer, mode, layout, seed):
    """Return the output and the last states. `seed` fixes the dropout, which the backward pass must repeat."""
    _, layers, batch_first, dropout, train, bidirectional, batch_sizes, _ = layout
    function = (torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru)[mode]
    shared = (hidden if cell is None else (hidden, cell), weights, weights_per_layer == 4, layers, dropout, train)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if batch_sizes:
            return function(steps, torch.tensor(batch_sizes), *shared, bidirectional)
        return function(steps, *shared, bidirectional, batch_first)


def _outside_the_dispatcher(function):
    """Run a function on a new thread, on which autograd is not switched off as it is inside a kernel."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


@kernel("miopen_rnn")
def _rnn(steps, weights, weights_per_layer, hidden, cell, mode, *layout):
    dropout, train = layout[3:5]
    seed = int(torch.randint(256, ())) if train and dropout else 0
    output, last_hidden, *last_cell = _outside_the_dispatcher(
        lambda: _recur(*_detached(steps, weights, hidden, cell), weights_per_layer, mode, layout, seed)
    )
    reserve = torch.full((16 if train else 0,), seed, dtype=torch.uint8)
    flat_weights = torch.cat([weight.flatten() for weight in weights])
    return output, last_hidden, last_cell[0] if last_cell else hidden.new_empty(0), reserve, flat_weights


@kernel("miopen_rnn_backward")
def _rnn_backward(steps, weights, weights_per_layer, flat_weights, hidden, cell, output, *others):
    gradients, mode, layout, (reserve, wanted) = others[:3], others[3], others[4:-2], others[-2:]
    if not len(reserve):
        raise RuntimeError("miopen RNN backward can only be called in training mode")

    def differentiate():
        inputs = tree_map_only(torch.Tensor, torch.Tensor.requires_grad_, _detached(steps, weights, hidden, cell))
        outputs = _recur(*inputs, weights_per_layer, mode, layout, int(reserve[0]))
        pairs = zip(outputs, gradients, strict=False)
        loss = sum((each * gradient).sum() for each, gradient in pairs if gradient is not None)
        loss.backward(inputs=list(filter(torch.is_tensor, tree_leaves(inputs))))
        return tree_map_only(torch.Tensor, lambda leaf: leaf.grad, inputs)

    of_steps, of_weights, of_hidden, of_cell = _outside_the_dispatcher(differentiate)
    return of_steps, of_hidden, of_cell, of_weights if wanted[3] else []


def _detached(*tensors):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), tensors)


def _lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    gates = from_input.float() + from_hidden if cell.dtype in _HALVES else from_input + from_hidden
    if input_bias is not None:
        gates = gates + input_bias + hidden_bias
    remember, forget, candidate, emit = gates.chunk(4, 1)
    new_cell = forget.sigmoid() * cell + remember.sigmoid() * candidate.tanh()
    return tuple(each.to(cell.dtype) for each in (emit.sigmoid() * new_cell.tanh(), new_cell, gates))


def _gru_cell(from_input, from_hidden, hidden, input_bias=None, hidden_bias=None):
    if hidden.dtype in _HALVES:
        from_input, from_hidden = from_input.float(), from_hidden.float()
    if input_bias is not None:
        from_input, from_hidden = from_input + input_bias, from_hidden + hidden_bias
    reset, update, _ = (from_input + from_hidden).sigmoid().chunk(3, 1)
    candidate = (from_input.chunk(3, 1)[2] + reset * from_hidden.chunk(3, 1)[2]).tanh()
    return (candidate + update * (hidden - candidate)).to(hidden.dtype), from_input.to(hidden.dtype)


# ---- The CTC loss


@kernel("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor", widen=False)
def _suits_miopen_ctc(scores, targets, lengths, target_lengths, blank):
    has_its_types = scores.dtype == torch.float32 and targets.dtype == torch.int32 and targets.dim() == 1
    has_its_lengths = all(length == len(scores) for length in lengths) and max(target_lengths) <= min(255, len(scores))
    return bool(torch.backends.cudnn.enabled and blank == 0 and has_its_types and has_its_lengths)


@kernel("miopen_ctc_loss", "miopen_ctc_loss.Tensor")
def _ctc_loss(scores, targets, lengths, target_lengths, blank, deterministic, zero_infinity):
    problem = (scores.log_softmax(-1), targets, lengths, target_lengths)
    loss, alpha = aten._ctc_loss(*problem, blank)
    return loss, aten._ctc_loss_backward(torch.ones_like(loss), *problem, loss, alpha, blank)


# ---- Fused attention. The CPU's own keeps the log-sum-exp in float32.


def _attend(query, key, value, mask, is_causal, scale):
    *wide, mask = (None if each is None else each.float().contiguous() for each in (query, key, value, mask))
    output, log_sum = aten._scaled_dot_product_flash_attention_for_cpu(
        *wide, 0.0, is_causal, attn_mask=mask, scale=scale
    )
    return output.to(query.dtype), log_sum


def _attend_backward(tensors, log_sum, mask, is_causal, scale):
    wide = [each.float().contiguous() for each in tensors]
    gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *wide, log_sum, 0.0, is_causal, attn_mask=None if mask is None else mask.float().contiguous(), scale=scale
    )
    return tuple(gradient.to(tensors[0].dtype) for gradient in gradients)


def _unused():
    return torch.zeros((), dtype=torch.int64)


@kernel("_scaled_dot_product_flash_attention", widen=False)
def _flash(query, key, value, dropout=0.0, is_causal=False, debug=False, *, scale=None):
    output, log_sum = _attend(query, key, value, None, is_causal, scale)
    output = torch.empty_like(query).copy_(output)
    return output, log_sum, None, None, query.shape[2], key.shape[2], _unused(), _unused(), query.new_empty(0)


@kernel("_scaled_dot_product_flash_attention_backward", widen=False)
def _flash_backward(gradient, query, key, value, output, log_sum, *others, scale=None):
    return _attend_backward((gradient, query, key, value, output), log_sum, None, others[5], scale)


@kernel("_scaled_dot_product_efficient_attention", widen=False)
def _efficient(query, key, value, mask, needs_log_sum, dropout=0.0, is_causal=False, *, scale=None):
    output, log_sum = _attend(query, key, value, mask, is_causal, scale)
    return output.transpose(1, 2).contiguous().transpose(1, 2), log_sum, _unused(), _unused()


@kernel("_scaled_dot_product_efficient_attention_backward", widen=False)
def _efficient_backward(gradient, query, key, value, mask, output, log_sum, *others, scale=None):
    is_causal = len(others) > 4 and others[4]
    return *_attend_backward((gradient, query, key, value, output), log_sum, mask, is_causal, scale), None
