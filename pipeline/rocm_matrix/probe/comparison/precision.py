"""How far a sound result may be from float64. docs/comparison.md gives the reasons for the numbers."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from ..deviation import is_inexact
from .call import Call
from .canonical import only_selects
from .isolation import KERNEL_AUTOCAST


@dataclass(frozen=True)
class Precision:
    #: The allowed error, relative to an element's own size plus the typical size in its tensor.
    tolerance: float
    #: The relative change of the inputs with which a mismatch is tested for cancellation.
    nudge: float
    #: The allowed error as a multiple of what that change does to the reference.
    nudge_factor: float


EXACT = Precision(0.0, 0.0, 0.0)
_FLOAT64 = Precision(1e-9, 2.0**-44, 16)
_FLOAT32 = Precision(2e-4, 2.0**-20, 16)
_FLOAT16 = Precision(1e-2, 2.0**-11, 8)
_BFLOAT16 = Precision(4e-2, 2.0**-8, 4)
_FLOAT8 = Precision(0.13, 2.0**-8, 4)
_BY_DTYPE = {
    torch.float64: _FLOAT64,
    torch.complex128: _FLOAT64,
    torch.float32: _FLOAT32,
    torch.complex64: _FLOAT32,
    torch.float16: _FLOAT16,
    torch.complex32: _FLOAT16,
    torch.bfloat16: _BFLOAT16,
}

_PRODUCTS = re.compile(r"(add|baddb|addb|b|_grouped_)?mm|_addmm_activation|(add)?mv|_trilinear|_.*dist.*|linalg_.*")
_CONVOLUTIONS = re.compile(r".*convolution.*|.*_rnn.*")
# These chain many roundings, or use algorithms (Winograd, FFT, iteration) whose error is several times a sum's.
_MULTI_STEP = re.compile(r".*(convolution|_rnn|attention|linalg_|cholesky|ctc_loss|transformer|special_|gamma).*")
_MULTI_STEP_FACTOR = 5
# A result that is 30% wrong must stay well outside every tolerance.
_LOOSEST_MULTI_STEP = 6e-2
_TARGETS_WITH_TF32 = ("gfx94", "gfx95", "gfx125")
_FIRST_CAPABILITY_WITH_TF32 = 8


def precision_of(call: Call, output_dtype: Any, device: Any) -> Precision:
    """Choose the precision for one output: that of the coarsest format that the call may compute in."""
    if only_selects(call):
        return EXACT
    dtypes = {tensor.dtype for tensor in call.inputs() if is_inexact(tensor.dtype)}
    # A float8 input is exact, but products of such inputs are summed with about float16's precision.
    candidates = [_BY_DTYPE.get(dtype, _FLOAT16) for dtype in dtypes]
    if is_inexact(output_dtype):
        candidates.append(_BY_DTYPE.get(output_dtype, _FLOAT8))
    if call.operator.foreign and KERNEL_AUTOCAST.get() is not None:
        candidates.append(_BY_DTYPE[KERNEL_AUTOCAST.get()])
    if _FLOAT32 in candidates:
        candidates.append(_float32_precision(call.operator.family, device))
    if _FLOAT16 in candidates and _float16_is_rough(device):
        candidates.append(_BFLOAT16)
    precision = max(candidates, key=lambda candidate: candidate.tolerance, default=EXACT)

    if call.operator.foreign or _MULTI_STEP.fullmatch(call.operator.family):
        return for_many_steps(precision)
    return precision


def coarsest(dtypes: Iterable[Any]) -> Precision:
    """Return the precision of a computation that uses all these formats."""
    candidates = [_BY_DTYPE.get(dtype, _FLOAT8) for dtype in dtypes if is_inexact(dtype)]
    return max(candidates, key=lambda candidate: candidate.tolerance, default=EXACT)


def for_many_steps(precision: Precision) -> Precision:
    """Loosen a precision for a kernel that chains many roundings."""
    loosened = min(precision.tolerance * _MULTI_STEP_FACTOR, _LOOSEST_MULTI_STEP)
    return dataclasses.replace(precision, tolerance=max(precision.tolerance, loosened))


def underflow_of(dtype: Any, device: Any, *, rounds_once: bool = False) -> float:
    """Return the absolute error that is always allowed, because tiny values may be flushed to zero on the way.

    `rounds_once` marks a kernel that computes float16 in float32 and rounds only its results, as all do on the CPU.
    """
    if not is_inexact(dtype):
        return 0.0
    smallest_normal = float(torch.finfo(dtype).tiny)
    if dtype == torch.float16 and (rounds_once or device.type == "cpu"):
        return smallest_normal / 64
    return smallest_normal


@functools.cache
def is_mi200(device: Any) -> bool:
    """Tell whether this GPU flushes subnormal float16 numbers, and computes float16 gradients in bfloat16."""
    if device.type != "cuda" or not torch.version.hip:
        return False
    return str(torch.cuda.get_device_properties(device).gcnArchName).startswith("gfx90a")


@functools.cache
def _has_tf32(device: Any) -> bool:
    """Tell whether a GPU can compute in TF32. On the others, torch's switches for it change nothing."""
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return str(properties.gcnArchName).startswith(_TARGETS_WITH_TF32)
    return bool(properties.major >= _FIRST_CAPABILITY_WITH_TF32)


def reduced_float32(backend: Any, operation: str) -> str | None:
    """Return `tf32` or `bf16` if the program lets a backend's operation use that format for float32."""
    # torch 2.9 added fp32_precision, and may refuse to answer through the older switches once it is set.
    setting = getattr(getattr(backend, operation, None), "fp32_precision", None)
    if setting is not None:
        return str(setting) if setting in ("tf32", "bf16") else None
    if operation == "matmul":
        return {"high": "tf32", "medium": "bf16"}.get(torch.get_float32_matmul_precision())
    return "tf32" if backend is torch.backends.cudnn and backend.allow_tf32 else None


def _float32_precision(family: str, device: Any) -> Precision:
    on_gpu = device.type != "cpu"
    if on_gpu and not _has_tf32(device):
        return _FLOAT32
    formats = set()
    may_multiply = "attention" in family or "::" in family
    if may_multiply or _PRODUCTS.fullmatch(family) or _CONVOLUTIONS.fullmatch(family):
        formats.add(reduced_float32(torch.backends.cuda if on_gpu else torch.backends.mkldnn, "matmul"))
    if _CONVOLUTIONS.fullmatch(family):
        operation = "rnn" if "rnn" in family else "conv"
        formats.add(reduced_float32(torch.backends.cudnn if on_gpu else torch.backends.mkldnn, operation))
    if "bf16" in formats:
        return _BFLOAT16
    return _FLOAT16 if "tf32" in formats else _FLOAT32


def _float16_is_rough(device: Any) -> bool:
    if device.type == "cpu":
        return False
    in_backward_pass = torch._C._current_graph_task_id() != -1
    sums_in_float16 = getattr(torch.backends.cuda.matmul, "allow_fp16_accumulation", False)
    return bool(sums_in_float16 or (in_backward_pass and is_mi200(device)))
