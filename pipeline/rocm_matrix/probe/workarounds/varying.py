"""Making other calls from one: other sizes, dtypes, values, layouts and forms, and its operator's relatives."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..lazy import Tensor
from .runtime.axes import Axis, axes_of, change_along, operands, window
from .runtime.calls import (
    ATTENTION,
    CONVOLUTIONS,
    LAYERS,
    PRODUCTS,
    Call,
    bind,
    buffer_names,
    empty_in_order_of,
    forms_of,
    is_inexact,
    leading_tensor,
    operator_named,
    per_dimension,
    tensors_in,
)
from .samples import Sample
from .variation import Extent, Guise, Values, Variation

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_NOT_DATA = ("running_var", "attn_mask")
_HARD_VALUES: dict[Values, Callable[[Tensor], Tensor]] = {
    "large": lambda values: values * 100,
    "tiny": lambda values: values / 1000,
    "offset": lambda values: values + 30 * values.abs().mean(),
    "constant": lambda values: torch.full_like(values, 3.0),
    "outliers": lambda values: torch.where(torch.rand(values.shape) < 0.01, values * 50, values),
}


def vary(sample: Sample, variation: Variation) -> Sample:
    """Apply a variation. The same one always gives the same call."""
    torch.default_generator.manual_seed(0)
    call = sample.call
    if variation.sizes:
        call = _resized(call, variation.sizes)
    if variation.dtype:
        call = _in_dtype(call, getattr(torch, variation.dtype))
    if variation.values == "noise":
        call = _with_noise(call)
    elif variation.values != "own":
        call = call.map_tensors(functools.partial(_changed, change=_HARD_VALUES[variation.values]), _data_of(call)[:1])
    if variation.relative:
        call = _as_relative(call, variation.relative)
        sample = dataclasses.replace(sample, form=call.operator, on_host=frozenset())
    return _in_guise(dataclasses.replace(sample, call=call), variation.guise)


def _data_of(call: Call) -> list[str]:
    """Name the arguments that hold a program's data, the main one first."""
    if call.name in (*PRODUCTS, "_int_mm"):
        return list(operands(call))
    leader = leading_tensor(list(call.arguments.values()))
    return [name for name, value in call.arguments.items() if any(each is leader for each in tensors_in(value))]


