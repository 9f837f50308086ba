"""Forms of a result that are the same for all right answers, where ties, signs or chance allow several.

Each function takes the arguments by name and the returned tensors, all on the CPU, and gives the tensors to compare.
A repro file includes the function's source, so each uses nothing but torch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..lazy import Tensor
from .call import Call

Arguments = Mapping[str, Any]
Canonical = Callable[[Arguments, list[Tensor]], list[Tensor]]


def selected_values(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Replace indices by the values that they point to, which ties do not change."""
    source = torch.atleast_1d(arguments["self"])
    dim = arguments["dim"]
    if dim is None:
        source = source.flatten()
        dim = 0
    shape = list(source.shape)
    shape[dim] = -1
    indices = results[-1].reshape(shape)
    in_range = indices.clamp(0, source.shape[dim] - 1)
    return [*results[:-1], source.gather(dim, in_range), indices == in_range]


def counted_mode(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Replace a most frequent value by how often it occurs, and see that its index points to it."""
    source = torch.atleast_1d(arguments["self"])
    dim = arguments["dim"]
    shape = list(source.shape)
    shape[dim] = 1
    values, indices = (result.reshape(shape) for result in results)
    pointed_to = source.gather(dim, indices.clamp(0, source.shape[dim] - 1))
    has_nan = source.isnan().any(dim, keepdim=True)
    return [(source == values).sum(dim, keepdim=True).masked_fill(has_nan, 0), (pointed_to == values) | has_nan]


def ordered_values(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Replace the indices of a sort by the values that they point to, and see that none comes twice."""
    source, values, indices = torch.atleast_1d(arguments["self"], *results)
    dim = arguments["dim"]
    pointed_to = source.gather(dim, indices.clamp(0, source.shape[dim] - 1))
    if not arguments.get("sorted", True):
        values = values.sort(dim).values
        pointed_to = pointed_to.sort(dim).values
    distinct = indices.sort(dim).values.diff(dim=dim) != 0
    return [values, pointed_to, distinct]


def pooled_values(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Replace the indices of a max pooling by the values that they point to."""
    values, indices = results
    window = arguments["window_dimensions"]
    source = arguments["self"].flatten(-window)
    in_range = indices.flatten(-window).clamp(0, source.shape[-1] - 1)
    return [values, source.gather(-1, in_range).view(values.shape)]


def undone_dropout(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Put the dropped elements back, and see that their number is within seven standard deviations."""
    output, mask = results
    rate = 0.0 if arguments["train"] is False else arguments["p"]
    scale = 1 / (1 - rate) if rate < 1 else 0.0
    restored = torch.where(mask, output, output + arguments["input"] * scale)
    dropped = mask.numel() - int(mask.sum())
    margin = 7 * (mask.numel() * rate * (1 - rate)) ** 0.5 + 3
    return [restored, torch.tensor(abs(dropped - mask.numel() * rate) <= margin)]


def rebuilt_from_eigh(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Multiply the factors together, since each eigenvector's sign is free."""
    values, vectors = results
    if not arguments["compute_v"]:
        return [values]
    return [values, (vectors * values.unsqueeze(-2)) @ vectors.mH, vectors.mH @ vectors]


def rebuilt_from_eig(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Sort the eigenvalues, and see that the vectors satisfy their equation."""
    values = results[0]
    forms = [torch.cat([values.real.sort().values, values.imag.sort().values], dim=-1)]
    if len(results) > 1:
        matrix = arguments["self"].to(values.dtype)
        residual = matrix @ results[1] - results[1] * values.unsqueeze(-2)
        forms.append(matrix + residual)
    return forms


def rebuilt_from_svd(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Multiply the factors together, since each singular vector's sign is free."""
    left, values, right = results
    if not arguments["compute_uv"]:
        return [values]
    rank = values.shape[-1]
    product = (left[..., :rank] * values.unsqueeze(-2)) @ right[..., :rank, :]
    return [values, product, left.mH @ left, right @ right.mH]


def rebuilt_from_qr(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Multiply the factors together, since each column's sign is free."""
    orthogonal, upper = results
    if arguments["mode"] == "r":
        return [upper.mH @ upper]
    return [orthogonal @ upper.triu(), orthogonal.mH @ orthogonal]


def rebuilt_from_reflectors(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Apply the Householder reflectors of `geqrf` to its triangle."""
    packed, scales = results
    return [torch.ormqr(packed, scales, packed.triu())]


def rebuilt_from_lu(arguments: Arguments, results: list[Tensor]) -> list[Tensor]:
    """Multiply the factors together, since pivots of nearly equal size may be taken in either order."""
    if results[1].dtype in (torch.int32, torch.int64):
        pivots = results[1].clamp(1, max(results[0].shape[-2], 1)).int()
        results = list(torch.lu_unpack(results[0], pivots))
    permutation, lower, upper = results
    return [permutation.to(lower.dtype) @ lower @ upper]


_FORMS: dict[str, Canonical] = {
    **dict.fromkeys(("argmax", "argmin", "kthvalue", "cummax", "cummin"), selected_values),
    **dict.fromkeys(("max", "min", "median", "nanmedian"), selected_values),
    **dict.fromkeys(("sort", "topk"), ordered_values),
    **dict.fromkeys(("max_pool2d_with_indices", "adaptive_max_pool2d", "fractional_max_pool2d"), pooled_values),
    **dict.fromkeys(("max_pool3d_with_indices", "adaptive_max_pool3d", "fractional_max_pool3d"), pooled_values),
    **dict.fromkeys(("linalg_eig", "linalg_eigvals", "_linalg_eigvals"), rebuilt_from_eig),
    **dict.fromkeys(("linalg_lu", "linalg_lu_factor_ex"), rebuilt_from_lu),
    "mode": counted_mode,
    "native_dropout": undone_dropout,
    "_linalg_eigh": rebuilt_from_eigh,
    "_linalg_svd": rebuilt_from_svd,
    "linalg_qr": rebuilt_from_qr,
    "geqrf": rebuilt_from_reflectors,
}

_POINTED_TO = "what its indices point to"
_PARTS: dict[Canonical, tuple[str, ...]] = {
    selected_values: ("output 0", _POINTED_TO, "the test that its indices are in range"),
    counted_mode: ("the count of its values", "the test that its indices point to them"),
    ordered_values: ("output 0", _POINTED_TO, "the test that no index comes twice"),
    pooled_values: ("output 0", _POINTED_TO),
    undone_dropout: ("output 0 with the dropped elements put back", "the test of how many elements it drops"),
}


def canonical_form(call: Call) -> Canonical | None:
    """Return the function for a call's results, or None if they have only one right value."""
    form = _FORMS.get(call.operator.family)
    if form is selected_values and "dim" not in call.arguments:
        return None
    if form is ordered_values and call.get("stable"):
        return None
    return form


def only_selects(call: Call) -> bool:
    """Tell whether a call only picks elements by their order, so that nothing is rounded."""
    return canonical_form(call) in (selected_values, ordered_values, counted_mode)


def describe_form(call: Call, index: int) -> str:
    """Name one of the tensors that a call's canonical form gives."""
    form = canonical_form(call)
    assert form
    if form is selected_values and call.operator.family.startswith("arg"):
        index += 1
    return _PARTS[form][index] if form in _PARTS else f"part {index} of what its factors give together"


def canonical_arguments(call: Call) -> Arguments:
    """Return the arguments for a canonical form, with what it must know from the operator's name."""
    if canonical_form(call) is pooled_values:
        return {**call.arguments, "window_dimensions": 3 if "3d" in call.operator.family else 2}
    return call.arguments
