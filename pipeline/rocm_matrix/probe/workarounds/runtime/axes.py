"""The sizes of a call by name, such as its rows, and cutting it along those whose units are independent.

A comparison may cut a call into parts that give only some of its results. A part that is cut here gives them all.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from .calls import ATTENTION, CONVOLUTIONS, PRODUCTS, RECURRENT, Call, Tensor, Unfit, aligned, per_dimension

#: Stands in `Axis.outputs` for a result that is the sum of the parts' results.
SUMMED = None
_MOST_RESULTS = 4
_ALONG_A_DIMENSION = re.compile(r"_(safe_|log_)?softmax(_backward_data)?|cum(sum|prod)|sort|topk")
_REDUCTIONS = re.compile(r"sum|mean|prod|a?max|a?min|arg(max|min)|all|any|var(_mean)?|std|logsumexp|linalg_vector_norm")
_IMAGES = re.compile(r"upsample_[a-z]+(\d)d|_?(?:adaptive_)?(?:max|avg)_pool(\d)d(?:_with_indices)?")
_MATRICES = re.compile(
    r"_?linalg_(solve_ex|inv_ex|det|slogdet|cholesky_ex|lu_factor_ex|eigh|svd|qr|lu_solve|solve_triangular)"
)


class Axis(NamedTuple):
    """One direction of a call. Several may share a name, and the size of that name is then their product."""

    name: str
    length: int
    #: The dimension along which it runs in each argument. Empty if its length cannot be changed.
    inputs: Mapping[str, int] = {}
    #: The dimension along which it runs in each result. Empty if its units depend on each other.
    outputs: Sequence[int | None] = ()
    #: Whether it is a spatial dimension of a convolution's result, whose neighbouring units share their inputs.
    slides: bool = False


def axes_of(call: Call) -> list[Axis]:
    """List the axes of a call. There are none if its operator is not known here, or its arguments are not valid."""
    find_axes = _rule_for(call.operator)
    try:
        return find_axes(call) if find_axes else []
    except (IndexError, ZeroDivisionError):
        return []


def size_of(axes: Sequence[Axis], measure: str) -> int | None:
    """Return a size such as `rows` or `batch*steps`, or None if the call lacks it."""
    names = measure.split("*")
    chosen = [axis for axis in axes if axis.name in names]
    if len({axis.name for axis in chosen}) < len(names):
        return None
    return math.prod(axis.length for axis in chosen)


def cut(call: Call, axis: Axis, start: int, count: int) -> Call:
    """Return the call for some of the units of an axis."""
    if axis.slides:
        return _cut_image(call, axis.inputs["input"], start, count)

    def narrow(tensor: Tensor, dim: int) -> Tensor:
        unit, rest = divmod(tensor.shape[dim], axis.length)
        if rest:  # The call is not valid, though its parts might be.
            raise Unfit
        piece = tensor.narrow(dim, start * unit, count * unit)
        if call.name in PRODUCTS:
            return piece
        # Some kernels rely on contiguous inputs, or save other results for them.
        return aligned(piece.contiguous() if tensor.is_contiguous() else piece)

    return change_along(call, axis, narrow)


def change_along(call: Call, axis: Axis, change: Callable[[Tensor, int], Tensor]) -> Call:
    """Apply `change` to each tensor that the axis runs through, with its dimension there."""

    def unless_broadcast(tensor: Tensor, dim: int) -> Tensor:
        is_broadcast = not -tensor.dim() <= dim < tensor.dim() or tensor.shape[dim] == 1 < axis.length
        return tensor if is_broadcast else change(tensor, dim)

    changed = call
    for name, dim in axis.inputs.items():
        changed = changed.map_tensors(functools.partial(unless_broadcast, dim=dim), [name])
    if call.name == "native_group_norm":
        items, channels, *positions = changed["input"].shape
        groups = channels * call["group"] // call["C"]
        return changed.having(N=items, C=channels, HxW=math.prod(positions), group=groups)
    return changed


def window(call: Call, dim: int) -> tuple[int, int, int]:
    """Return a convolution's stride, padding and reach along one dimension of its input."""
    stride, padding, dilation = (per_dimension(call, name)[dim - 2] for name in ("stride", "padding", "dilation"))
    return stride, padding, dilation * (call["weight"].shape[dim] - 1) + 1


