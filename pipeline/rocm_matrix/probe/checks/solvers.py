"""Solvers and factorisations: rocSOLVER, and MAGMA where the build has it.

Some ROCm builds have no LAPACK for the CPU, so no reference calls a solver. Factors are multiplied back together,
and the matrices are built from known eigenvalues.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..cases import Case, run_cases
from ..context import CheckContext, dtype_named
from ..lazy import Tensor, torch
from ..outcomes import Metrics
from ..registry import variants

#: Iterative float32 solvers stop at a few hundred rounding units.
TOLERANCES = {"float32": 2e-3, "complex64": 2e-3, "float64": 1e-9}


@variants("solver[{}]", TOLERANCES, uses=("science",), capability="solver")
def solvers(context: CheckContext, dtype: str) -> Metrics:
    """One matrix of several blocks, and a batch of small ones, take different routines."""
    cases: list[Case] = []
    for shape in ((context.sized(150, 70),), (5, 12)):
        cases += _general_cases(dtype, shape)
        cases += _hermitian_cases(dtype, shape)
    return run_cases(context, cases, TOLERANCES[dtype])


def _gaussian(dtype: str, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.complex128 if dtype == "complex64" else torch.float64)


def _unitary(dtype: str, shape: tuple[int, ...]) -> Tensor:
    """Multiply an even number of random reflections, which gives a determinant of 1."""
    product = torch.eye(shape[-1], dtype=_gaussian(dtype, 1).dtype).expand(*shape, shape[-1])
    for _ in range(2 * shape[-1]):
        direction = _gaussian(dtype, *shape, 1)
        direction = direction / direction.abs().square().sum(-2, keepdim=True).sqrt()
        product = product - 2 * direction @ (direction.mH @ product)
    return product


def _spectrum(shape: tuple[int, ...]) -> Tensor:
    """Give ascending values from 1/2 to 2 whose product stays near 1."""
    exponents = torch.linspace(-1, 1, shape[-1], dtype=torch.float64) + 0.01
    return (2**exponents).expand(shape)


def _first(matrix: Tensor, *_: Tensor) -> Tensor:
    return matrix


def _general_cases(dtype: str, shape: tuple[int, ...]) -> Iterator[Case]:
    linalg = torch.linalg
    values = _spectrum(shape)
    left, right = _unitary(dtype, shape), _unitary(dtype, shape)
    matrix = ((left * values[..., None, :]) @ right.mH).to(dtype_named(dtype))
    inverse = (right / values[..., None, :]) @ left.mH
    sides = _gaussian(dtype, *shape, 3).to(matrix.dtype)

    def solution(_: Tensor, side: Tensor) -> Tensor:
        return inverse @ side

    def from_svd(u: Tensor, singular_values: Tensor, vh: Tensor) -> Tensor:
        return (u * singular_values[..., None, :]) @ vh

    yield Case("linalg.solve", linalg.solve, [matrix, sides], solution)
    yield Case("linalg.lstsq", lambda a, b: linalg.lstsq(a, b).solution, [matrix, sides], solution)
    yield Case("linalg.inv", linalg.inv, [matrix], lambda _: inverse)
    if not matrix.is_complex():  # CUDA builds take seconds to compile the product of a complex diagonal.
        yield Case("linalg.det", linalg.det, [matrix], lambda _: values.prod(-1))
    yield Case("linalg.lu", linalg.lu, [matrix], _first, rebuild=lambda p, lower, upper: p @ lower @ upper)
    yield Case("linalg.qr", linalg.qr, [matrix], _first, rebuild=lambda q, r: q @ q.mH @ q @ r.triu())
    yield Case("linalg.svd", linalg.svd, [matrix], _first, rebuild=from_svd)
    yield Case("linalg.svdvals", linalg.svdvals, [matrix], lambda _: values.flip(-1))


def _hermitian_cases(dtype: str, shape: tuple[int, ...]) -> Iterator[Case]:
    linalg = torch.linalg
    values = _spectrum(shape)
    vectors = _unitary(dtype, shape)
    matrix = ((vectors * values[..., None, :]) @ vectors.mH).to(dtype_named(dtype))
    inverse = (vectors / values[..., None, :]) @ vectors.mH
    sides = _gaussian(dtype, *shape, 3).to(matrix.dtype)

    def cholesky_solve(a: Tensor, b: Tensor) -> Tensor:
        return torch.cholesky_solve(b, linalg.cholesky(a))

    def triangular_solve(a: Tensor, b: Tensor) -> Tensor:
        return linalg.solve_triangular(a.tril(), b, upper=False)

    def times_triangle(solution: Tensor) -> Tensor:
        return matrix.tril().to(solution.dtype) @ solution

    def from_eigh(eigenvalues: Tensor, eigenvectors: Tensor) -> Tensor:
        return (eigenvectors * eigenvalues[..., None, :]) @ eigenvectors.mH

    yield Case("linalg.cholesky", linalg.cholesky, [matrix], _first, rebuild=lambda lower: lower.tril() @ lower.mH)
    yield Case("cholesky_solve", cholesky_solve, [matrix, sides], lambda _, side: inverse @ side)
    yield Case("linalg.solve_triangular", triangular_solve, [matrix, sides], lambda _, side: side, times_triangle)
    yield Case("linalg.eigh", linalg.eigh, [matrix], _first, rebuild=from_eigh)
    yield Case("linalg.eigvalsh", linalg.eigvalsh, [matrix], lambda _: values)
    yield Case("linalg.eigvals", linalg.eigvals, [matrix], lambda _: values, lambda found: found.real.sort().values)
