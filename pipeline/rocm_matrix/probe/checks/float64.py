"""Double precision, against references that use no float64 kernel of torch: integers, and Python's own maths."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..cases import Case, run_cases
from ..context import CheckContext
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import check

#: Far below float32's rounding unit of 6e-8, so that a single step in single precision shows.
_TOLERANCE = 1e-12


def _whole_numbers(*shape: int) -> Tensor:
    """Draw numbers whose products are too long for float32, and whose sums of products are exact in float64."""
    return torch.randint(-(2**20), 2**20, shape).double()


def _in_integers(operator: str, function: Callable[..., Tensor], *inputs: Tensor) -> Case:
    return Case(operator, function, inputs, lambda *exact: function(*[tensor.long() for tensor in exact]))


def _in_python(name: str) -> Case:
    def reference(values: Tensor) -> Tensor:
        return torch.tensor([getattr(math, name)(value) for value in values.tolist()], dtype=torch.float64)

    return Case(name, getattr(torch, name), [torch.rand(1000, dtype=torch.float64) * 4 + 0.1], reference)


def _complex_product(left: Tensor, right: Tensor) -> Tensor:
    a, b, c, d = (part.long() for part in (left.real, left.imag, right.real, right.imag))
    return torch.complex((a @ c - b @ d).double(), (a @ d + b @ c).double())


@check("float64", uses=("science",))
def float64(context: CheckContext) -> Metrics:
    whole = _whole_numbers
    complex_matrices = [torch.complex(*whole(2, 65, 33)), torch.complex(*whole(2, 33, 47))]
    cases = [
        _in_integers("mm", torch.mm, whole(257, 129), whole(129, 193)),
        _in_integers("linear", F.linear, whole(65, 129), whole(33, 129), whole(33)),
        _in_integers("bmm", torch.bmm, whole(5, 33, 17), whole(5, 17, 21)),
        _in_integers("mv", torch.mv, whole(257, 129), whole(129)),
        _in_integers("conv2d", F.conv2d, whole(2, 4, 12, 12), whole(6, 4, 3, 3)),
        _in_integers("addcmul", torch.addcmul, whole(1000), whole(1000), whole(1000)),
        _in_integers("sum", lambda x: x.sum(1), whole(7, 5003) * 1021),
        _in_integers("cumsum", lambda x: x.cumsum(0), whole(5003) * 1021),
        Case("mm", torch.mm, complex_matrices, _complex_product),
        *[_in_python(name) for name in ("exp", "log", "sin", "cos", "tanh", "sqrt", "erf")],
    ]
    return run_cases(context, cases, _TOLERANCE)
