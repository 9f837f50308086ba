"""Thin tensors with more rows than a kernel launch can count: from over 65,535 to tens of millions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..accuracy import DTYPES, GRADIENT_TOLERANCE, TOLERANCE, require_dtype
from ..cases import Case, run_cases
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..networks import TOLERANCES as RECURRENT_TOLERANCES
from ..networks import outputs_of, recurrent_layer
from ..outcomes import Metrics, MissingHardware
from ..registry import Use, check, variants
from ..sweep import operators
from ..sweep.operators import Operator
from ..sweep.sample import tall_cases, tallest_cases
from ..tall import MILLIONS, OVER_65535, OVER_524288, PERIOD, TENS_OF_MILLIONS, TallCase
from .solvers import TOLERANCES as SOLVER_TOLERANCES

LONG_SEQUENCES = "recurrent layers whose batch size times length is over 65,535"


def run_tall(context: CheckContext, dtype: str, cases: Iterable[TallCase]) -> Metrics:
    require_dtype(context, dtype)
    return run_cases(context, cases, TOLERANCE[dtype])


class Rows(NamedTuple):
    """A family of operators whose calls with very many rows are generated."""

    operators: Sequence[Operator]
    uses: tuple[Use, ...]
    #: What its operators do, for the advice on what to avoid.
    work: str
    dtypes: Sequence[str] = (*DTYPES, "float64")


_FAMILIES = {
    "products": Rows(operators.PRODUCTS, ("image", "video", "training"), "matrix products"),
    "norms": Rows(
        (*operators.NORMS, operators.GROUP_NORM), ("image", "video", "training"), "normalisation and softmax"
    ),
    "rows": Rows(
        (*operators.ARITHMETIC, *operators.SELECTION, *operators.RESAMPLING),
        ("text", "image"),
        "sums, sorting, indexing and resampling",
        (*DTYPES, "float64", "int64"),
    ),
}


def many_rows(context: CheckContext, family: Rows, dtype: str) -> Metrics:
    """Cross both launch limits with every operator, and give it millions of rows if the GPU is quick enough."""
    chosen = _taking(family, dtype)
    tallest = tallest_cases(context, chosen, dtype, MILLIONS, any_duration=False)
    return run_tall(context, dtype, itertools.chain(tall_cases(context, chosen, dtype), tallest))


def tens_of_millions_of_rows(context: CheckContext, family: Rows, dtype: str) -> Metrics:
    cases = list(tallest_cases(context, _taking(family, dtype), dtype, TENS_OF_MILLIONS, any_duration=True))
    if not cases:
        raise MissingHardware("not run: this GPU has too little memory for tens of millions of rows")
    return run_tall(context, dtype, cases)


def _taking(family: Rows, dtype: str) -> list[Operator]:
    return [operator for operator in family.operators if dtype != "int64" or operator.takes_integers]


def _register(name: str, family: Rows) -> None:
    uses_by_dtype = {"float32": (*family.uses, "science"), "float64": ("science",), "int64": ("text", "science")}
    for dtype in family.dtypes:
        uses = uses_by_dtype.get(dtype, family.uses)
        avoid = f"{dtype} {family.work} of over 65,535 rows"
        check(f"limits[{name}-{dtype}]", family, dtype, uses=uses, avoid=avoid)(many_rows)
        in_full: dict[str, Any] = {
            "suite": "full",
            "uses": uses,
            "avoid": f"{dtype} {family.work} of tens of millions of rows",
        }
        check(f"limits[{name}-{dtype}-tallest]", family, dtype, **in_full)(tens_of_millions_of_rows)


for _name, _family in _FAMILIES.items():
    _register(_name, _family)


@variants("limits[batchnorm-{}]", DTYPES, uses=("training",), avoid="batch normalisation of over 65,535 images")
def batchnorm(context: CheckContext, dtype: str) -> Metrics:
    def normalise(batch: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.batch_norm(batch, None, None, scale, shift, training=True)

    images, scale_and_shift = normal(PERIOD, 2, 2, 4, dtype=dtype), normal(2, 2, dtype=dtype)
    return run_tall(context, dtype, [TallCase("batch_norm", normalise, OVER_524288, [images], list(scale_and_shift))])


@variants("limits[rnn-{}]", RECURRENT_TOLERANCES, uses=("audio",), avoid=LONG_SEQUENCES)
def recurrent(context: CheckContext, dtype: str) -> Metrics:
    """MIOpen adds the bias in one launch over batch × length rows. It serves float32 and float16."""
    return run_cases(context, _recurrent_cases(context, dtype), RECURRENT_TOLERANCES[dtype])


def _recurrent_cases(context: CheckContext, dtype: str) -> Iterator[TallCase]:
    for kind in ("LSTM", "GRU"):
        long = recurrent_layer(context, kind, dtype, input_size=4, hidden_size=8, bidirectional=True)
        yield sequences_case(kind, long, 110, normal(5, 600, 4, dtype=dtype))
        wide = recurrent_layer(context, kind, dtype, input_size=2, hidden_size=2)
        yield sequences_case(kind, wide, OVER_65535, normal(PERIOD, 8, 2, dtype=dtype))


def sequences_case(kind: str, layers: Sequence[object], batch: int, period: Tensor) -> TallCase:
    layer, twin = layers
    return TallCase(kind, outputs_of(layer), batch, [period], reference=outputs_of(twin))


@variants(
    "limits[linalg-{}]",
    ("float32", "float64"),
    uses=("science",),
    avoid="linear algebra on batches of over 65,535 matrices",
)
def linear_algebra(context: CheckContext, dtype: str) -> Metrics:
    """Batches of 3×3 matrices, whose inverses and determinants have closed forms."""
    return run_cases(context, _linear_algebra_cases(dtype), SOLVER_TOLERANCES[dtype])


def _linear_algebra_cases(dtype: str) -> Iterator[TallCase]:
    linalg = torch.linalg
    noise = normal(PERIOD, 3, 3, dtype=dtype).clamp(-1, 1)
    dominant = noise + 4 * torch.eye(3)
    matrices = dominant.flip(1)  # So that the rows must be pivoted.
    lower = dominant.tril()
    sides = normal(PERIOD, 3, 1, dtype=dtype)

    def solution(matrix: Tensor, side: Tensor) -> Tensor:
        return _inverse(matrix) @ side

    def lu_solve(matrix: Tensor, side: Tensor) -> Tensor:
        return linalg.lu_solve(*linalg.lu_factor(matrix), side)

    solve_lower = functools.partial(linalg.solve_triangular, upper=False)
    symmetric = (lower.double() @ lower.double().mT).to(lower.dtype)
    yield TallCase("linalg.solve", linalg.solve, OVER_524288, [matrices, sides], reference=solution)
    yield TallCase("linalg.inv", linalg.inv, OVER_524288, [matrices], reference=_inverse)
    yield TallCase("linalg.det", linalg.det, OVER_524288, [matrices], reference=_determinant)
    yield TallCase("linalg.lu_solve", lu_solve, OVER_65535, [matrices, sides], reference=solution)
    yield TallCase("linalg.solve_triangular", solve_lower, OVER_65535, [lower, sides], reference=solution)
    yield TallCase("linalg.cholesky", linalg.cholesky, OVER_65535, [symmetric], reference=lambda _: lower)


def _determinant(matrices: Tensor) -> Tensor:
    first, second, third = matrices.unbind(1)
    return (first * torch.linalg.cross(second, third)).sum(-1)


def _inverse(matrices: Tensor) -> Tensor:
    cofactors = torch.linalg.cross(matrices.roll(-1, 1), matrices.roll(-2, 1))
    return cofactors.mT / _determinant(matrices)[:, None, None]


@check("limits[fft]", uses=("audio", "science"), avoid="Fourier transforms of over 65,535 signals at once")
def fourier_transforms(context: CheckContext) -> Metrics:
    def spectrum(signals: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfft(signals))

    return run_tall(context, "float32", [TallCase("fft.rfft", spectrum, OVER_65535, [normal(PERIOD, 8)])])


@check("limits[backward]", uses=("training",), avoid="training on over 65,535 rows at once")
def backward(context: CheckContext) -> Metrics:
    """A weight's gradient sums over all rows, so these inputs do not repeat."""
    rows, upstream = normal(OVER_524288, 4), normal(OVER_524288, 4)
    image, image_upstream = normal(1, 2, OVER_65535 + 2, 3), normal(1, 4, OVER_65535, 1)
    cases = [
        gradients_case("linear", F.linear, upstream, rows, normal(4, 4), normal(4)),
        gradients_case(
            "layer_norm", lambda x, *affine: F.layer_norm(x, (4,), *affine, 0.1), upstream, rows, *normal(2, 4)
        ),
        gradients_case("embedding", F.embedding, upstream, torch.randint(50, (OVER_524288,)), normal(50, 4)),
        gradients_case("conv2d", F.conv2d, image_upstream, image, normal(4, 2, 3, 3), normal(4)),
    ]
    return run_cases(context, cases, GRADIENT_TOLERANCE["float32"])


def gradients_case(operator: str, function: Callable[..., Tensor], upstream: Tensor, *inputs: Tensor) -> Case:
    """Make a case of all of a function's gradients. Those that sum over the rows are scaled to the others' size."""

    def gradients(upstream: Tensor, *inputs: Tensor) -> Tensor:
        variables = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]
        parts = torch.autograd.grad(function(*inputs), variables, upstream)
        return torch.cat([_scaled(part, max(upstream.shape)).flatten() for part in parts])

    return Case(f"the gradients of {operator}", gradients, [upstream, *inputs])


def _scaled(gradient: Tensor, rows: int) -> Tensor:
    return gradient if max(gradient.shape) >= rows else gradient / rows**0.5
