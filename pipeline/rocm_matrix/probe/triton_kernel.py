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
