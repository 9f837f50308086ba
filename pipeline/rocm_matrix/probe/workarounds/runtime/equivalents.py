"""Operators written in terms of other operators."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch

from .axes import operands, window
from .calls import ALIGNMENT, Call, Tensor, Unfit, per_dimension

_HALVES = (torch.float16, torch.bfloat16)
# float32 holds a sum of this many products of 8-bit integers exactly.
_EXACT_TERMS = 1024
# The scores of one block of queries have at most this many elements.
_MOST_SCORES = 1 << 26
# A GPU gives each row of a normalisation to one group of threads, so it takes about this many rows to fill it.
_ENOUGH_ROWS = 4096
_SHORTEST_ROW = 2048


def transposed_product(call: Call) -> Tensor:
    """Compute AB as the transpose of BᵀAᵀ, for which the library picks other kernels."""
    left, right = operands(call)
    swapped = call.having(**{left: call[right].mT, right: call[left].mT})
    if left != "self":
        shape = (*call[left].shape[:-1], call[right].shape[-1])
        swapped = swapped.having(self=call["self"].expand(shape).mT)
    return swapped.run().mT


def product_then_sum(call: Call) -> Tensor:
    """Compute a product and its addend apart."""
    left, right = operands(call)
    if call["alpha"] != 1:  # The product alone may overflow where its multiple does not.
        raise Unfit
    product = call[left] @ call[right]
    if call["beta"] == 0:  # The addend may then hold NaN.
        return product
    return product.add_(call["self"], alpha=call["beta"])


def integers_as_floats(call: Call) -> Tensor:
    """Multiply 8-bit integers in float32, in runs that are short enough to be exact."""
    left, right = call["self"], call["mat2"]
    total = left.new_zeros((left.shape[0], right.shape[1]), dtype=torch.int32)
    for columns, rows in zip(left.split(_EXACT_TERMS, 1), right.split(_EXACT_TERMS), strict=True):
        total += torch.mm(columns.float(), rows.float()).int()
    return total


def group_by_group(call: Call) -> Tensor:
    """Compute a grouped product with one plain product for each group."""
    left, right = call["self"], call["mat2"]
    if call["bias"] is not None or call["out_dtype"] not in (None, left.dtype):
        raise Unfit
    if call["offs"] is None:
        return _with_aligned_rows(left, (*left.shape[:2], right.shape[2])).copy_(torch.bmm(left, right))
    groups = [slice(*ends) for ends in itertools.pairwise([0, *call["offs"].tolist()])]
    is_stacked = left.dim() == right.dim() == 2
    result = _with_aligned_rows(left, (*[len(groups)] * is_stacked, left.shape[-2], right.shape[-1]))
    for index, group in enumerate(groups):
        if is_stacked:
            result[index] = left[:, group] @ right[group]
        elif left.dim() == 2:
            result[group] = left[group] @ right[index]
        else:
            result[:, group] = left[index] @ right[:, group]
    return result


def _with_aligned_rows(model: Tensor, shape: tuple[int, ...]) -> Tensor:
    alignment = ALIGNMENT // model.element_size()
    return model.new_zeros((*shape[:-1], math.ceil(shape[-1] / alignment) * alignment))[..., : shape[-1]]


def patches_as_product(call: Call) -> Tensor:
    """Compute a convolution whose windows do not overlap as one matrix product."""
    source, weight = call["input"], call["weight"]
    if call["transposed"] or call["groups"] != 1:
        raise Unfit
    spatial = range(2, source.dim())
    for dim in spatial:
        stride, padding, reach = window(call, dim)
        if padding or reach != weight.shape[dim] or (stride < reach and source.shape[dim] >= reach + stride):
            raise Unfit
        source = source.unfold(dim, reach, stride)
    patches = source.movedim(1, len(spatial) + 1).flatten(len(spatial) + 1)
    rows = torch.nn.functional.linear(patches.flatten(0, -2), weight.flatten(1), call["bias"])
    return rows.unflatten(0, patches.shape[:-1]).movedim(-1, 1)


def frames_as_images(call: Call) -> Tensor:
    """Compute a 3-D convolution as a 2-D one, whose channels are all the frames that one output frame sees."""
    source, weight = call["input"], call["weight"]
    if source.dim() != 5 or call["transposed"]:
        raise Unfit
    stride, padding, reach = window(call, 2)
    padded = torch.constant_pad_nd(source, [0, 0, 0, 0, padding, padding]) if padding else source
    frames = padded.unfold(2, reach, stride)[..., :: per_dimension(call, "dilation")[0]]
    images = frames.permute(0, 2, 1, 5, 3, 4).flatten(2, 3).flatten(0, 1)
    options = {name: per_dimension(call, name)[1:] for name in ("stride", "padding", "dilation", "output_padding")}
    result = call.having(input=images, weight=weight.flatten(1, 2), **options).run()
    return result.unflatten(0, (len(source), -1)).transpose(1, 2)


def group_norm_from_rows(call: Call) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise groups from the moments of many short rows. torch's kernel leaves a GPU idle if the groups are few."""
    source = call["input"]
    items, channels, positions, groups = call["N"], call["C"], call["HxW"], call["group"]
    if not source.is_contiguous() or any(tensor.dtype != source.dtype for tensor in call.tensors()):
        raise Unfit
    rows = items * groups
    length = source.numel() // rows
    while rows < _ENOUGH_ROWS and length % 2 == 0 and length >= 2 * _SHORTEST_ROW:
        rows *= 2
        length //= 2

    # The unused running statistics choose the precision of the moments.
    wide = torch.float32 if source.dtype in _HALVES else source.dtype
    unused = source.new_zeros((2, rows), dtype=wide)
    moments = torch.batch_norm_update_stats(source.view(1, rows, length), unused[0], unused[1], 0.0)
    means, variances = (moment.view(items, groups, -1) for moment in moments)
    between_rows, mean = torch.var_mean(means, -1, correction=0)
    variance = between_rows + variances.mean(-1)

    by_group = [each.repeat_interleave(channels // groups) for each in (mean, variance)]
    affine = [None if call[name] is None else call[name].to(wide).repeat(items) for name in ("weight", "bias")]
    planes = source.view(1, items * channels, positions)
    output = torch.native_batch_norm(planes, *affine, *by_group, False, 0.0, call["eps"])[0]
    return output.view(source.shape), mean.to(source.dtype), (variance + call["eps"]).rsqrt().to(source.dtype)


def attention_in_blocks(call: Call) -> Tensor:
    """Compute attention for a block of queries at a time, so that unfused kernels need little memory."""
    query, mask = call["query"], call["attn_mask"]
    queries, keys = query.shape[-2], call["key"].shape[-2]
    block = max(_MOST_SCORES // max(math.prod(query.shape[:-2]) * keys, 1), 1)
    if queries <= block:
        return call.run()
    results = []
    for start in range(0, queries, block):
        rows = slice(start, start + block)
        part = call.having(query=query[..., rows, :])
        if call["is_causal"]:
            places = torch.arange(max(queries, keys), device=query.device)
            part = part.having(is_causal=False, attn_mask=places[:keys] <= places[:queries, None][rows])
        elif mask is not None and mask.dim() > 1 and mask.shape[-2] > 1:
            part = part.having(attn_mask=mask[..., rows, :])
        results.append(part.run())
    return torch.cat(results, -2)


def decomposed(call: Call) -> Any:
    """Run torch's own decomposition of an operator."""
    decomposition = torch._decomp.decomposition_table.get(call.operator)
    result = call.run(decomposition) if decomposition else NotImplemented
    if result is NotImplemented:
        raise Unfit
    return result
