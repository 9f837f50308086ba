"""Apart from the checks, since Triton must be imported to define a kernel."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def row_softmax(source, target, width, block: tl.constexpr):  # type: ignore[no-untyped-def]
    columns = tl.arange(0, block)
    places = tl.program_id(0) * width + columns
    row = tl.load(source + places, mask=columns < width, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + places, powers / tl.sum(powers, axis=0), mask=columns < width)


@triton.jit  # type: ignore[untyped-decorator]
def square_product(left, right, target, size: tl.constexpr, block: tl.constexpr):  # type: ignore[no-untyped-def]
    rows = tl.program_id(0) * block + tl.arange(0, block)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    total = tl.zeros((block, block), dtype=tl.float32)
    for start in range(0, size, block):
        inner = start + tl.arange(0, block)
        left_tile = tl.load(left + rows[:, None] * size + inner[None, :])
        right_tile = tl.load(right + inner[:, None] * size + columns[None, :])
        total += tl.dot(left_tile, right_tile)
    tl.store(target + rows[:, None] * size + columns[None, :], total)
