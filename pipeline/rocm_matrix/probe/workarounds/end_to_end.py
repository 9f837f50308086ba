"""Running a call with its gradients, and holding both against the same call in float64 on the CPU.

The comparison of operators judges each call on the inputs that it got. This also covers what lies between them: how a
layer's parts are joined, and what a forward pass leaves for its backward pass.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from ..comparison.call import as_numbers
from ..deviation import Deviation, measure
from ..lazy import Tensor
from ..outcomes import Wrong
from .runtime.calls import STATISTICS, Call, is_inexact, tensors_in

#: A gradient chains the roundings of both passes.
_TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 8e-2}
_CANCELLED = 1e-13
_NUDGES = 2
_NUDGE_FACTOR = 4
_NOT_LEARNED = (*STATISTICS, "attn_mask")


def tolerance_of(dtype: Any) -> float:
    return _TOLERANCES.get(dtype.to_real(), _TOLERANCES[torch.bfloat16])


def with_gradients(call: Call) -> list[Tensor]:
    """Return a call's differentiable results, the statistics that it updates, and the gradients of its inputs."""
    names = [name for name in call.arguments if name not in _NOT_LEARNED]
    call = call.map_tensors(lambda tensor: tensor.detach().requires_grad_(is_inexact(tensor)), names)
    if call.get("train") is False:  # The libraries differentiate a recurrent layer only in training.
        call = call.having(train=True, dropout=0.0)
    leaves = [tensor for tensor in call.tensors() if tensor.requires_grad]
    with torch.enable_grad():
        results = [result for result in tensors_in(call.run()) if result.requires_grad]
    upstream = [_upstream(result) for result in results]
    gradients = torch.autograd.grad(results, leaves, upstream, materialize_grads=True)
    return [each.detach() for each in (*results, *tensors_in([call.get(name) for name in STATISTICS]), *gradients)]


def _upstream(result: Tensor) -> Tensor:
    """Draw a gradient that is the same in every dtype."""
    values = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return (values * 64).round().div(64).to(result.dtype).to(result.device)


def require_right_gradients(call: Call, got: list[Tensor], tolerance: float) -> None:
    """Raise Wrong unless `got` is what `with_gradients` gives in float64 for a call that is on the CPU."""
    wanted = with_gradients(_exact(call))
    if [each.shape for each in got] != [each.shape for each in wanted]:
        raise Wrong("the results or gradients have other shapes than the CPU's")
    peaks = [float(each.abs().nan_to_num(0.0, 0.0).max()) for each in wanted]
    deviations = []
    for ours, theirs, peak in zip(got, wanted, peaks, strict=True):
        # Where all terms cancel, as for a query that sees one key, what is left is as large as their rounding.
        floor = tolerance * max(peaks) if peak <= _CANCELLED * max(peaks) else torch.finfo(call.dtype).tiny
        deviations.append(measure(as_numbers(ours), as_numbers(theirs), ours.dtype, tolerance, floor))
    for seed in range(_NUDGES):
        if not any(map(_is_off, deviations)):
            return
        nudged = with_gradients(_nudged(_exact(call), torch.finfo(call.dtype).eps, seed))
        deviations = [_excused(deviation, other) for deviation, other in zip(deviations, nudged, strict=True)]
    for place, deviation in enumerate(deviations):
        if _is_off(deviation):
            raise Wrong(f"result or gradient {place} is {float(deviation.excess().max()):.2g} times too far off")


def _is_off(deviation: Deviation) -> bool:
    return bool(deviation.excess().max() > 1)


def _excused(deviation: Deviation, nudged: Tensor) -> Deviation:
    """Also allow what rounding the inputs does to the reference. That is much where its terms cancel."""
    moved = (as_numbers(nudged) - deviation.want).abs().nan_to_num(0.0, 0.0)
    return deviation.allowing(_NUDGE_FACTOR * (moved + moved.mean()))


def _nudged(call: Call, size: float, seed: int) -> Call:
    generator = torch.Generator().manual_seed(seed)

    def nudge(tensor: Tensor) -> Tensor:
        return tensor * (1 + size * torch.randn(tensor.shape, dtype=torch.float64, generator=generator))

    return call.map_tensors(lambda tensor: nudge(tensor) if is_inexact(tensor) else tensor)


def _exact(call: Call) -> Call:
    def exact(tensor: Tensor) -> Any:
        if not is_inexact(tensor):
            return tensor
        return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)

    return call.map_tensors(exact)


def relative_error(call: Call, got: Tensor) -> float | None:
    """Measure the first result of a call that is on the CPU against float64, as a ratio of root mean squares."""
    try:
        want = as_numbers(tensors_in(_exact(call).run())[0]).double()
    except RuntimeError:
        return None
    error = float((as_numbers(got) - want).norm() / want.norm())
    return error if math.isfinite(error) else None
