"""Generated calls of ordinary sizes, each compared with float64 on the CPU. `limits` has the extreme ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..accuracy import DTYPES, TOLERANCE, claims_dtype, require_dtype
from ..cases import describe_call
from ..comparison import compare_calls
from ..context import CheckContext, normal
from ..lazy import Tensor, torch
from ..outcomes import Metrics, Wrong
from ..registry import NEURAL, VISION, Use, check, variants
from ..repeats import compare_runs
from ..sweep import operators
from ..sweep.draw import ORDINARY, UNIT, Values, huge
from ..sweep.operators import Call, Operator
from ..sweep.sample import Point, points, points_of_few_sizes
from .attention import usual_attention

_MORE_IN_FULL = 4
_REPEATS = 12
_SUMMED_METRICS = ("cases", "calls_compared", "calls_compared_in_part", "calls_not_compared")


class Family(NamedTuple):
    operators: Sequence[Operator]
    uses: tuple[Use, ...]
    avoid: str = ""
    #: Whether scientists' array code needs it too.
    is_general: bool = False
    #: Whether MIOpen searches for each new size.
    is_searched: bool = False


FAMILIES = {
    "products": Family(operators.PRODUCTS, NEURAL, is_general=True),
    "arithmetic": Family(operators.ARITHMETIC, NEURAL, is_general=True),
    "selection": Family(operators.SELECTION, ("text", "training"), is_general=True),
    "norms": Family(operators.NORMS, NEURAL),
    "attention": Family(operators.ATTENTION, NEURAL),
    "images": Family((operators.GROUP_NORM, *operators.RESAMPLING), VISION),
    "conv1d": Family(operators.CONV1D, ("audio",), is_searched=True),
    "conv2d": Family(operators.CONV2D, (*VISION, "training"), is_searched=True),
    "grouped-conv2d": Family(
        operators.GROUPED_CONV2D, (*VISION, "training"), "grouped and depthwise convolutions", is_searched=True
    ),
    "conv3d": Family(operators.CONV3D, ("video",), is_searched=True),
}


def _operators_of(is_wanted: Callable[[Family], bool]) -> list[Operator]:
    return [operator for family in FAMILIES.values() if is_wanted(family) for operator in family.operators]


def one_family(context: CheckContext, family: Family, dtype: str) -> Metrics:
    """Compare a sample of calls, and then repeat one call of each operator."""
    sample = _sample(family, dtype)
    metrics = _compare(context, sample)
    one_of_each = {point.operator.name: point for point in sample if point.values == UNIT}
    for point in one_of_each.values():
        _require_repeatable(context, point)
    return metrics


def more_of_one_family(context: CheckContext, family: Family) -> Metrics:
    """Compare another, larger sample, in which each operator meets each range in each layout."""
    dtypes = [dtype for dtype in DTYPES if claims_dtype(context, dtype)]
    return _compare(context, [point for dtype in dtypes for point in _sample(family, dtype, _MORE_IN_FULL)])


def _register(name: str, family: Family) -> None:
    for dtype in DTYPES:
        uses = (*family.uses, "science") if family.is_general and dtype == "float32" else family.uses
        check(f"sweep[{name}-{dtype}]", family, dtype, uses=uses, avoid=family.avoid)(one_family)
    check(f"sweep[{name}-more]", family, suite="full", uses=family.uses, avoid=family.avoid)(more_of_one_family)


for _name, _family in FAMILIES.items():
    _register(_name, _family)


@check("sweep[layers-float64]", False, uses=("science",), avoid="neural-network layers in float64")
@check("sweep[float64]", True, uses=("science",))
def in_float64(context: CheckContext, is_general: bool) -> Metrics:
    chosen = _operators_of(lambda family: family.is_general == is_general)
    return _compare(context, points(chosen, "float64", ORDINARY, rounds=1))


@check("sweep[complex]", uses=("science",), avoid="products of complex matrices")
def in_complex_numbers(context: CheckContext) -> Metrics:
    samples = [points(operators.PRODUCTS, dtype, [UNIT], rounds=2) for dtype in ("complex64", "complex128")]
    return _compare(context, [point for sample in samples for point in sample])


@check("sweep[integers]", uses=("text", "training", "science"))
def in_integers(context: CheckContext) -> Metrics:
    chosen = [operator for operator in _operators_of(lambda family: family.is_general) if operator.takes_integers]
    samples = [points(chosen, dtype, [UNIT], rounds=2) for dtype in ("int64", "int32", "uint8")]
    return _compare(context, [point for sample in samples for point in sample])


@variants("sweep[backward-{}]", DTYPES, uses=("training",))
def backward(context: CheckContext, dtype: str) -> Metrics:
    chosen = _operators_of(lambda family: not family.is_searched)
    return _compare(context, points(chosen, dtype, [UNIT], rounds=1), _run_with_gradients)


@variants("sweep[conv-backward-{}]", DTYPES, suite="full", uses=("training",))
def convolutions_backward(context: CheckContext, dtype: str) -> Metrics:
    chosen = _operators_of(lambda family: family.is_searched)
    return _compare(context, points(chosen, dtype, [UNIT], rounds=2), _run_with_gradients)


@variants("limits[values-{}]", DTYPES, uses=NEURAL, avoid="attention and normalisation of values far above 1,000")
def huge_values(context: CheckContext, dtype: str) -> Metrics:
    return _compare(context, points([*operators.NORMS, *operators.ATTENTION], dtype, [huge(dtype)], rounds=2))


def _sample(family: Family, dtype: str, times: int = 1) -> list[Point]:
    if family.is_searched:
        return list(points_of_few_sizes(family.operators, dtype, ORDINARY, rounds=times))
    return list(points(family.operators, dtype, ORDINARY, rounds=2 * times))


def _run(call: Call) -> Tensor:
    return call.function(*call.batched, *call.shared)


def _run_with_gradients(call: Call) -> Tensor:
    for tensor in (*call.batched, *call.shared):
        tensor.requires_grad_(tensor.is_floating_point())
    result = _run(call)
    if result.requires_grad:
        result.backward(normal(*result.shape).to(result.device, result.dtype))
    return result


def _compare(context: CheckContext, sample: Iterable[Point], run: Callable[[Call], Tensor] = _run) -> Metrics:
    """Compare the calls, each dtype and range apart: the comparison passes over a call whose shapes it has seen."""
    groups: dict[tuple[str, Values], list[Point]] = {}
    for point in sample:
        groups.setdefault((point.dtype, point.values), []).append(point)
    results = []
    for (dtype, values), group in groups.items():
        require_dtype(context, dtype)
        calls = [point.on_device(context) for point in group]
        results.append(_compare_group(context, calls, values, run))
    return _combined(results)


def _compare_group(
    context: CheckContext, calls: Sequence[Call], values: Values, run: Callable[[Call], Tensor]
) -> Metrics:
    try:
        with usual_attention():
            return compare_calls(context, lambda: [run(call) for call in calls]) | {"cases": len(calls)}
    except Wrong as wrong:
        raise Wrong(f"{wrong}\nThe inputs were {values.name}.", wrong.metrics) from wrong


def _combined(results: Sequence[Metrics]) -> Metrics:
    nearest = max(results, key=lambda result: result["error"] / (result["limit"] or 1))
    metrics = {"error": nearest["error"], "limit": nearest["limit"]}
    metrics |= {name: sum(result[name] for result in results) for name in _SUMMED_METRICS}
    metrics["operators"] = " ".join(sorted({name for result in results for name in result["operators"].split()}))
    gaps = dict.fromkeys(result["not_compared"] for result in results if "not_compared" in result)
    if gaps:
        metrics["not_compared"] = "; ".join(gaps)
    return metrics


def _require_repeatable(context: CheckContext, point: Point) -> None:
    call = point.on_device(context)
    what = describe_call(point.operator.name, [(tensor.dtype, tensor.shape) for tensor in call.batched])
    with usual_attention(), torch.no_grad():
        compare_runs(context, what, functools.partial(_run, call), _REPEATS, TOLERANCE[point.dtype])
