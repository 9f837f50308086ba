"""Factorisations and solvers that report a matrix which they cannot handle, and then leave its result unspecified."""

from __future__ import annotations

import math

from ...lazy import Tensor
from ..call import Call
from .registry import reference, run_own_kernel

REPORT_FAILURES = ("linalg_cholesky_ex", "linalg_inv_ex", "_linalg_solve_ex")


@reference(*REPORT_FAILURES)
def unless_it_fails(call: Call) -> list[Tensor]:
    """Leave out the matrices that fail. Backends also differ in the row that they name for those."""
    result, *others, failed_row = run_own_kernel(call)
    has_failed = failed_row != 0
    by_matrix = has_failed.view(*has_failed.shape, *[1] * max(min(result.dim() - has_failed.dim(), 2), 0))
    unspecified = complex(math.nan, math.nan) if result.is_complex() else math.nan
    return [result.masked_fill(by_matrix, unspecified), *others, failed_row.double().masked_fill(has_failed, math.nan)]
