"""The products of quantised models and of experts: int8, float8 and grouped."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from ..accuracy import DTYPES, TOLERANCE, require_dtype
from ..cases import Case, run_cases
from ..context import CheckContext, dtype_named, normal
from ..lazy import Tensor, torch
from ..outcomes import Metrics, NotClaimed, float8_dtype, lacks_hipblaslt, require_operator
from ..registry import check, variants

_QUANTISED = ("text", "image", "video")
_GROUPED = "grouped matrix products, which mixture-of-experts models use"


@check("int8", uses=_QUANTISED, advisory=True, capability="int8", avoid="int8 matrix products")
def int8(context: CheckContext) -> Metrics:
    """Only hipBLASLt has this product, and torch calls it without asking whether it serves the GPU.

    So the call is made everywhere: torch's list of served GPUs lags behind the library's.
    """
    require_operator(context, "_int_mm")
    cases = []
    for rows, inner, columns in ((32, 64, 32), context.sized((1000, 1024, 520), (72, 128, 40))):
        left = torch.randint(-128, 128, (rows, inner), dtype=torch.int8)
        right = torch.randint(-128, 128, (columns, inner), dtype=torch.int8).T
        cases.append(Case("_int_mm", torch._int_mm, [left, right], lambda a, b: a.double() @ b.double()))
    try:
        return run_cases(context, cases, tolerance=0.0)
    except RuntimeError as error:
        if lacks_hipblaslt(context):
            raise NotClaimed(f"int8 products need hipBLASLt, which does not support this GPU: {error}") from error
        raise


@check("float8[product]", uses=_QUANTISED, advisory=True, capability="float8", avoid="float8 matrix products")
def float8_product(context: CheckContext) -> Metrics:
    """One scale per tensor, which every GPU with float8 products has."""
    require_operator(context, "_scaled_mm")
    shapes = [(16, 64, 32), context.sized((1024, 768, 528), (48, 128, 80))]
    cases = [_scaled_product(float8_dtype(context), *shape) for shape in shapes]
    return run_cases(context, cases, TOLERANCE["bfloat16"])


def _scaled_product(dtype: Any, rows: int, inner: int, columns: int) -> Case:
    left, right = normal(rows, inner).to(dtype), normal(columns, inner).to(dtype).T
    inputs = [left, right, torch.tensor(0.5), torch.tensor(0.125), normal(columns, dtype="bfloat16")]

    def reference(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor) -> Tensor:
        return (a * scale_a) @ (b * scale_b) + bias

    return Case("_scaled_mm", functools.partial(torch._scaled_mm, out_dtype=torch.bfloat16), inputs, reference)


@check("float8[casts]", uses=_QUANTISED, avoid="weights that are stored in float8")
def float8_casts(context: CheckContext) -> Metrics:
    """Weights are stored in float8 and converted for each product, also on GPUs that cannot multiply it."""
    cases: list[Case] = []
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz):
        cases += _casts(dtype)
    return run_cases(context, cases, tolerance=0.0)


def _casts(dtype: Any) -> Iterator[Case]:
    every_value = torch.arange(256, dtype=torch.uint8).view(dtype).double()
    finite = every_value[every_value.isfinite()]
    nearby = (finite * 0.99).float()
    yield Case("to float16", lambda x: x.to(torch.float16), [finite.to(dtype)], lambda _: finite)
    yield Case(f"to {dtype} and back", lambda x: x.to(dtype).float(), [nearby], lambda _: finite)


@variants("grouped[{}]", DTYPES, uses=("text",), capability="grouped-mm", avoid=_GROUPED)
def grouped(context: CheckContext, dtype: str) -> Metrics:
    """The layouts of a layer of experts, forward and backward. One expert gets no token."""
    require_dtype(context, dtype)
    require_operator(context, "_grouped_mm")
    values = functools.partial(normal, dtype=dtype)
    side = 16 // dtype_named(dtype).itemsize  # A row must fill a multiple of 16 bytes.
    ends = torch.tensor([16, 16, 56, 80], dtype=torch.int32)
    cases = [
        Case("_grouped_mm", torch._grouped_mm, [values(1, side, side), values(1, side, side).mT], torch.bmm),
        Case("_grouped_mm", torch._grouped_mm, [values(80, 64), values(4, 48, 64).mT, ends], _by_rows),
        Case("_grouped_mm", torch._grouped_mm, [values(80, 64), values(4, 64, 48), ends], _by_rows),
        Case("_grouped_mm", torch._grouped_mm, [values(80, 64).T, values(80, 48), ends[1:]], _by_inner_size),
    ]
    return run_cases(context, cases, TOLERANCE[dtype]) | {"operators": "_grouped_mm"}


def _groups(ends: Tensor) -> list[slice]:
    return [slice(start, end) for start, end in itertools.pairwise([0, *ends.tolist()])]


def _by_rows(tokens: Tensor, experts: Tensor, ends: Tensor) -> Tensor:
    return torch.cat([tokens[group] @ expert for group, expert in zip(_groups(ends), experts, strict=True)])


def _by_inner_size(left: Tensor, right: Tensor, ends: Tensor) -> Tensor:
    return torch.stack([left[:, group] @ right[group] for group in _groups(ends)])
