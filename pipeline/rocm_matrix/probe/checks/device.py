"""The device answers, and memory gets to it and back unchanged."""

from __future__ import annotations

from ..accuracy import equal
from ..context import CheckContext
from ..lazy import torch
from ..outcomes import Metrics
from ..registry import check


@check("device", suite="smoke")
def answers(context: CheckContext) -> Metrics:
    """Make a copy and an addition. They use no BLAS, so this also tells a dead GPU from a broken library."""
    numbers = torch.arange(4096, dtype=torch.float32)
    on_device = context.put(numbers)
    equal("a sum on the device", context.fetch(on_device + on_device), numbers * 2)
    return {}


@check("copy[pinned]", True, gpus=1)
@check("copy[pageable]", False)
def copy(context: CheckContext, pinned: bool) -> Metrics:
    """Copy to the device and back. Small and large copies take different engines, and odd sizes leave a remainder."""
    for size in (1, 4099, context.sized(16_000_003, 1_000_003)):
        source = torch.randint(-(2**31), 2**31 - 1, (size,), dtype=torch.int32)
        back = torch.zeros_like(source)
        if pinned:
            source = source.pin_memory()
            back = back.pin_memory()
        on_device = source.to(context.device, non_blocking=pinned).clone()
        back.copy_(on_device, non_blocking=pinned)
        context.synchronize()
        if not torch.equal(back, source):  # The slower comparison says where they differ.
            equal(f"a copy of {4 * size} bytes", back.double(), source)
    return {}
