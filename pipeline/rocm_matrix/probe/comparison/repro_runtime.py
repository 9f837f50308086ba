"""The functions that a repro file may need. Their source is copied into it, so each uses nothing but its imports."""

from __future__ import annotations

import base64
import io
import zlib
from typing import Any

import torch

from ..lazy import Tensor


def unpack(text: str) -> Any:
    """Read the tensors that are embedded in this file."""
    return torch.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), weights_only=True)


def noise(shape: list[int], seed: int, mean: float, deviation: float, low: float, high: float) -> Tensor:
    """Make random values with the statistics of an input that was too large to embed."""
    values = torch.randn(shape, dtype=torch.float32, generator=torch.Generator().manual_seed(seed))
    return values.mul_(deviation).add_(mean).clamp_(low, high)


def lay_out(values: Tensor, dtype: Any, device: str, shape: list[int], strides: list[int], offset: int) -> Tensor:
    """Put values on the device with the strides and the alignment that the failing call had."""
    size = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) + 1
    memory = torch.zeros(max(size, offset), dtype=dtype)
    memory.as_strided(values.shape, strides, offset).copy_(values)
    return memory.to(device).as_strided(shape, strides, offset)


def count_wrong(output: Tensor, shape: list[int], expected: list[tuple[int, float, float]]) -> int:
    """Print and count the listed elements that are further from their float64 values than is allowed."""
    output = output.cpu().to_dense().resolve_conj()
    if output.is_complex():
        output = torch.view_as_real(output)
    if list(output.shape) != shape:
        print(f"the output has the shape {list(output.shape)}, not {shape}")
        return 1
    values = output.flatten()
    wrong = 0
    for index, want, allowed in expected:
        got = values[index].item()
        if got != want and not abs(got - want) <= allowed:
            wrong += 1
            if wrong <= 5:
                print(f"element {index} is {got}, not {want} +- {allowed}")
    return wrong


def repeat(attempt: Any, make_arguments: Any, times: int, changes_arguments: bool, spread: float | None) -> int:
    """Make the call until it is wrong, and return the exit code. With `spread`, all calls must also agree that well."""
    arguments = make_arguments()
    first = None
    for number in range(1, times + 1):
        wrong, output = attempt(make_arguments() if changes_arguments else arguments)
        if spread and output.is_floating_point() and not wrong:
            first = output.float() if first is None else first
            margin = spread * first.nan_to_num(0.0, 0.0, 0.0).abs().mean().item()
            wrong = int((~torch.isclose(output.float(), first, spread, margin, equal_nan=True)).sum())
        if wrong:
            print(f"{wrong} checked elements are wrong in call {number}")
            return 1
    print(f"no fault showed in {times} call(s)")
    return 0
