"""Matrix products, including grouped, int8 and float8 ones, and other operators on whole matrices."""

from __future__ import annotations

import itertools
import math

import torch

from ...deviation import is_inexact
from ...lazy import Tensor
from ..call import Call, NotComparable
from .registry import reference


@reference("mm", "bmm", "_int_mm")
def product(call: Call) -> Tensor:
    """Multiply two matrices or batches. Sums of int8 products are exact in float64."""
    left = call["self"]
    right = call["mat2"]
    if call.operator.family == "_int_mm":
        return (left.double() @ right.double()).long()
    return _multiply(left, right)


@reference("addmm", "baddbmm")
def product_with_addend(call: Call) -> Tensor:
    if not is_inexact(call["self"].dtype):  # The factors are then rounded to integers.
        return call.run()
    scaled = _multiply(call.get("mat1", "batch1"), call.get("mat2", "batch2")) * call["alpha"]
    if call["beta"] == 0:  # The addend may then be uninitialised.
        return scaled
    return scaled + _dense(call["self"]) * call["beta"]


@reference("_addmm_activation")
def activated_product(call: Call) -> Tensor:
    output = product_with_addend(call)
    if not call["use_gelu"]:
        return output.clamp_min(0)
    raise NotComparable("backends approximate this GELU differently")


@reference("_weight_int8pack_mm")
def product_with_int8_weights(call: Call) -> Tensor:
    return call["self"] @ call["mat2"].double().T * call["scales"]


@reference("_scaled_mm", "_scaled_mm_v2")
def scaled_product(call: Call) -> Tensor:
    """Multiply float8 matrices that have a scale for the whole tensor, or for each row and column."""
    if call.get("scale_result") is not None and float(call["scale_result"]) != 1:
        raise NotComparable("backends apply this scale differently")
    left = call["self"] * _scale(call["scale_a"], (call["self"].shape[0], 1))
    right = call["mat2"] * _scale(call["scale_b"], (1, call["mat2"].shape[1]))
    if call["bias"] is None:
        return left @ right
    return left @ right + call["bias"]


@reference("_grouped_mm", "_scaled_grouped_mm")
def grouped_product(call: Call) -> Tensor:
    """Multiply group by group. A two-dimensional operand is cut at the offsets, and what lies beyond is unspecified."""
    left, right = _scaled_groups(call)
    if call["offs"] is None:
        return left @ right
    groups = [slice(start, end) for start, end in itertools.pairwise([0, *call["offs"].tolist()])]

    if left.dim() == right.dim():
        output = torch.stack([left[:, group] @ right[group] for group in groups])
        empty_groups = torch.tensor([group.start == group.stop for group in groups])
        return output.masked_fill(empty_groups.view(-1, 1, 1), math.nan)

    output = left.new_full((left.shape[-2], right.shape[-1]), math.nan)
    for index, group in enumerate(groups):
        if left.dim() == 2:
            output[group] = left[group] @ right[index]
        else:
            output[:, group] = left[index] @ right[:, group]
    return output


@reference("linalg_pinv")
def pseudoinverse(call: Call) -> Tensor:
    """Invert, treating as zero the singular values that the original dtype cannot tell from it."""
    assert call.original
    if call.get("rtol") is not None or call.get("atol") is not None:
        return call.run()
    threshold = torch.finfo(call.original["self"].dtype).eps * max(call["self"].shape[-2:])
    return torch.linalg.pinv(call["self"], rtol=threshold, hermitian=call["hermitian"])


@reference("_pdist_backward", "_cdist_backward")
def distance_backward(call: Call) -> Tensor:
    """Compute the distances anew, since the gradient of the maximum norm looks for a difference that equals them."""
    if "pdist" in call.arguments:
        return call.having(pdist=torch.pdist(call["self"], call["p"])).run()
    distances = torch.cdist(call["x1"], call["x2"], call["p"], compute_mode="donot_use_mm_for_euclid_dist")
    return call.having(cdist=distances).run()


def _scaled_groups(call: Call) -> tuple[Tensor, Tensor]:
    left = call["self"]
    right = call["mat2"]
    if call["bias"] is not None:
        raise NotComparable("a grouped product with a bias")
    if "scale_a" not in call.arguments:
        return left, right
    row_scales = call["scale_a"].unsqueeze(-1)
    column_scales = call["scale_b"].unsqueeze(-2)
    if row_scales.shape[:-1] != left.shape[:-1] or column_scales.dim() != right.dim() or left.dim() + right.dim() == 4:
        raise NotComparable("block scales")
    return left * row_scales, right * column_scales


def _scale(scale: Tensor | list[Tensor], shape: tuple[int, int]) -> Tensor:
    scales = scale if isinstance(scale, list) else [scale]
    if len(scales) == 1 and scales[0].numel() == 1:
        return scales[0].reshape(())
    if len(scales) == 1 and scales[0].shape == shape:
        return scales[0]
    raise NotComparable("block scales")


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """Multiply through another operator than the one under test, which matters when the device is the CPU."""
    left = _dense(left)
    right = _dense(right)
    if left.dim() == 2:
        return torch.ops.aten.bmm(left.unsqueeze(0), right.unsqueeze(0)).squeeze(0)
    return torch.ops.aten.baddbmm(left.new_zeros(()), left, right)


def _dense(matrix: Tensor) -> Tensor:
    return matrix if matrix.layout == torch.strided else matrix.to_dense()