def _cut_image(call: Call, dim: int, start: int, count: int) -> Call:
    """Take the input that some of a convolution's outputs see, with zeros for what lies beyond its edges."""
    stride, padding, reach = window(call, dim)
    source = call["input"]
    first = start * stride - padding
    shape = list(source.shape)
    shape[dim] = (count - 1) * stride + reach
    seen = source.new_zeros(shape)
    inside = range(max(first, 0), min(first + shape[dim], source.shape[dim]))
    if inside:
        seen.narrow(dim, inside.start - first, len(inside)).copy_(source.narrow(dim, inside.start, len(inside)))
    paddings = per_dimension(call, "padding")
    paddings[dim - 2] = 0
    return call.having(input=seen, padding=paddings)


def _everywhere(dim: int) -> list[int | None]:
    return [dim] * _MOST_RESULTS


def operands(call: Call) -> tuple[str, str]:
    """Name the two arguments that a matrix product multiplies."""
    if "batch1" in call.arguments:
        return "batch1", "batch2"
    return "mat1" if "mat1" in call.arguments else "self", "mat2"


def _product(call: Call) -> list[Axis]:
    left, right = operands(call)
    has_addend = left != "self"
    axes = [
        Axis("rows", call[left].shape[-2], {"self": -2, left: -2}, [-2]),
        Axis("columns", call[right].shape[-1], {"self": -1, right: -1} if has_addend else {right: -1}, [-1]),
        Axis("inner", call[left].shape[-1], {left: -1, right: -2}, [] if has_addend else [SUMMED]),
    ]
    if call[left].dim() == 3:
        axes.append(Axis("batch", call[left].shape[0], dict.fromkeys(("self", left, right), -3), [-3]))
    return axes


def _convolution(call: Call) -> list[Axis]:
    source, weight = call["input"], call["weight"]
    is_forward = call.name == "convolution"
    is_plain = call["groups"] == 1 and not call["transposed"]
    filters = weight.shape[1] * call["groups"] if call["transposed"] else weight.shape[0]
    by_filter = {"weight": 0, "bias": 0, "grad_output": 1} if is_plain else {}
    axes = [
        Axis("batch", source.shape[0], {"input": 0, "grad_output": 0}, [0] if is_forward else [0, SUMMED, SUMMED]),
        Axis("channels", source.shape[1], {"input": 1, "weight": 1} if is_plain else {}),
        Axis("filters", filters, by_filter, [1] if is_plain and is_forward else []),
        Axis("kernel", math.prod(weight.shape[2:])),
        Axis("groups", call["groups"]),
    ]
    for dim in range(2, source.dim()):
        stride, padding, reach = window(call, dim)
        if call["transposed"]:
            axes.append(Axis("pixels", source.shape[dim], {"input": dim} if is_forward else {}))
        else:
            length = (source.shape[dim] + 2 * padding - reach) // stride + 1
            axes.append(Axis("pixels", length, {"input": dim}, [dim] if is_forward else [], slides=True))
    return axes


def _attention(call: Call) -> list[Axis]:
    query, key, value = call["query"], call["key"], call["value"]
    tensors = ("query", "key", "value", "attn_mask")
    axes = [
        Axis("head size", query.shape[-1], {"query": -1, "key": -1, "value": -1}),
        Axis("queries", query.shape[-2], {"query": -2, "attn_mask": -2}, [] if call["is_causal"] else [-2]),
        Axis("keys", key.shape[-2], {"key": -2, "value": -2, "attn_mask": -1}),
    ]
    for name, dim in (("heads", -3), ("batch", -4)):
        if min(query.dim(), key.dim(), value.dim()) >= -dim:
            is_even = key.shape[dim] == value.shape[dim] <= query.shape[dim]
            axes.append(Axis(name, key.shape[dim], dict.fromkeys(tensors, dim), [dim] if is_even else []))
    return axes


def _recurrent(call: Call) -> list[Axis]:
    if "batch_sizes" in call.arguments:
        return [Axis("batch", int(call["batch_sizes"][0])), Axis("steps", len(call["batch_sizes"]))]
    batch, steps = (0, 1) if call["batch_first"] else (1, 0)
    return [
        Axis("batch", call["input"].shape[batch], {"input": batch, "hx": 1}, [batch, 1, 1]),
        Axis("steps", call["input"].shape[steps], {"input": steps}),
    ]


