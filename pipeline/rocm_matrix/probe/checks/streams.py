"""Work on several streams, ordered by events, as when weights are uploaded while a model computes."""

from __future__ import annotations

from typing import Any

from ..accuracy import equal
from ..context import CheckContext
from ..lazy import Tensor, torch
from ..outcomes import Metrics
from ..registry import USES, check

_ROUNDS = 6
#: So many additions keep a stream busy while the host goes on, so that a wait which does not wait shows.
_ADDITIONS = 40


@check("streams", gpus=1, uses=USES, avoid="work on several streams, such as asynchronous offloading")
def streams(context: CheckContext) -> Metrics:
    """Pass each buffer from an upload stream through two computing streams to the default one."""
    gpu = torch.get_device_module(context.device)
    uploading, adding, multiplying = gpu.Stream(), gpu.Stream(), gpu.Stream()
    size = context.sized(2048, 64)
    sources = torch.randint(100, (_ROUNDS, size, size), dtype=torch.uint8)
    if context.on_gpu:
        sources = sources.pin_memory()
    column = context.put(torch.ones(size, 8))
    uploads = torch.zeros_like(sources, device=context.device)
    sums = torch.zeros(sources.shape, device=context.device)
    products = column.new_zeros(_ROUNDS, size, 8)
    context.synchronize()

    totals = []
    for source, upload, summed, product in zip(sources, uploads, sums, products, strict=True):
        with gpu.stream(uploading):
            upload.copy_(source, non_blocking=True)
        _wait_by_event(gpu, adding, uploading)
        with gpu.stream(adding):
            _add_repeatedly(summed, upload)
        multiplying.wait_stream(adding)
        with gpu.stream(multiplying):
            torch.mm(summed, column, out=product)
        _wait_by_event(gpu, gpu.current_stream(), multiplying)
        totals.append(product[:, 0].clone())

    what = f"a result passed between streams(float32[{size}, {size}])"
    equal(what, context.fetch(torch.stack(totals)), sources.sum(2, dtype=torch.int32) * _ADDITIONS)
    return {"rounds": _ROUNDS}


def _wait_by_event(gpu: Any, waiting: Any, working: Any) -> None:
    event = gpu.Event()
    event.record(working)
    event.wait(waiting)


def _add_repeatedly(total: Tensor, values: Tensor) -> None:
    for _ in range(_ADDITIONS):
        total.add_(values)
