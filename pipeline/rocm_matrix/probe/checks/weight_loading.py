"""Copies as a model's loader makes them: out of a memory-mapped file, and many thousands in a row."""

from __future__ import annotations

import mmap
import tempfile
import time

from ..context import CheckContext
from ..lazy import Tensor, torch
from ..outcomes import Metrics, Wrong
from ..registry import NEURAL, check

_MIB = 2**20
#: Offsets and sizes in bytes. The driver stages small copies, and pins the pages of those over about 1 MB.
_TENSORS_IN_FILE = ((8, 4_004), (4_104, 2 * _MIB + 4), (3 * _MIB, 32 * _MIB))
_FILE_BYTES = 35 * _MIB
_LONG_COPY_SECONDS = 15


def _random_words(size: int) -> Tensor:
    return torch.randint(-(2**31), 2**31 - 1, (size // 4,), dtype=torch.int32)


@check("mapped-copy", uses=NEURAL)
def mapped_copy(context: CheckContext) -> Metrics:
    """Copy tensors out of a private, writable mapping, which is what safetensors makes."""
    with tempfile.TemporaryFile() as file:
        contents = bytearray(_FILE_BYTES)
        words = torch.frombuffer(contents, dtype=torch.int32).copy_(_random_words(_FILE_BYTES))
        file.write(contents)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    for offset, size in _TENSORS_IN_FILE:
        mapped = torch.frombuffer(mapping, dtype=torch.int32, offset=offset, count=size // 4)
        expected = words[offset // 4 : (offset + size) // 4]
        if not torch.equal(context.put(mapped).cpu(), expected):
            raise Wrong(f"wrong values: to(int32[{size // 4}]) changed a tensor that it read from a mapped file")
    return {"bytes": sum(size for _, size in _TENSORS_IN_FILE)}


@check("long-copy[43gb]", 43 * 10**9, suite="full", gpus=1, uses=NEURAL, avoid="loading tens of GB of weights")
@check("long-copy[2gb]", 2 * 10**9, gpus=1, uses=NEURAL)
def long_copy(context: CheckContext, total: int) -> Metrics:
    """Copy and wait, tensor by tensor, until a lost interrupt would have hung it. A slow link stops at a deadline.

    The copies are dropped as they arrive, so this needs little memory.
    """
    layer = [_random_words(size) for size in (*[16_384] * 12, *[_MIB] * 6, 16 * _MIB)]
    checksums = [int(tensor.sum()) for tensor in layer]
    layer_bytes = sum(tensor.nbytes for tensor in layer)
    layers = context.sized(total // layer_bytes, 1)
    deadline = time.monotonic() + _LONG_COPY_SECONDS

    copies = copied = 0
    while copied < layers * layer_bytes and time.monotonic() < deadline:
        for tensor, checksum in zip(layer, checksums, strict=True):
            on_device = context.put(tensor)
            context.synchronize()
            copies += 1
            if int(on_device.sum()) != checksum:
                raise Wrong(f"wrong values: to(int32[{len(tensor)}]) changed a tensor, in copy {copies} of a series")
        copied += layer_bytes
    return {"bytes": copied, "copies": copies}