def _batch_norm(call: Call) -> list[Axis]:
    items, channels, *positions = call["input"].shape
    return [
        Axis("batch", items, {"input": 0}, [] if call["training"] else [0]),
        Axis("channels", channels),
        *(Axis("pixels", size, {"input": dim}) for dim, size in enumerate(positions, 2)),
    ]


def _layer_norm(call: Call) -> list[Axis]:
    rows = call["input"].shape[: -len(call["normalized_shape"])]
    axes = [Axis("rows", size, {"input": dim}, _everywhere(dim)) for dim, size in enumerate(rows)]
    return [*axes, Axis("row length", math.prod(call["normalized_shape"]))]


def _group_norm(call: Call) -> list[Axis]:
    return [
        Axis("batch", call["N"], {"input": 0}, _everywhere(0)),
        Axis("groups", call["group"], {"input": 1, "weight": 0, "bias": 0}, _everywhere(1)),
        *(Axis("pixels", size, {"input": dim}) for dim, size in enumerate(call["input"].shape[2:], 2)),
    ]


def _pointwise(call: Call) -> list[Axis]:
    tensors = call.tensors()
    axes = []
    for dim in range(-max(tensor.dim() for tensor in tensors), 0):
        length = max(tensor.shape[dim] for tensor in tensors if tensor.dim() >= -dim)
        axes.append(Axis("elements", length, dict.fromkeys(call.arguments, dim), _everywhere(dim)))
    return axes


def _rows(call: Call) -> list[Axis]:
    """Return the axes of an operator that works along `dim`, and treats each position of the others alone."""
    shape = call.tensors()[0].shape
    dims = call.get("dim")
    if dims is None or dims == [] or any(tensor.shape != shape for tensor in call.tensors()):
        return []
    worked = {dim % len(shape) for dim in ([dims] if isinstance(dims, int) else dims)}
    axes = []
    for dim, size in enumerate(shape):
        inputs = dict.fromkeys(call.arguments, dim)
        removed = sum(other < dim for other in worked) if call.get("keepdim") is False else 0
        if dim in worked:
            axes.append(Axis("row length", size, {} if "k" in call.arguments else inputs))
        else:
            axes.append(Axis("rows", size, inputs, _everywhere(dim - removed)))
    return axes


def _images(spatial_dimensions: int, call: Call) -> list[Axis]:
    shape = call["self"].shape
    planes = [Axis("planes", size, {"self": dim}, _everywhere(dim)) for dim, size in enumerate(shape)]
    return [*planes[:-spatial_dimensions], Axis("pixels", math.prod(shape[-spatial_dimensions:]))]


def _matrices(call: Call) -> list[Axis]:
    """Return the axes of a batch of matrices. One whose arguments are broadcast can be measured, but not cut."""
    first, *others = call.tensors()
    batch = first.shape[:-2]
    order = Axis("order", first.shape[-1])
    if not batch or any(other.shape[: len(batch)] != batch or other.dim() == len(batch) for other in others):
        return [Axis("matrices", max(math.prod(tensor.shape[:-2]) for tensor in call.tensors())), order]
    axes = [
        Axis("matrices", size, dict.fromkeys(call.arguments, dim), _everywhere(dim)) for dim, size in enumerate(batch)
    ]
    return [*axes, order]


_BY_NAME: dict[str, Callable[[Call], list[Axis]]] = {
    **dict.fromkeys((*PRODUCTS, "_int_mm"), _product),
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    **dict.fromkeys(RECURRENT, _recurrent),
    ATTENTION: _attention,
    "batch_norm": _batch_norm,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
}


@functools.cache
def _rule_for(operator: torch._ops.OpOverload) -> Callable[[Call], list[Axis]] | None:
    name = operator.overloadpacket.__name__
    if name in _BY_NAME:
        return _BY_NAME[name]
    if _ALONG_A_DIMENSION.fullmatch(name) or _REDUCTIONS.fullmatch(name):
        return _rows
    if _MATRICES.fullmatch(name):
        return _matrices
    of_images = _IMAGES.fullmatch(name)
    if of_images:
        return functools.partial(_images, int(of_images[1] or of_images[2]))
    return _pointwise if torch.Tag.pointwise in operator.tags else None
