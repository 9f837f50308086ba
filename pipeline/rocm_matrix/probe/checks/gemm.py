"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable

from ..accuracy import DTYPES, TOLERANCE, block_weights, require_dtype, within, worst
from ..context import CheckContext, dtype_named, normal
from ..lazy import Tensor, torch
from ..outcomes import Metrics
from ..registry import USES, per_dtype, variants
from ..sizing import largest

_WIDEST_BLOCK = 128
_LEAST_BLOCKS = 8
_SLAB_ELEMENTS = 1 << 20


@per_dtype("gemm[{}]", DTYPES, suite="smoke")
def square(context: CheckContext, dtype: str) -> Metrics:
    """Multiply two large square matrices."""
    cpu_size = 1024 if dtype == "float32" else 256
    size = largest(context, (4096, 2048), cpu=cpu_size, flops=lambda size: 2 * size**3)
    metrics = _multiply(context, dtype, normal(size, size, dtype=dtype), normal(size, size, dtype=dtype))
    return metrics | {"size": size}


@per_dtype("gemm[{}-batched]", DTYPES)
def batched(context: CheckContext, dtype: str) -> Metrics:
    """Multiply a batch of matrices, as attention does."""
    batch, size = context.sized((24, 256), (4, 96))
    return _multiply(context, dtype, normal(batch, size, 80, dtype=dtype), normal(batch, 80, size, dtype=dtype))


@per_dtype("gemm[{}-transposed]", DTYPES)
def transposed(context: CheckContext, dtype: str) -> Metrics:
    """Multiply with either operand, and both, stored by columns. Each pair of orders has kernels of its own."""
    rows, inner, columns = context.sized((1024, 768, 1280), (128, 96, 160))
    left = normal(rows, inner, dtype=dtype)
    left_by_columns = normal(inner, rows, dtype=dtype).t()
    right = normal(inner, columns, dtype=dtype)
    right_by_columns = normal(columns, inner, dtype=dtype).t()
    pairs = [(left, right_by_columns), (left_by_columns, right), (left_by_columns, right_by_columns)]
    return worst([_multiply(context, dtype, *pair) for pair in pairs])


@per_dtype("gemm[{}-odd]", DTYPES)
def odd(context: CheckContext, dtype: str) -> Metrics:
    """Multiply sizes that fill no tile, and the single row of text generation."""
    gpu_shapes = [(1031, 1277, 521), (1, 2049, 4099), (257, 3, 129)]
    cpu_shapes = [(131, 127, 61), (1, 257, 515), (33, 3, 17)]
    results = []
    for rows, inner, columns in context.sized(gpu_shapes, cpu_shapes):
        left = normal(rows, inner, dtype=dtype)
        right = normal(inner, columns, dtype=dtype)
        results.append(_multiply(context, dtype, left, right))
    return worst(results)


@per_dtype("gemm[{}-linear]", DTYPES)
def linear(context: CheckContext, dtype: str) -> Metrics:
    """Apply a linear layer. Its bias sends the product to hipBLASLt, which can fail where a plain one works."""
    require_dtype(context, dtype)
    rows, inner, columns = context.sized((1024, 1024, 2048), (64, 128, 192))
    layer = torch.nn.Linear(inner, columns, dtype=dtype_named(dtype)).requires_grad_(False)
    bias = normal(columns, dtype=dtype)
    layer.bias.copy_(bias)
    weight = layer.weight.clone()
    batch = normal(rows, inner, dtype=dtype)
    output = layer.to(context.device)(context.put(batch))
    return verify_product(context, dtype, output, batch, weight.t(), bias)


@variants("gemm[{}-tall]", DTYPES, suite="full", uses=USES, avoid="matrix products of over half a million rows")
def tall(context: CheckContext, dtype: str) -> Metrics:
    """Multiply a very tall matrix. Some builds return zeros beyond row 524,288."""
    rows = context.sized(1_200_007, 600_001)
    metrics = _multiply(context, dtype, normal(rows, 4, dtype=dtype), normal(4, 4, dtype=dtype))
    return metrics | {"rows": rows}


def _multiply(context: CheckContext, dtype: str, left: Tensor, right: Tensor) -> Metrics:
    require_dtype(context, dtype)
    product = torch.matmul(context.put(left), context.put(right))
    return verify_product(context, dtype, product, left, right)


def verify_product(
    context: CheckContext, dtype: str, product: Tensor, left: Tensor, right: Tensor, bias: Tensor = None
) -> Metrics:
    """Compare a product on the device with its operands on the CPU, through weighted sums over blocks of columns."""
    columns = right.shape[-1]
    block = min(_WIDEST_BLOCK, max(1, columns // _LEAST_BLOCKS))
    weights = block_weights(columns, block)
    summed_right = _times_exactly(right, weights, torch.Tensor.double)
    want = _times_exactly(left, summed_right, torch.Tensor.double)
    if bias is not None:
        want += torch.einsum("n,nj->j", bias.double(), weights)
    got = _times_exactly(product, weights, context.fetch)
    return within("the product (by row and column block)", got, want, TOLERANCE[dtype])


def _times_exactly(matrix: Tensor, thin: Tensor, to_float64: Callable[[Tensor], Tensor]) -> Tensor:
    """Multiply in float64, by slabs of rows: converting a whole large matrix takes longer than multiplying it."""
    rows_per_slab = max(1, _SLAB_ELEMENTS // matrix.shape[-1])
    slabs = matrix.split(rows_per_slab, dim=-2)
    return torch.cat([torch.einsum("...ik,...kj->...ij", to_float64(slab), thin) for slab in slabs], dim=-2)