def _changed(tensor: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Change a tensor's values or sizes, and keep its dtype and the order of its dimensions in memory."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    values = change(tensor.float() if is_narrow else tensor)
    return empty_in_order_of(tensor, values.shape).copy_(values)


# ---- Sizes


def _axes(call: Call) -> list[Axis]:
    """List a call's axes. For an unknown operator, guess that dimensions of the same length belong together."""
    known = axes_of(call)
    if known or call.name in LAYERS:
        return known
    shapes = {name: value.shape for name, value in call.arguments.items() if isinstance(value, torch.Tensor)}
    guessed = []
    for place, length in enumerate(next(iter(shapes.values()), ())):
        dims = {name: [dim for dim, size in enumerate(shape) if size == length] for name, shape in shapes.items()}
        inputs = {name: place if place in found else found[0] for name, found in dims.items() if found}
        guessed.append(Axis("", length, inputs if length > 1 else {}))
    return guessed


def extents_of(call: Call) -> tuple[Extent, ...]:
    """Describe a call's axes. A guessed one may not shrink under indices, which would then lie out of range."""
    has_integers = not all(map(is_inexact, call.tensors()))
    extents = []
    for axis in _axes(call):
        can_shrink = bool(axis.inputs) and (bool(axis.name) or not has_integers)
        extents.append(Extent(axis.name, axis.length, can_shrink, bool(axis.inputs), bool(axis.outputs)))
    return tuple(extents)


def _resized(call: Call, sizes: tuple[int, ...]) -> Call:
    axes = _axes(call)
    shrinking_first = sorted(range(len(axes)), key=lambda place: sizes[place] / axes[place].length)
    for axis, size in ((axes[place], sizes[place]) for place in shrinking_first):
        if size != axis.length:
            call = _resized_image(call, axis, size) if axis.slides else _resized_along(call, axis, size)
    if call.name == "convolution_backward" and call["bias_sizes"]:
        return call.having(bias_sizes=[call["grad_output"].shape[1]])
    return call


def _resized_along(call: Call, axis: Axis, size: int) -> Call:
    """Cut an axis short, or lengthen it with units drawn at random: a period could hide an index that wraps around."""
    units = torch.arange(size) if size < axis.length else torch.randint(axis.length, (size,))

    def resize(tensor: Tensor, dim: int) -> Tensor:
        width = tensor.shape[dim] // axis.length
        places = (units[:, None] * width + torch.arange(width)).flatten()
        return _changed(tensor, lambda values: values.index_select(dim, places))

    return change_along(call, axis, resize)


def _resized_image(call: Call, axis: Axis, size: int) -> Call:
    dim = axis.inputs["input"]
    stride, padding, reach = window(call, dim)
    pixels = max((size - 1) * stride + reach - 2 * padding, 1)
    call = _resized_along(call, Axis("", call["input"].shape[dim], {"input": dim}), pixels)
    return _resized_along(
        call, Axis("", axis.length, {"grad_output": dim}), (pixels + 2 * padding - reach) // stride + 1
    )


# ---- Dtypes and values


def _in_dtype(call: Call, dtype: Any) -> Call:
    old = call.dtype
    if call.name == "batch_norm":  # Its parameters stay float32 beside 16-bit input.
        widened = call.map_tensors(lambda tensor: tensor.to(torch.promote_types(dtype, torch.float32)))
        return widened.having(input=call["input"].to(dtype))
    return call.map_tensors(lambda tensor: tensor.to(dtype) if tensor.dtype == old else tensor)


def _is_of_matrices(call: Call) -> bool:
    return any(axis.name == "matrices" for axis in axes_of(call))


def _with_noise(call: Call) -> Call:
    """Replace all real numbers by ordinary ones, so that a fault which remains does not depend on the values."""

    def noise(values: Tensor) -> Tensor:
        spread = float(values.nan_to_num(0.0, 0.0, 0.0).abs().mean().clamp(max=1.0))
        return torch.randn(values.shape) * (spread if spread > 1e-3 else 1.0)

    def well_conditioned(values: Tensor) -> Tensor:
        half = torch.rand(values.shape) - 0.5
        return half + half.mT + (values.shape[-1] + 1) * torch.eye(values.shape[-1])

    names = [name for name in call.arguments if name not in _NOT_DATA]
    call = call.map_tensors(lambda tensor: _changed(tensor, noise) if tensor.is_floating_point() else tensor, names)
    first = call.tensors()[0]
    if _is_of_matrices(call) and first.shape[-1] == first.shape[-2]:
        return call.map_tensors(functools.partial(_changed, change=well_conditioned), _data_of(call))
    return call


def hard_values_of(call: Call) -> tuple[Values, ...]:
    if call.dtype not in DTYPES:
        return ()
    return ("large", "tiny") if _is_of_matrices(call) else tuple(_HARD_VALUES)


# ---- Relatives, layouts and forms


def relatives_of(call: Call) -> tuple[str, ...]:
    if call.name in CONVOLUTIONS:
        return ("2-D",) if call.kind == "3-D" else ("3-D",)
    return tuple(name for name in PRODUCTS if name != call.name) if call.name in PRODUCTS else ()


def _with_dimensions(call: Call, count: int) -> Call:
    """Give a convolution further spatial dimensions of length 1, or take its first away."""
    added = count + 2 - call["weight"].dim()
    neutral = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
    options = {name: ([value] * added + per_dimension(call, name))[-count:] for name, value in neutral.items()}

    def reshaped(tensor: Tensor) -> Tensor:
        return (tensor[:, :, 0] if added < 0 else tensor[(slice(None), slice(None), *[None] * added)]).contiguous()

    return call.map_tensors(reshaped, ("input", "weight", "grad_output")).having(**options)


def _as_relative(call: Call, name: str) -> Call:
    if call.name in CONVOLUTIONS:
        return _with_dimensions(call, int(name[0]))
    matrices = [call[operand] for operand in operands(call)]
    left, right = (matrix[0] if matrix.dim() == 3 else matrix for matrix in matrices)
    addend = [torch.randn(right.shape[1]).to(right.dtype)] if "add" in name else []
    factors = [left[None], right[None]] if name.startswith("b") else [left, right]
    return bind(operator_named(name), [*addend, *factors], {})


def guises_of(call: Call) -> tuple[Guise, ...]:
    guises: list[Guise] = []
    # Other kernels may rely on their callers' layouts, as fused attention does on aligned rows.
    if axes_of(call) and call.name not in ("native_group_norm", ATTENTION):
        guises += ["contiguous", "transposed", "sliced"]
    if call.name == ATTENTION:
        guises += ["causal", "masked", "any-backend"]
    if call.name in LAYERS:
        guises.append("gradients")
    return (*guises, *_other_forms(call))


def _other_forms(call: Call) -> dict[Guise, Any]:
    forms = [] if call.name in LAYERS else [form for form in forms_of(call.operator) if form is not call.operator]
    written = [form for form in forms if torch.Tag.generated not in form.tags]
    return {"out" if buffer_names(form) else "in-place": form for form in written}


def _in_guise(sample: Sample, guise: Guise) -> Sample:
    call = sample.call
    if guise in ("out", "in-place"):
        return dataclasses.replace(sample, form=_other_forms(call)[guise])
    if guise in ("causal", "masked", "any-backend"):  # Each may lead torch to another fused kernel.
        sample = dataclasses.replace(sample, backend="")
    if guise == "gradients":
        return dataclasses.replace(sample, with_gradients=True)
    if guise == "causal":
        call = call.having(is_causal=True, attn_mask=None)
    elif guise == "masked":
        mask = torch.rand(call["query"].shape[-2], call["key"].shape[-2]) < 0.7
        mask[:, 0] = True
        call = call.having(is_causal=False, attn_mask=mask)
    elif guise not in ("own", "any-backend"):
        call = call.map_tensors(functools.partial(laid_out, layout=guise), _data_of(call))
    return dataclasses.replace(sample, call=call)


def laid_out(tensor: Tensor, layout: str) -> Tensor:
    """Copy a tensor into contiguous memory, with two dimensions swapped, or as a slice of a larger tensor."""
    if layout == "contiguous" or tensor.dim() < 2:
        return tensor.contiguous()
    if layout == "transposed":
        dim = 1 if tensor.dim() > 3 else -2  # That makes images channels-last.
        return tensor.movedim(dim, -1).contiguous().movedim(-1, dim)
    larger = tensor.new_empty((*tensor.shape[:-1], tensor.shape[-1] + 3))
    larger.fill_(math.nan if tensor.is_floating_point() else 0)
    return larger[..., 1:-2].copy_(tensor)
