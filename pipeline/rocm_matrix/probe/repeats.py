"""Doing the same work many times. A race, or a buffer that goes bad, shows in only some of the runs."""

from __future__ import annotations

from collections.abc import Callable

from .accuracy import compare, require_finite
from .context import CheckContext
from .lazy import Tensor, torch
from .outcomes import Metrics


def compare_runs(context: CheckContext, what: str, work: Callable[[], Tensor], runs: int, tolerance: float) -> Metrics:
    """Run `work` again and again with no wait in between, and raise Wrong if a result differs from the first.

    Kernels that add with atomic instructions round differently in each run, so only work that has none of them may
    get a `tolerance` of zero.
    """
    first, *later = [work() for _ in range(runs)]
    want = context.fetch(first)
    require_finite(f"the first run of {what}", want)
    errors = [0.0]
    for number, result in enumerate(later, start=2):
        if not torch.equal(result, first):
            name = f"run {number} of {what}, held against the first,"
            errors.append(compare(name, context.fetch(result), want, tolerance))
    return {"error": max(errors), "limit": tolerance, "runs": runs}
