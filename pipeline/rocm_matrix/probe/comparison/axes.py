"""The directions along which a call can be cut into smaller calls with the same results."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..lazy import Tensor
from .call import Call, tensors_in
from .references import attention, bitsandbytes, convolution, flash_attn, normalization

_ELEMENTWISE = re.compile(r"copy|_to_copy|fill|zero|clone|masked_fill|where|native_dropout(_backward)?|.*elu|hard.*")
# These work along `dim`, and treat each position of the other dimensions alone.
_KEEP_DIMENSIONS = re.compile(r"_(safe_|log_)?softmax(_backward_data)?|cum(sum|prod)|sort|topk|cat|gather|index_select")
_REDUCTIONS = re.compile(r"sum|mean|prod|a?max|a?min|arg(max|min)|all|any|var(_mean)?|std|logsumexp|linalg_vector_norm")
# These treat each item of the batch alone. The first kind also treats each channel alone.
_PER_CHANNEL = re.compile(r"_?(upsample_.*|(adaptive_)?(max|avg)_pool.*|re(flec|plica)tion_pad.*)")
_PER_ITEM = re.compile(r"_?linalg_(solve_ex|inv_ex|det|slogdet|cholesky_ex|lu_factor_ex|eigh|svd|qr|lu_solve)|tri[lu]")
_FIRST_RESULT = 0


@dataclass(frozen=True)
class Axis:
    """A direction in which a call has `length` independent units, such as rows or attention heads."""

    length: int
    #: Returns the call for a range of the units, given as its start and its size.
    cut: Callable[[Call, int, int], Call]
    #: The dimension of each result along which the units lie; None stands for all outputs.
    #: An output that is not listed depends on every unit, so a part cannot give it.
    outputs: Mapping[int | None, int]


def ways_to_cut(call: Call) -> list[list[Axis]]:
    """List sets of axes for a call. Each set gives some of its outputs, and most operators need only one."""
    family = call.operator.family
    if family == "convolution_backward":
        return _convolution_backward(call)
    for matches, find_axes in _RULES:
        if matches(family):
            return [find_axes(call)]
    if call.operator.foreign:
        return []
    if call.operator.pointwise or _ELEMENTWISE.fullmatch(family):
        return [_elementwise(call)]
    return []


def _axis(length: int, inputs: Mapping[str, int], outputs: Mapping[int | None, int]) -> Axis:
    """Make an axis that narrows the named arguments, each along its own dimension and in proportion to its size."""

    def cut(call: Call, start: int, count: int) -> Call:
        for name, dim in inputs.items():
            if name in call.arguments:
                narrow = functools.partial(_narrow, dim=dim, start=start, count=count, length=length)
                call = call.map_tensors(narrow, [name])
        return call

    return Axis(length, cut, outputs)


def _narrow(tensor: Tensor, dim: int, start: int, count: int, length: int) -> Tensor:
    is_broadcast = not -tensor.dim() <= dim < tensor.dim() or tensor.shape[dim] < length
    if is_broadcast:
        return tensor
    unit = tensor.shape[dim] // length
    return tensor.narrow(dim, start * unit, count * unit)


def _elementwise(call: Call) -> list[Axis]:
    tensors = call.tensors()
    axes = []
    for dim in range(-max((tensor.dim() for tensor in tensors), default=0), 0):
        length = max(tensor.shape[dim] for tensor in tensors if tensor.dim() >= -dim)
        axes.append(_axis(length, dict.fromkeys(call.arguments, dim), {None: dim}))
    return axes


def _other_dimensions(call: Call) -> list[Axis]:
    shape = max((tensor.shape for tensor in call.tensors()), key=len)
    worked = call.get("dim")
    if worked is None or worked == []:
        return []
    worked = {dim % len(shape) for dim in ([worked] if isinstance(worked, int) else worked)}
    names = [name for name in call.arguments if (name, call.operator.family) != ("index", "index_select")]
    if call.operator.family == "gather":
        shape = call["index"].shape
        if any(size != call["self"].shape[dim] for dim, size in enumerate(shape) if dim not in worked):
            return []

    axes = []
    for dim in sorted(set(range(len(shape))) - worked):
        removed = sum(other < dim for other in worked) if call.get("keepdim") is False else 0
        axes.append(_axis(shape[dim], dict.fromkeys(names, dim), {None: dim - removed}))
    return axes


def _leading_dimensions(count: int, call: Call) -> list[Axis]:
    source = call.tensors()[0]
    if source.dim() < 3 or any(tensor.dim() < 1 or tensor.shape[0] != source.shape[0] for tensor in call.tensors()):
        return []
    if tensors_in([call.get("random_samples")]) or call.get("input_size") is not None:
        return []
    dimensions = range(min(count, source.dim() - 2, 1 if "3d" in call.operator.family else count))
    return [_axis(source.shape[dim], dict.fromkeys(call.arguments, dim), {None: dim}) for dim in dimensions]


def _padding(call: Call) -> list[Axis]:
    source = call["self"]
    unpadded = range(source.dim() - len(call["pad"]) // 2)
    return [_axis(source.shape[dim], {"self": dim, "out": dim}, {None: dim}) for dim in unpadded]


def product_operands(call: Call) -> tuple[str, str]:
    """Name the two arguments that a matrix product multiplies."""
    if "batch1" in call.arguments:
        return "batch1", "batch2"
    return "mat1" if "mat1" in call.arguments else "self", "mat2"


def _product(call: Call) -> list[Axis]:
    left, right = product_operands(call)
    like_output = [name for name in ("self", "bias", "out") if name != left]
    rows = {**dict.fromkeys(like_output, -2), left: -2, "scale_a": -2}
    columns = {**dict.fromkeys(like_output, -1), right: -1, "scale_b": -1}
    axes = [_axis(call[left].shape[-2], rows, {None: -2}), _axis(call[right].shape[-1], columns, {None: -1})]
    if call[left].dim() == 3:
        return [_axis(call[left].shape[0], dict.fromkeys(call.arguments, -3), {None: -3}), *axes]
    return axes


def _embedding(call: Call) -> list[Axis]:
    axes = [_axis(size, {"indices": dim}, {None: dim}) for dim, size in enumerate(call["indices"].shape)]
    return [*axes, _axis(call["weight"].shape[1], {"weight": 1}, {None: -1})]


def _embedding_backward(call: Call) -> list[Axis]:
    return [_axis(call["grad_output"].shape[-1], {"grad_output": -1}, {None: -1})]


def _loss_backward(call: Call) -> list[Axis]:
    return [_axis(call["self"].shape[0], dict.fromkeys(("grad_output", "self", "target"), 0), {None: 0})]


def _row_norm(call: Call) -> list[Axis]:
    rows = call["input"].shape[: -len(call["normalized_shape"])]
    names = ("input", "grad_out", "mean", "rstd")
    return [_axis(size, dict.fromkeys(names, dim), {_FIRST_RESULT: dim}) for dim, size in enumerate(rows)]


def _group_norm(call: Call) -> list[Axis]:
    statistics = ("input", "grad_out", "mean", "rstd")
    items = _axis(call["N"], dict.fromkeys(statistics, 0), {_FIRST_RESULT: 0})
    groups = _axis(call["group"], {**dict.fromkeys(statistics, 1), "weight": 0, "bias": 0}, {_FIRST_RESULT: 1})

    def cut_items(whole: Call, start: int, count: int) -> Call:
        return items.cut(whole, start, count).having(N=count)

    def cut_groups(whole: Call, start: int, count: int) -> Call:
        part = groups.cut(whole, start, count)
        return part.having(group=count, C=part["input"].shape[1])

    return [Axis(items.length, cut_items, items.outputs), Axis(groups.length, cut_groups, groups.outputs)]


def _batch_norm(call: Call) -> list[Axis]:
    channels = {name: 0 for name in call.arguments if "reserve" not in name}
    channels |= dict.fromkeys(("input", "grad_out", "grad_output"), 1)
    return [_axis(call["input"].shape[1], channels, {_FIRST_RESULT: 1, None: 0})]


def _attention(call: Call) -> list[Axis]:
    if call["query"].dim() != 4:
        return []
    masks = ("attn_mask", "attn_bias")
    per_query = ("query", "out", "grad_out", "grad_out_", *masks)
    results: list[int | None] = [0, 1, 2]
    axes = [
        _axis(call["key"].shape[dim], dict.fromkeys([*per_query, "key", "value"], dim), dict.fromkeys(results, dim))
        for dim in (-4, -3)
    ]
    rows = _axis(call["query"].shape[-2], dict.fromkeys(per_query, -2), {_FIRST_RESULT: -2})

    def cut_rows(whole: Call, start: int, count: int) -> Call:
        return rows.cut(whole, start, count).having(first_row=start, all_rows=rows.length)

    if call.operator.family in attention.FORWARD:
        axes = [Axis(axis.length, axis.cut, {_FIRST_RESULT: axis.outputs[0]}) for axis in axes]
    return [*axes, Axis(rows.length, cut_rows, rows.outputs)]


def _convolution(call: Call) -> list[Axis]:
    source = "input" if "input" in call.arguments else "self"
    axes = [_axis(call[source].shape[0], {source: 0, "z": 0}, {None: 0})]
    if convolution.is_transposed(call) or "z" in call.arguments:
        return axes
    axes += [_image_axis(call, source, dim) for dim in range(2, call[source].dim())]
    if call["groups"] == 1:
        axes.append(_axis(call["weight"].shape[0], {"weight": 0, "bias": 0}, {None: 1}))
    return axes


def _image_axis(call: Call, source: str, dim: int) -> Axis:
    """Make the axis of one spatial dimension. A part takes the input that its outputs see."""
    stride = convolution.per_dimension(call, "stride")[dim - 2]
    padding = convolution.per_dimension(call, "padding")[dim - 2]
    reach = convolution.per_dimension(call, "dilation")[dim - 2] * (call["weight"].shape[dim] - 1) + 1
    size = call[source].shape[dim]

    def cut(whole: Call, start: int, count: int) -> Call:
        first = start * stride - padding
        end = first + (count - 1) * stride + reach
        first_inside = min(max(first, 0), size)
        end_inside = min(max(end, first_inside), size)
        before = min(max(-first, 0), end - first)
        after = end - first - before - (end_inside - first_inside)
        paddings = convolution.per_dimension(whole, "padding")
        paddings[dim - 2] = 0
        cropped = whole[source].narrow(dim, first_inside, end_inside - first_inside)
        edges = {**(whole.get("edge_padding") or {}), dim: (before, after)}
        return whole.having(**{source: cropped}, padding=paddings, edge_padding=edges)

    return Axis((size + 2 * padding - reach) // stride + 1, cut, {None: dim})


def _convolution_backward(call: Call) -> list[list[Axis]]:
    """Cut by items for the input's gradient, and by channels for the gradients of the weight and the bias."""
    for_input = [_axis(call["input"].shape[0], {"input": 0, "grad_output": 0}, {0: 0})]
    for_weight = []
    if call["groups"] == 1 and not call["transposed"]:
        for_input.append(_axis(call["input"].shape[1], {"input": 1, "weight": 1}, {0: 1}))
        for_weight.append(_axis(call["weight"].shape[0], {"grad_output": 1, "weight": 0}, {1: 0, 2: 0}))
        for_weight.append(_axis(call["input"].shape[1], {"input": 1, "weight": 1}, {1: 1}))
    ways = []
    if call["output_mask"][0]:
        ways.append(for_input)
    if call["output_mask"][1] and for_weight:
        ways.append(for_weight)
    return ways


