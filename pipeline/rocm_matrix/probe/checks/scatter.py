"""Many additions to few places, which GPUs make with atomic instructions. Small whole numbers keep the sums exact."""

from __future__ import annotations

from collections.abc import Callable

from ..accuracy import require_dtype
from ..cases import Case, run_cases
from ..context import CheckContext, dtype_named
from ..lazy import Tensor, torch
from ..outcomes import Metrics
from ..registry import check
from .compilers import blaming_missing_headers, compile_here

_PLACES = 7
_ADDITIONS = 1000
_USES = ("text", "training", "science")


def _index_put(values: Tensor, places: Tensor) -> Tensor:
    return values.new_zeros(_PLACES).index_put_((places,), values, accumulate=True)


def _index_add(values: Tensor, places: Tensor) -> Tensor:
    return values.new_zeros(_PLACES).index_add_(0, places, values)


def _scatter_add(values: Tensor, places: Tensor) -> Tensor:
    return values.new_zeros(_PLACES).scatter_add_(0, places, values)


def _scatter_max(values: Tensor, places: Tensor) -> Tensor:
    return values.new_zeros(_PLACES).scatter_reduce_(0, places, values, "amax")


def _sums(values: Tensor, places: Tensor) -> Tensor:
    return torch.stack([values[places == place].sum() for place in range(_PLACES)])


_ACCUMULATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "index_put_": _index_put,
    "index_add_": _index_add,
    "scatter_add_": _scatter_add,
}


@check("scatter[eager]", uses=_USES)
def eager(context: CheckContext) -> Metrics:
    cases = []
    for dtype in ("float32", "float64", "int64", "float16", "bfloat16"):
        # Atomic additions round each sum, and bfloat16 holds every whole number only up to 256.
        count = 128 if dtype == "bfloat16" else _ADDITIONS
        inputs = [torch.randint(1, 3, (count,)).to(dtype_named(dtype)), torch.randint(_PLACES - 1, (count,))]
        cases += [Case(name, function, inputs, _sums) for name, function in _ACCUMULATIONS.items()]
    cases.append(Case("scatter_reduce_", _scatter_max, [torch.rand(_ADDITIONS), torch.randint(_PLACES, (_ADDITIONS,))]))
    return run_cases(context, cases, tolerance=0.0)


@check("scatter[compiled]", suite="full", uses=_USES, advisory=True, avoid="indexed sums under torch.compile")
def compiled(context: CheckContext) -> Metrics:
    """Add 1,000 ones to one place under torch.compile. In bfloat16, only where eager torch reaches 1,000."""
    places = torch.zeros(_ADDITIONS, dtype=torch.int64)
    function = compile_here(context, _index_put)
    ones = torch.ones(_ADDITIONS)
    cases = [Case("compiled index_put_", function, [ones, places], _sums)]

    require_dtype(context, "bfloat16")
    eager_sums = context.fetch(_index_put(context.put(ones.bfloat16()), context.put(places)))
    # On NVIDIA GPUs the compiler rounds after each bfloat16 addition by design.
    rounds_by_design = context.on_gpu and not torch.version.hip
    if eager_sums[0] == _ADDITIONS and not rounds_by_design:
        cases.append(Case("compiled index_put_", function, [ones.bfloat16(), places], _sums))
    with blaming_missing_headers():
        return run_cases(context, cases, tolerance=0.0)
