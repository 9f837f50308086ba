"""Random numbers have the right distribution, do not repeat, and follow their seed.

The operator comparison cannot judge random outputs, and yet noise, dropout and sampling all rest on them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..accuracy import DTYPES, require_dtype
from ..cases import describe_call, run_cases
from ..context import CheckContext, dtype_named
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics, Wrong
from ..registry import per_dtype

_DRAWS = 2**17
#: Chance moves a share by this much less than once in 10^10 (Dvoretzky, Kiefer and Wolfowitz), even after
#: rounding to bfloat16 has moved it by 0.004.
_TOLERANCE = 0.015
#: Seven standard deviations of the correlation of independent draws.
_MOST_CORRELATION = 7 / math.sqrt(_DRAWS / 2)


@dataclass(frozen=True)
class Distribution:
    operator: str
    draw: Callable[[], Tensor]
    #: For some bounds, the share of the draws that is no greater.
    shares: dict[float, float]
    dtype: str

    def describe(self) -> str:
        return describe_call(self.operator, [(self.dtype, [_DRAWS])])

    def verify(self, context: CheckContext, tolerance: float) -> float:
        seed = int(torch.randint(2**31, ()))
        torch.manual_seed(seed)
        first, second = context.fetch(self.draw()), context.fetch(self.draw())
        torch.manual_seed(seed)
        again = context.fetch(self.draw())

        self._require(bool(first.isfinite().all()), "drew NaN or infinite numbers")
        error = max(abs(float((first <= bound).double().mean()) - share) for bound, share in self.shares.items())
        self._require(error <= tolerance, f"is off its distribution by {error:.2g}, where {tolerance:g} is allowed")
        self._require(torch.equal(first, again), "drew other numbers from the same seed")
        self._require(_independent(first, second), "repeats itself from one call to the next")
        self._require(_independent(first[1:], first[:-1]), "draws neighbours that depend on each other")
        self._require(_independent(*first.chunk(2)), "repeats itself within one call")
        return error

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise Wrong(f"wrong values: {self.describe()} {otherwise}")


def _independent(first: Tensor, second: Tensor) -> bool:
    correlation = torch.corrcoef(torch.stack([first, second]))[0, 1]
    return bool(correlation.abs() <= _MOST_CORRELATION)


@per_dtype("random[{}]", DTYPES)
def random_numbers(context: CheckContext, dtype: str) -> Metrics:
    require_dtype(context, dtype)
    distributions = list(_of_any_dtype(context, dtype))
    if dtype == "float32":
        distributions += _discrete(context)
    operators = sorted({distribution.operator for distribution in distributions})
    return run_cases(context, distributions, _TOLERANCE) | {"operators": " ".join(operators)}


def _of_any_dtype(context: CheckContext, dtype: str) -> Iterator[Distribution]:
    ones = context.put(torch.ones(_DRAWS, dtype=dtype_named(dtype)))
    uniform = {-0.001: 0.0, 0.125: 0.125, 0.5: 0.5, 0.875: 0.875, 1.0: 1.0}
    gaussian = {bound: (1 + math.erf(bound / math.sqrt(2))) / 2 for bound in (-2.0, -1.0, 0.0, 0.5, 1.0, 2.0)}
    exponential = {bound: 1 - math.exp(-bound) for bound in (0.0, 0.25, 1.0, 3.0)}
    one_in_four = {-0.001: 0.0, 0.0: 0.75, 0.99: 0.75, 1.0: 1.0}
    dropped_or_doubled = {-0.001: 0.0, 0.0: 0.5, 1.99: 0.5, 2.0: 1.0}
    yield Distribution("rand", lambda: torch.rand(_DRAWS, dtype=ones.dtype, device=ones.device), uniform, dtype)
    yield Distribution("randn", lambda: torch.randn(_DRAWS, dtype=ones.dtype, device=ones.device), gaussian, dtype)
    yield Distribution("randn_like", lambda: torch.randn_like(ones), gaussian, dtype)
    yield Distribution("normal_", lambda: ones.clone().normal_(), gaussian, dtype)
    yield Distribution("exponential_", lambda: ones.clone().exponential_(), exponential, dtype)
    yield Distribution("uniform_", lambda: ones.clone().uniform_(), uniform, dtype)
    yield Distribution("bernoulli", lambda: torch.bernoulli(ones / 4), one_in_four, dtype)
    yield Distribution("bernoulli_", lambda: ones.clone().bernoulli_(0.25), one_in_four, dtype)
    yield Distribution("dropout", lambda: F.dropout(ones, 0.5), dropped_or_doubled, dtype)


def _discrete(context: CheckContext) -> Iterator[Distribution]:
    device = context.device
    weights = context.put(torch.tensor([0.1, 0.0, 0.6, 0.3]))
    by_weight = {0.0: 0.1, 1.0: 0.1, 2.0: 0.7, 3.0: 1.0}
    digits = {float(digit): (digit + 1) / 10 for digit in range(-1, 10)}
    ranks = {_DRAWS * share: share for share in (0.25, 0.5, 1.0)}
    yield Distribution("randint", lambda: torch.randint(10, (_DRAWS,), device=device), digits, "int64")
    yield Distribution("randperm", lambda: _permutation(device), ranks, "int64")
    yield Distribution("multinomial", lambda: torch.multinomial(weights, _DRAWS, True), by_weight, "float32")
    rows = weights.expand(_DRAWS, -1)
    yield Distribution("multinomial", lambda: torch.multinomial(rows, 1)[:, 0], by_weight, "float32")


def _permutation(device: str) -> Tensor:
    order = torch.randperm(_DRAWS, device=device)
    if not torch.equal(order.cpu().sort().values, torch.arange(_DRAWS)):
        raise Wrong(f"wrong values: randperm(int64[{_DRAWS}]) does not hold each number once")
    return order