def _recurrent(call: Call) -> list[Axis]:
    if call["batch_sizes"]:
        return []
    batch = 0 if call["batch_first"] else 1
    inputs = dict.fromkeys(("input", "output", "grad_output"), batch)
    inputs |= dict.fromkeys(("hx", "cx", "grad_hy", "grad_cy"), 1)
    return [_axis(call["input"].shape[batch], inputs, {0: batch, 1: 1, 2: 1})]


def _flash_attention(call: Call) -> list[Axis]:
    dimensions = (-2,) if "cu_seqlens_q" in call.arguments else (-4, -2)
    result = _FIRST_RESULT if call.operator.family in flash_attn.FORWARD else None
    return [_axis(call["k"].shape[dim], dict.fromkeys(flash_attn.BY_HEAD, dim), {result: dim}) for dim in dimensions]


def _packed_rows(call: Call) -> list[Axis]:
    """Cut 4-bit weights by rows, if each row has whole blocks of its own."""
    packed, shape, output_dim = ("B", "shapeB", -1) if "shapeB" in call.arguments else ("A", "shape", 0)
    if len(call[shape]) != 2 or call[shape][1] % call["blocksize"]:
        return []
    rows, columns = call[shape]
    scales = "absmax" if call.get("absmax_8bit") is None else "absmax_8bit"
    along = call[packed].shape.index(max(call[packed].shape))
    axis = _axis(rows, {packed: along, scales: 0, "bias": 0, "out": output_dim}, {None: output_dim})

    def cut(whole: Call, start: int, count: int) -> Call:
        first_block = start * columns // call["blocksize"]
        return axis.cut(whole, start, count).having(**{shape: [count, columns]}, first_block=first_block)

    return [Axis(rows, cut, axis.outputs)]


