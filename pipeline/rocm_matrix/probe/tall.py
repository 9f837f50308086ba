"""Verifying every element of a result that has very many rows, at the cost of a few rows on the CPU.

The input repeats a short period of distinct rows, so the right result repeats too. A period is odd, so an index
that wraps around at a power of two lands on another row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .accuracy import compare
from .cases import describe_call, widen
from .context import CheckContext
from .lazy import Tensor
from .outcomes import Wrong

PERIOD = 251
#: Just more rows than one dimension of a kernel launch can have on a Radeon GPU.
OVER_65535 = 263 * PERIOD
#: Just more than 65,536 blocks of 8 rows.
OVER_524288 = 2099 * PERIOD
# The result is read in slabs, so that reading it needs no 64-bit indices itself.
_SLAB_ELEMENTS = 2**24


@dataclass(frozen=True)
class TallCase:
    """One call whose result has a row for each row of its input."""

    operator: str
    #: Takes the repeated `periods`, and then `shared`.
    function: Callable[..., Tensor]
    #: A multiple of the period's length.
    rows: int
    #: One period of each input that has `rows` rows.
    periods: Sequence[Tensor]
    shared: Sequence[Tensor] = ()
    #: Gives one period of the right result from the widened inputs. Without one, `function` does.
    reference: Callable[..., Tensor] | None = None

    def describe(self) -> str:
        tall = [(period.dtype, (self.rows, *period.shape[1:])) for period in self.periods]
        shared = [(tensor.dtype, tensor.shape) for tensor in self.shared]
        return describe_call(self.operator, tall + shared)

    def verify(self, context: CheckContext, tolerance: float) -> float:
        reference = self.reference or self.function
        want = reference(*[widen(tensor) for tensor in (*self.periods, *self.shared)]).double()
        result = self._run(context)
        shape = (self.rows, *want.shape[1:])
        if result.shape != shape:
            raise Wrong(f"wrong values: {self.describe()} has the shape {tuple(result.shape)}, not {shape}")

        period = len(want)
        repeats = result.unflatten(0, (-1, period))
        repeats_per_slab = max(1, _SLAB_ELEMENTS // want.numel())
        errors = []
        for start in range(0, len(repeats), repeats_per_slab):
            slab = repeats[start : start + repeats_per_slab]
            errors.append(self._compare_slab(context, slab, start * period, want, tolerance))
        return max(errors)

    def _run(self, context: CheckContext) -> Tensor:
        tall = [_repeat(context.put(period), self.rows) for period in self.periods]
        return self.function(*tall, *[context.put(tensor) for tensor in self.shared])

    def _compare_slab(self, context: CheckContext, slab: Tensor, row: int, want: Tensor, tolerance: float) -> float:
        """Compare each element's least and greatest value over the repeats.

        If one is wrong, halve the slab until the first wrong repeat is left, so that the message names its rows.
        """
        what = f"{self.describe()}, counting from row {row},"
        extremes = [context.fetch(slab.amin(0)), context.fetch(slab.amax(0))]
        try:
            return max(compare(what, extreme, want, tolerance) for extreme in extremes)
        except Wrong:
            half = len(slab) // 2
            if half:
                self._compare_slab(context, slab[:half], row, want, tolerance)
                self._compare_slab(context, slab[half:], row + half * len(want), want, tolerance)
            raise


def _repeat(period: Tensor, rows: int) -> Tensor:
    return period.expand(rows // len(period), *period.shape).contiguous().flatten(0, 1)
