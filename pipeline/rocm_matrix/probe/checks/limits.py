"""Thin tensors with more rows than a kernel launch can count: over 65,535, and over 524,288."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..accuracy import DTYPES, GRADIENT_TOLERANCE, TOLERANCE, require_dtype
from ..cases import Case, run_cases
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..networks import TOLERANCES as RECURRENT_TOLERANCES
from ..networks import outputs_of, recurrent_layer
from ..outcomes import Metrics
from ..registry import check, variants
from ..tall import OVER_65535, OVER_524288, PERIOD, TallCase
from .solvers import TOLERANCES as SOLVER_TOLERANCES

LONG_SEQUENCES = "recurrent layers whose batch size times length is over 65,535"
_ROWS = (OVER_65535, OVER_524288)


def _run(context: CheckContext, dtype: str, cases: Iterable[TallCase]) -> Metrics:
    require_dtype(context, dtype)
    return run_cases(context, cases, TOLERANCE[dtype])


@variants(
    "limits[products-{}]",
    DTYPES,
    uses=("image", "video", "training", "science"),
    avoid="matrix products of over 65,535 rows",
)
def products(context: CheckContext, dtype: str) -> Metrics:
    return _run(context, dtype, _product_cases(dtype))


def _product_cases(dtype: str) -> Iterator[TallCase]:
    values = functools.partial(normal, dtype=dtype)
    left, right, bias = values(PERIOD, 8), values(8, 4), values(4)
    for rows in _ROWS:
        yield TallCase("mm", torch.mm, rows, [left], [right])
        yield TallCase("addmm", lambda x, y, b: torch.addmm(b, x, y), rows, [left], [right, bias])
        yield TallCase("linear", F.linear, rows, [left], [values(4, 8), bias])
        yield TallCase("mv", torch.mv, rows, [left], [values(8)])
        yield TallCase("mm with a wide result", lambda x, y: torch.mm(y.T, x.T).T, rows, [left], [right])
        yield TallCase("bmm of one tall matrix", lambda x, y: torch.bmm(x[None], y[None])[0], rows, [left], [right])
        yield TallCase("bmm", torch.bmm, rows, [values(PERIOD, 2, 3), values(PERIOD, 3, 2)])


@variants("limits[conv1d-{}]", DTYPES, uses=("audio",), avoid="1-D convolutions of over 65,535 samples")
def conv1d(context: CheckContext, dtype: str) -> Metrics:
    """Many short signals, and one long one: half a minute of sound has over 524,288 samples."""
    values = functools.partial(normal, dtype=dtype)

    def along_the_rows(samples: Tensor, kernels: Tensor) -> Tensor:
        return F.conv1d(F.pad(samples.T[None], (1, 1), mode="circular"), kernels)[0].T

    cases = [
        TallCase("conv1d", F.conv1d, _batch(context, dtype), [values(PERIOD, 2, 4)], [values(4, 2, 3), values(4)]),
        TallCase("conv1d along the rows of", along_the_rows, OVER_524288, [values(PERIOD, 2)], [values(4, 2, 3)]),
    ]
    return _run(context, dtype, cases)


@variants("limits[conv2d-{}]", DTYPES, uses=("image", "video"), avoid="2-D convolutions of over 65,535 images or rows")
def conv2d(context: CheckContext, dtype: str) -> Metrics:
    values = functools.partial(normal, dtype=dtype)
    images = values(PERIOD, 2, 4, 3)
    depthwise = functools.partial(F.conv2d, groups=2)
    cases = [
        TallCase("conv2d", F.conv2d, _batch(context, dtype), [images], [values(4, 2, 3, 3), values(4)]),
        TallCase("depthwise conv2d", depthwise, OVER_65535, [images], [values(2, 1, 3, 3)]),
    ]
    return _run(context, dtype, cases)


@variants("limits[conv3d-{}]", DTYPES, uses=("video",), avoid="3-D convolutions of very many patches")
def conv3d(context: CheckContext, dtype: str) -> Metrics:
    return _run(context, dtype, _conv3d_cases(context, dtype))


def _conv3d_cases(context: CheckContext, dtype: str) -> Iterator[TallCase]:
    # MIOpen's naive kernel starts 256 threads per image and filter, which with 256 filters is over 2^32.
    yield patch_embedding(dtype, OVER_65535, PERIOD, patch=2, filters=context.sized(256, 4))
    if context.on_gpu or dtype == "float32":
        yield patch_embedding(dtype, OVER_524288, PERIOD, patch=1, filters=4)
        yield patch_embedding(dtype, 1288, 7, patch=16, filters=1152)  # One picture for Qwen-VL.


def patch_embedding(dtype: str, patches: int, period: int, *, patch: int, filters: int) -> TallCase:
    """Make a Conv3d whose stride is its kernel's size, over patches of two frames."""
    kernel = (2, patch, patch)
    kernels = normal(filters, 3, *kernel, dtype=dtype, scale=1 / patch)

    def as_product(pixels: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        return F.linear(pixels.flatten(1), weights.flatten(1), bias)[:, :, None, None, None]

    embed = functools.partial(F.conv3d, stride=kernel)
    pixels = normal(period, 3, *kernel, dtype=dtype)
    return TallCase("conv3d", embed, patches, [pixels], [kernels, normal(filters, dtype=dtype)], as_product)


def _batch(context: CheckContext, dtype: str) -> int:
    """A CPU convolves 16-bit images one at a time, so it gets the smaller batch."""
    return OVER_524288 if context.on_gpu or dtype == "float32" else OVER_65535


@variants(
    "limits[norms-{}]",
    DTYPES,
    uses=("image", "video", "training"),
    avoid="normalisation and softmax of over 65,535 rows",
)
def norms(context: CheckContext, dtype: str) -> Metrics:
    return _run(context, dtype, _norm_cases(dtype))


def _norm_cases(dtype: str) -> Iterator[TallCase]:
    values = functools.partial(normal, dtype=dtype)
    rows, images = values(PERIOD, 8), values(PERIOD, 2, 2, 4)
    per_column, per_channel = [values(8), values(8)], [values(2), values(2)]

    yield TallCase("layer_norm", lambda x, *affine: F.layer_norm(x, (8,), *affine), OVER_524288, [rows], per_column)
    yield TallCase("rms_norm", lambda x, scale: F.rms_norm(x, (8,), scale, 1e-6), OVER_524288, [rows], [values(8)])
    yield TallCase("group_norm", lambda x, *affine: F.group_norm(x, 1, *affine), OVER_524288, [images], per_channel)
    yield TallCase("softmax", lambda x: F.softmax(x, -1), OVER_524288, [rows])
    yield TallCase("log_softmax", lambda x: F.log_softmax(x, -1), OVER_524288, [rows])


@variants("limits[batchnorm-{}]", DTYPES, uses=("training",), avoid="batch normalisation of over 65,535 images")
def batchnorm(context: CheckContext, dtype: str) -> Metrics:
    def normalise(batch: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.batch_norm(batch, None, None, scale, shift, training=True)

    images, scale_and_shift = normal(PERIOD, 2, 2, 4, dtype=dtype), normal(2, 2, dtype=dtype)
    return _run(context, dtype, [TallCase("batch_norm", normalise, OVER_524288, [images], list(scale_and_shift))])


@variants(
    "limits[rows-{}]",
    DTYPES,
    uses=("text", "image", "science"),
    avoid="sums, sorting, indexing and resampling of over 65,535 rows",
)
def row_operations(context: CheckContext, dtype: str) -> Metrics:
    """Reductions, scans, sorting, indexing and pooling."""
    return _run(context, dtype, _row_cases(dtype))


def _row_cases(dtype: str) -> Iterator[TallCase]:
    rows, images = normal(PERIOD, 4, dtype=dtype), normal(PERIOD, 1, 2, 2, dtype=dtype)
    yield TallCase("sum", lambda x: x.sum(1), OVER_524288, [rows])
    yield TallCase("cumsum", lambda x: x.cumsum(1), OVER_524288, [rows])
    yield TallCase("topk", lambda x: x.topk(2).values, OVER_524288, [rows])
    yield TallCase("sort", lambda x: x.sort().values, OVER_524288, [rows])
    yield TallCase("embedding", F.embedding, OVER_524288, [torch.randperm(PERIOD)], [rows])
    yield TallCase("gather", lambda x, i: x.gather(1, i), OVER_524288, [rows, torch.randint(4, (PERIOD, 2))])
    yield TallCase("max_pool2d", lambda x: F.max_pool2d(x, 2), OVER_524288, [images])
    yield TallCase("interpolate", lambda x: F.interpolate(x, scale_factor=1.5), OVER_524288, [images])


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

    return _run(context, "float32", [TallCase("fft.rfft", spectrum, OVER_65535, [normal(PERIOD, 8)])])


@check("limits[backward]", uses=("training",), avoid="training on over 65,535 rows at once")
def backward(context: CheckContext) -> Metrics:
    """A weight's gradient sums over all rows, so these inputs do not repeat."""
    rows, upstream = normal(OVER_524288, 4), normal(OVER_524288, 4)
    images = normal(OVER_65535, 2, 3, 3)
    cases = [
        _gradients("linear", F.linear, upstream, rows, normal(4, 4), normal(4)),
        _gradients("layer_norm", lambda x, *affine: F.layer_norm(x, (4,), *affine, 0.1), upstream, rows, *normal(2, 4)),
        _gradients("embedding", F.embedding, upstream, torch.randint(50, (OVER_524288,)), normal(50, 4)),
        _gradients("conv2d", F.conv2d, normal(OVER_65535, 4, 1, 1), images, normal(4, 2, 3, 3), normal(4)),
    ]
    return run_cases(context, cases, GRADIENT_TOLERANCE["float32"])


def _gradients(operator: str, function: Callable[..., Tensor], upstream: Tensor, *inputs: Tensor) -> Case:
    """Make a case of all of a function's gradients. Those that sum over the rows are scaled to the others' size."""

    def gradients(upstream: Tensor, *inputs: Tensor) -> Tensor:
        variables = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]
        parts = torch.autograd.grad(function(*inputs), variables, upstream)
        return torch.cat([_scaled(part, len(upstream)).flatten() for part in parts])

    return Case(f"the gradients of {operator}", gradients, [upstream, *inputs])


def _scaled(gradient: Tensor, rows: int) -> Tensor:
    return gradient if len(gradient) == rows else gradient / rows**0.5