def _int8_product(call: Call) -> list[Axis]:
    columns = _axis(call["B"].shape[0], {"B": 0, "col_stats": 0, "bias": 0, "out": -1}, {None: -1})
    return [_axis(call["A"].shape[0], {"A": 0, "row_stats": 0, "out": 0}, {None: 0}), columns]


PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "_int_mm", "_scaled_mm", "_addmm_activation")
_BATCH_NORM_BACKWARDS = re.compile(r"(native_|miopen_|cudnn_)?batch_norm_backward")
_RULES: list[tuple[Callable[[str], object], Callable[[Call], list[Axis]]]] = [
    (PRODUCTS.__contains__, _product),
    (convolution.FORWARD.__contains__, _convolution),
    ((attention.FORWARD + attention.BACKWARD).__contains__, _attention),
    ((flash_attn.FORWARD + flash_attn.BACKWARD).__contains__, _flash_attention),
    ((*bitsandbytes.PRODUCTS_4BIT, bitsandbytes.UNPACK_4BIT).__contains__, _packed_rows),
    (bitsandbytes.PRODUCTS_8BIT.__contains__, _int8_product),
    (normalization.BATCH_NORMS.__contains__, _batch_norm),
    (_BATCH_NORM_BACKWARDS.fullmatch, _batch_norm),
    (re.compile(r"(native_layer|_fused_rms)_norm(_backward)?").fullmatch, _row_norm),
    (re.compile(r"native_group_norm(_backward)?").fullmatch, _group_norm),
    (re.compile(r"(miopen|_cudnn)_rnn(_backward)?").fullmatch, _recurrent),
    (re.compile("embedding").fullmatch, _embedding),
    (re.compile("embedding_dense_backward").fullmatch, _embedding_backward),
    (re.compile("nll_loss(2d)?_backward").fullmatch, _loss_backward),
    (re.compile("constant_pad_nd").fullmatch, _padding),
    (_KEEP_DIMENSIONS.fullmatch, _other_dimensions),
    (_REDUCTIONS.fullmatch, _other_dimensions),
    (_PER_CHANNEL.fullmatch, functools.partial(_leading_dimensions, 2)),
    (_PER_ITEM.fullmatch, functools.partial(_leading_dimensions, 1)),
]
