"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable

from ..accuracy import DTYPES, TOLERANCE, block_weights, compare, require_dtype, worst
from ..context import CheckContext, dtype_named, normal
from ..lazy import Tensor, torch
from ..outcomes import Metrics
from ..registry import variants

_BLOCK = 128
_SLAB = 1 << 20


def _times(matrix: Tensor, thin: Tensor, exact: Callable[[Tensor], Tensor]) -> Tensor:
    """A product in float64, by slabs of rows: converting a whole large matrix takes longer than multiplying it."""
    slabs = matrix.split(max(1, _SLAB // matrix.shape[-1]), -2)
    return torch.cat([torch.einsum("...ik,...kj->...ij", exact(slab), thin) for slab in slabs], -2)


def _verify(
    context: CheckContext, dtype: str, product: Tensor, left: Tensor, right: Tensor, bias: Tensor = None
) -> Metrics:
    weights = block_weights(right.shape[-1], min(_BLOCK, max(1, right.shape[-1] // 8)))
    want = _times(left, _times(right, weights, torch.Tensor.double), torch.Tensor.double)
    if bias is not None:
        want += torch.einsum("n,nj->j", bias.double(), weights)
    got = _times(product, weights, context.fetch)
    return {"error": compare("the product (by row and column block)", got, want, TOLERANCE[dtype])}


def _multiply(context: CheckContext, dtype: str, left: Tensor, right: Tensor) -> Metrics:
    require_dtype(context, dtype)
    return _verify(context, dtype, torch.matmul(context.put(left), context.put(right)), left, right)


@variants("gemm[{}]", DTYPES, suite="smoke")
def square(context: CheckContext, dtype: str) -> Metrics:
    size = context.sized(4096, 1024 if dtype == "float32" else 256)
    return _multiply(context, dtype, normal(size, size, dtype=dtype), normal(size, size, dtype=dtype)) | {"size": size}


@variants("gemm[{}-batched]", DTYPES)
def batched(context: CheckContext, dtype: str) -> Metrics:
    batch, size = context.sized((24, 256), (4, 96))
    return _multiply(context, dtype, normal(batch, size, 80, dtype=dtype), normal(batch, 80, size, dtype=dtype))


@variants("gemm[{}-transposed]", DTYPES)
def transposed(context: CheckContext, dtype: str) -> Metrics:
    """Each pair of memory orders has kernels of its own."""
    rows, inner, columns = context.sized((1024, 768, 1280), (128, 96, 160))
    lefts = [normal(rows, inner, dtype=dtype), normal(inner, rows, dtype=dtype).t()]
    rights = [normal(inner, columns, dtype=dtype), normal(columns, inner, dtype=dtype).t()]
    return worst([_multiply(context, dtype, lefts[a], rights[b]) for a, b in ((0, 1), (1, 0), (1, 1))])


@variants("gemm[{}-odd]", DTYPES)
def odd(context: CheckContext, dtype: str) -> Metrics:
    """Sizes that fill no tile, and the single row of text generation."""
    shapes = context.sized(
        [(1031, 1277, 521), (1, 2049, 4099), (257, 3, 129)], [(131, 127, 61), (1, 257, 515), (33, 3, 17)]
    )
    return worst(
        [_multiply(context, dtype, normal(m, k, dtype=dtype), normal(k, n, dtype=dtype)) for m, k, n in shapes]
    )


@variants("gemm[{}-linear]", DTYPES)
def linear(context: CheckContext, dtype: str) -> Metrics:
    """A bias sends the product to hipBLASLt, which can fail where a plain one works."""
    require_dtype(context, dtype)
    rows, inner, columns = context.sized((1024, 1024, 2048), (64, 128, 192))
    layer = torch.nn.Linear(inner, columns, dtype=dtype_named(dtype)).requires_grad_(False)
    layer.bias.copy_(normal(columns))
    batch, weight, bias = normal(rows, inner, dtype=dtype), layer.weight.clone(), layer.bias.clone()
    return _verify(context, dtype, layer.to(context.device)(context.put(batch)), batch, weight.t(), bias)


@variants("gemm[{}-tall]", DTYPES, suite="full")
def tall(context: CheckContext, dtype: str) -> Metrics:
    """Some builds return zeros beyond row 524,288."""
    rows = context.sized(1_200_007, 600_001)
    return _multiply(context, dtype, normal(rows, 4, dtype=dtype), normal(4, 4, dtype=dtype)) | {"rows": rows}
