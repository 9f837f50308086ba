"""The operators that are swept, by family. Each has a function that draws one call of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..lazy import F, Tensor, torch
from ..sizing import naive_work
from .draw import UNIT, Draw

_IMAGE_LAYOUTS = ("contiguous", "channels-last", "sliced", "transposed")
# A convolution may have this many multiply-adds for each element that an input may have. Any GPU can afford that.
_CONVOLUTION_WORK = 600


class Call(NamedTuple):
    #: Takes `batched`, and then `shared`.
    function: Callable[..., Tensor]
    #: The inputs that get the layout under test. Their first dimension counts the rows, or the items of a batch.
    batched: Sequence[Tensor]
    shared: Sequence[Tensor] = ()


class Operator(NamedTuple):
    name: str
    draw: Callable[[Draw], Call]
    #: The usual one comes first.
    layouts: Sequence[str] = ("contiguous", "transposed", "sliced", "strided")
    takes_integers: bool = False
    #: What one thin row costs a GPU, in workgroups. It is 0 for an operator that is not given millions of rows.
    row_cost: int = 1


def _of_rows(name: str, function: Callable[[Tensor], Tensor], **traits: Any) -> Operator:
    return Operator(name, lambda draw: Call(function, [draw.activations()]), **traits)


def _of_two(name: str, function: Callable[[Tensor, Tensor], Tensor], **traits: Any) -> Operator:
    return Operator(name, lambda draw: Call(function, [draw.activations(), draw.activations()]), **traits)


def _matrix(draw: Draw) -> Tensor:
    """Draw the right operand of a product, stored by rows or by columns."""
    columns = draw.choice(3, 4, 8) if draw.thin else draw.size(2 * draw.elements // max(draw.width, draw.rows))
    matrix = draw.weights(columns, draw.width, terms=draw.width).T
    return matrix.contiguous() if draw.choice(False, True) else matrix


def _product(function: Callable[[Tensor, Tensor], Tensor], draw: Draw) -> Call:
    return Call(function, [draw.activations()], [_matrix(draw)])


def _with_bias(function: Callable[[Tensor, Tensor, Tensor], Tensor], draw: Draw) -> Call:
    matrix = _matrix(draw)
    return Call(function, [draw.activations()], [matrix, draw.weights(matrix.shape[1])])


def _batched_product(draw: Draw) -> Call:
    batch, rows, inner, columns = draw.rows, 2, 3, 2
    if not draw.thin:
        batch, rows, inner, columns = draw.size(12), draw.size(80), draw.choice(3, 40, 64, 129), draw.size(80)
    return Call(torch.bmm, [draw.activations(batch, rows, inner), draw.weights(batch, inner, columns, terms=inner)])


def _scaled_batched_product(draw: Draw) -> Call:
    left, right = _batched_product(draw).batched
    added = draw.activations(*left.shape[:2], right.shape[2])
    return Call(functools.partial(torch.baddbmm, beta=0.5, alpha=2), [added, left, right])


PRODUCTS = (
    Operator("mm", functools.partial(_product, lambda x, y: x.mm(y))),
    Operator("addmm", functools.partial(_with_bias, lambda x, y, bias: torch.addmm(bias, x, y))),
    Operator("linear", functools.partial(_with_bias, lambda x, y, bias: F.linear(x, y.T, bias))),
    Operator("mv", lambda draw: Call(torch.mv, [draw.activations()], [draw.weights(draw.width, terms=draw.width)])),
    Operator("mm with a wide result", functools.partial(_product, lambda x, y: torch.mm(y.T, x.T).T)),
    Operator("bmm of one matrix", functools.partial(_product, lambda x, y: torch.bmm(x[None], y[None])[0])),
    Operator("bmm", _batched_product, row_cost=4),
    Operator("baddbmm", _scaled_batched_product, row_cost=0),
)


def _layer_norm(draw: Draw) -> Call:
    def normalise(rows: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.layer_norm(rows, rows.shape[1:], scale, shift)

    return Call(normalise, [draw.activations()], [draw.weights(draw.width), draw.weights(draw.width)])


def _rms_norm(draw: Draw) -> Call:
    def normalise(rows: Tensor, scale: Tensor) -> Tensor:
        return F.rms_norm(rows, rows.shape[1:], scale, 1e-6)

    return Call(normalise, [draw.activations()], [draw.weights(draw.width)])


NORMS = (
    Operator("layer_norm", _layer_norm),
    Operator("rms_norm", _rms_norm),
    _of_rows("softmax", lambda x: F.softmax(x, -1)),
    _of_rows("log_softmax", lambda x: F.log_softmax(x, -1)),
    _of_rows("softmax of columns", lambda x: F.softmax(x, 0), row_cost=0),
)

ARITHMETIC = (
    _of_two("add", lambda x, y: x + y, takes_integers=True),
    _of_two("mul", lambda x, y: x * y[:, :1], takes_integers=True),
    _of_two("where", lambda x, y: torch.where(x > y, x, y), takes_integers=True, row_cost=0),
    _of_two("cat", lambda x, y: torch.cat([x, y[:, 1:]], dim=1), takes_integers=True),
    _of_rows("to", lambda x: x.float() if x.dtype != torch.float32 else x.double(), takes_integers=True, row_cost=0),
    _of_rows("gelu", lambda x: F.gelu(x, approximate="none")),
    _of_rows("gelu by tanh", lambda x: F.gelu(x, approximate="tanh"), row_cost=0),
    _of_rows("silu", lambda x: F.silu(x, inplace=False), row_cost=0),
    _of_rows("tanh", lambda x: x.tanh(), row_cost=0),
    _of_rows("sin", lambda x: x.sin(), row_cost=0),
    _of_rows("exp", lambda x: (-x.abs()).exp(), row_cost=0),
    _of_rows("sum", lambda x: x.sum(1), takes_integers=True),
    _of_rows("sum of columns", lambda x: x.sum(0), takes_integers=True, row_cost=0),
    _of_rows("mean", lambda x: x.mean(), row_cost=0),
    _of_rows("std", lambda x: x.std(1)),
    _of_rows("amax", lambda x: x.amax(1), takes_integers=True),
)


def _embedding(draw: Draw) -> Call:
    return Call(F.embedding, [torch.randint(draw.rows, (draw.rows,))], [draw.activations()])


def _gather(draw: Draw) -> Call:
    places = torch.randint(draw.width, (draw.rows, draw.size(draw.width)))
    return Call(lambda x, chosen: x.gather(1, chosen), [draw.activations(), places])


def _index_select(draw: Draw) -> Call:
    return Call(lambda x, order: x.index_select(1, order), [draw.activations()], [torch.randperm(draw.width)])


def _topk(draw: Draw) -> Call:
    count = draw.size(min(draw.width, 50))
    return Call(lambda x: x.topk(count).values, [draw.activations()])


SELECTION = (
    _of_rows("cumsum", lambda x: x.cumsum(1), takes_integers=True),
    _of_rows("argmax", lambda x: x.argmax(1), takes_integers=True),
    _of_rows("sort", lambda x: x.sort().values, takes_integers=True, row_cost=4),
    Operator("topk", _topk, takes_integers=True, row_cost=4),
    Operator("embedding", _embedding),
    Operator("gather", _gather, takes_integers=True),
    Operator("index_select", _index_select, takes_integers=True),
)


def _images(draw: Draw) -> Tensor:
    if draw.thin:
        return draw.activations(draw.rows, 2, 2, 2)
    batch, channels = draw.size(3), draw.choice(4, 32, 96)
    side = math.isqrt(draw.elements // (batch * channels))
    return draw.activations(batch, channels, 1 + draw.size(side), 1 + draw.size(side))


def _of_images(name: str, function: Callable[[Tensor], Tensor], row_cost: int = 1) -> Operator:
    return Operator(name, lambda draw: Call(function, [_images(draw)]), _IMAGE_LAYOUTS, row_cost=row_cost)


def _group_norm(draw: Draw) -> Call:
    images = _images(draw)
    channels = images.shape[1]
    groups = 1 if draw.thin else math.gcd(channels // 2, draw.choice(1, 8, 32))

    def normalise(images: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.group_norm(images, groups, scale, shift)

    return Call(normalise, [images], [draw.weights(channels), draw.weights(channels)])


GROUP_NORM = Operator("group_norm", _group_norm, _IMAGE_LAYOUTS)
RESAMPLING = (
    _of_images("max_pool2d", lambda x: F.max_pool2d(x, 2)),
    _of_images("avg_pool2d", lambda x: F.avg_pool2d(x, 2)),
    _of_images("interpolate", lambda x: F.interpolate(x, scale_factor=1.5)),
    # One thread of this kernel goes through the whole batch, which for millions of images takes seconds.
    _of_images("bilinear interpolate", lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"), row_cost=0),
    _of_images("pad", lambda x: F.pad(x, (1, 0, 0, 1), mode="reflect"), row_cost=0),
)


def _attention(mask: str, draw: Draw) -> Call:
    batch, heads, size = draw.size(2), draw.choice(2, 3), draw.choice(32, 40, 64, 72, 80, 96, 128, 160, 256)
    longest = 2 * draw.elements // (batch * heads * size)
    keys = draw.size(longest)
    queries = keys if mask == "causal" else draw.size(longest)
    query, key = (draw.noise(batch, heads, length, size) for length in (queries, keys))
    own_keys = torch.arange(queries) % keys
    if draw.values.scale > UNIT.scale:
        query = _with_clear_winners(key, own_keys)
    inputs = [(tensor * draw.values.scale).to(draw.dtype) for tensor in (query, key)]
    inputs.append(draw.activations(batch, heads, keys, size))

    attend = F.scaled_dot_product_attention
    if mask != "masked":
        return Call(functools.partial(attend, is_causal=mask == "causal"), inputs)
    visible = (torch.rand(queries, keys) < 0.7) | (torch.arange(keys) == own_keys[:, None])
    return Call(attend, inputs, [visible])


def _with_clear_winners(key: Tensor, own_keys: Tensor) -> Tensor:
    """Return queries that each match one key far better than the rest, and put all of one head's scores below zero.

    Where large scores nearly tie, rounding decides the result, and sound kernels differ. This changes `key` too.
    """
    size = key.shape[-1]
    key *= size**0.5 / key.norm(dim=-1, keepdim=True)
    key[..., 0] = 0
    query = key[:, :, own_keys]
    key[:, 0, :, 0] = 1.5 * size**0.5
    query[:, 0, :, 0] = -1.5 * size**0.5
    return query


# Fused kernels refuse rows that are not aligned, so those layouts are left out.
ATTENTION = tuple(
    Operator(f"{mask} attention", functools.partial(_attention, mask), ("contiguous", "tokens-first"), row_cost=0)
    for mask in ("plain", "causal", "masked")
)


class _Convolution(NamedTuple):
    """A kind of convolution, and the choices that its calls are drawn from."""

    dimensions: int
    kernels: Sequence[int]
    dilations: Sequence[int] = (1,)
    #: 0 stands for one group for each channel.
    groups: int = 1
    transposed: bool = False

    def draw(self, draw: Draw) -> Call:
        kernel, dilation, stride = draw.choice(*self.kernels), draw.choice(*self.dilations), draw.choice(1, 1, 2)
        taps = kernel**self.dimensions
        (batch, channels, *sides), filters = self._affordable_shape(draw, taps)
        groups = self.groups or channels
        first, second = (channels, filters) if self.transposed else (filters, channels)
        weights = draw.weights(first, second // groups, *[kernel] * self.dimensions, terms=taps * channels // groups)
        name = f"conv_transpose{self.dimensions}d" if self.transposed else f"conv{self.dimensions}d"
        options = {"stride": stride, "padding": dilation * (kernel - 1) // 2, "dilation": dilation, "groups": groups}
        convolve = functools.partial(getattr(F, name), **options)
        return Call(convolve, [draw.activations(batch, channels, *sides)], [weights, draw.weights(filters)])

    def _affordable_shape(self, draw: Draw, taps: int) -> tuple[list[int], int]:
        """Draw an input's shape and a number of filters, until their reference is quick to compute."""
        longest = {1: 2000, 2: 90, 3: 16}[self.dimensions]
        while True:
            batch, channels = draw.size(3), draw.choice(4, 16, 32, 96, 128, 320)
            filters = draw.choice(4, 16, 32, 64, 128) if self.groups else channels
            sides = [2 + draw.size(longest) for _ in range(self.dimensions)]
            positions = math.prod(sides)
            work = naive_work(batch, filters, positions, taps * channels // (self.groups or channels))
            elements = batch * max(channels, filters) * positions
            if work <= _CONVOLUTION_WORK * draw.elements and elements <= 2 * draw.elements:
                return [batch, channels, *sides], filters


def _convolution(name: str, *arguments: Any, **options: Any) -> Operator:
    return Operator(name, _Convolution(*arguments, **options).draw, _IMAGE_LAYOUTS, row_cost=0)


CONV1D = (
    _convolution("conv1d", 1, kernels=(1, 3, 7, 11), dilations=(1, 1, 3)),
    _convolution("conv_transpose1d", 1, kernels=(4, 8), transposed=True),
)
CONV2D = (
    _convolution("3x3 conv2d", 2, kernels=(3,)),
    _convolution("conv2d", 2, kernels=(1, 1, 2)),
    _convolution("conv_transpose2d", 2, kernels=(2, 3, 4), transposed=True),
)
GROUPED_CONV2D = (
    _convolution("depthwise conv2d", 2, kernels=(3, 5, 7), groups=0),
    _convolution("grouped conv2d", 2, kernels=(3, 5), dilations=(1, 2), groups=4),
)
CONV3D = (_convolution("conv3d", 3, kernels=(1, 3, 3)),)
