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
from .layouts import LAYOUTS
from .lazy import Tensor, torch
from .outcomes import Wrong

PERIOD = 251
#: Just more rows than the second or third dimension of a kernel launch can have on some GPUs, such as gfx12.
OVER_65535 = 263 * PERIOD
#: Just more than 65,536 blocks of 8 rows.
OVER_524288 = 2099 * PERIOD
#: Over 2^24 rows, which with a workgroup of 256 each are over 2^32 threads; and over 2^22.
MILLIONS = (80_021 * PERIOD, 16_711 * PERIOD)
#: Over 2^26, 2^25 and 2^24 rows.
TENS_OF_MILLIONS = (267_367 * PERIOD, 133_685 * PERIOD, 66_843 * PERIOD)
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
    #: How the tall inputs are stored: a key of `LAYOUTS`.
    layout: str = "contiguous"

    def describe(self) -> str:
        tall = [(period.dtype, (self.rows, *period.shape[1:])) for period in self.periods]
        shared = [(tensor.dtype, tensor.shape) for tensor in self.shared]
        call = describe_call(self.operator, tall + shared)
        return call if self.layout == "contiguous" else f"{call} on {self.layout} input"

    def verify(self, context: CheckContext, tolerance: float) -> float:
        reference = self.reference or self.function
        want = reference(*[widen(tensor) for tensor in (*self.periods, *self.shared)]).double()
        result = self._run(context)
        shape = (self.rows, *want.shape[1:])
        if result.shape != shape:
            raise Wrong(f"wrong values: {self.describe()} has the shape {tuple(result.shape)}, not {shape}")

        repeats = result.unflatten(0, (-1, len(want)))
        slabs = repeats.split(max(1, _SLAB_ELEMENTS // want.numel()))
        try:
            return _compare_extremes(context, self.describe(), slabs, want, tolerance)
        except Wrong:
            for number, slab in enumerate(slabs):
                self._find_wrong_rows(context, slab, number * len(slabs[0]) * len(want), want, tolerance)
            raise

    def _run(self, context: CheckContext) -> Tensor:
        tall = [LAYOUTS[self.layout](_repeat(context.put(period), self.rows)) for period in self.periods]
        return self.function(*tall, *[context.put(tensor) for tensor in self.shared])

    def _find_wrong_rows(self, context: CheckContext, slab: Tensor, row: int, want: Tensor, tolerance: float) -> None:
        """If a slab is wrong, halve it until the first wrong repeat is left, and raise Wrong with its rows."""
        try:
            _compare_extremes(context, f"{self.describe()}, counting from row {row},", [slab], want, tolerance)
        except Wrong:
            half = len(slab) // 2
            if half:
                self._find_wrong_rows(context, slab[:half], row, want, tolerance)
                self._find_wrong_rows(context, slab[half:], row + half * len(want), want, tolerance)
            raise


def _compare_extremes(
    context: CheckContext, what: str, slabs: Sequence[Tensor], want: Tensor, tolerance: float
) -> float:
    """Compare each element's least and greatest value over all repeats."""
    extremes = context.fetch(torch.stack([extreme for slab in slabs for extreme in (slab.amin(0), slab.amax(0))]))
    return max(compare(what, extreme, want, tolerance) for extreme in (extremes.amin(0), extremes.amax(0)))


def _repeat(period: Tensor, rows: int) -> Tensor:
    return period.expand(rows // len(period), *period.shape).contiguous().flatten(0, 1)
