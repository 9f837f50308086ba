"""Sparse matrices, which rocSPARSE multiplies. Each reference is the same operation on dense ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from ..accuracy import TOLERANCE
from ..cases import Case, run_cases
from ..context import CheckContext, normal
from ..lazy import Tensor, torch
from ..outcomes import Metrics
from ..registry import variants

_LAYOUTS = {"coo": "to_sparse_coo", "csr": "to_sparse_csr"}


def _mostly_zeros(rows: int, columns: int) -> Tensor:
    """Make a matrix with an empty row and a full one, which kernels treat apart."""
    matrix = normal(rows, columns) * (torch.rand(rows, columns) < 0.05)
    matrix[1] = 0
    matrix[2] = normal(columns)
    return matrix


@variants("sparse[{}]", _LAYOUTS, uses=("science",), capability="sparse", avoid="sparse matrices")
def sparse(context: CheckContext, layout: str) -> Metrics:
    to_sparse: Callable[[Tensor], Tensor] = getattr(torch.Tensor, _LAYOUTS[layout])
    matrix, other = _mostly_zeros(301, 203), _mostly_zeros(301, 203)
    dense = normal(203, 33)
    cases = [
        Case(f"{layout} to_dense", lambda a: to_sparse(a).to_dense(), [matrix], lambda a: a),
        Case(f"{layout} sparse.mm", lambda a, b: torch.sparse.mm(to_sparse(a), b), [matrix, dense], torch.mm),
        Case(f"{layout} mv", lambda a, b: torch.mv(to_sparse(a), b), [matrix, normal(203)], torch.mv),
        Case(f"{layout} add", lambda a, b: torch.add(a, to_sparse(b)), [matrix, other], torch.add),
    ]
    if layout == "coo":
        cases.append(Case("coo coalesce", _sum_by_coalescing, [matrix, other], torch.add))
        cases.append(Case("coo sparse.mm of two", _sparse_product, [matrix, other.T], torch.mm))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch announces that sparse layouts are in beta.
        return run_cases(context, cases, TOLERANCE["float32"])


def _sum_by_coalescing(first: Tensor, second: Tensor) -> Tensor:
    parts = [first.to_sparse(), second.to_sparse()]
    indices = torch.cat([part.indices() for part in parts], dim=1)
    values = torch.cat([part.values() for part in parts])
    return torch.sparse_coo_tensor(indices, values, first.shape).coalesce().to_dense()


def _sparse_product(first: Tensor, second: Tensor) -> Tensor:
    return torch.sparse.mm(first.to_sparse(), second.to_sparse()).to_dense()
