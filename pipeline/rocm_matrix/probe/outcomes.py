"""The ways in which a check can end other than by passing, and telling an unclaimed feature from a broken one."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

from .context import CheckContext
from .lazy import torch

Metrics = dict[str, Any]
# torch refuses these before it launches anything, and has no exception class for a refusal.
_REFUSALS = (
    # AMD's multi-arch wheels have no MAGMA, and some have no LAPACK: https://github.com/ROCm/TheRock/issues/4309
    "requires compiling PyTorch with",
    "library not found in compilation",
    # Float8 and grouped products on a GPU without them: aten/src/ATen/native/cuda/ScaledBlas.cpp
    "is only supported on CUDA devices with",
    # Grouped products in ROCm builds up to torch 2.9.
    "grouped gemm is not supported on ROCM",
)


def diagnosis(kind: str, cause: str, fix: str) -> Metrics:
    """Give the metrics by which a check explains its own ending, so that no signature has to be searched for."""
    return {"diagnosis": {"kind": kind, "cause": cause, "fix": fix}}


class CheckEnded(Exception):
    """A check has reached its conclusion. What it measured on the way is recorded too."""

    #: The word that the worker sends to its supervisor.
    outcome: ClassVar[str]

    def __init__(self, message: str, metrics: Metrics | None = None) -> None:
        super().__init__(message)
        self.metrics = metrics or {}


class Wrong(CheckEnded):
    """The device computed a wrong answer. This fails even an advisory check."""

    outcome = "wrong"


class TooSlow(CheckEnded):
    """The values are right, but far slower than this GPU can be. The check warns, and its uses count as slow."""

    outcome = "slow"


class Caveat(CheckEnded):
    """Something did not work that may not be the wheels' fault. The check warns."""

    outcome = "caveat"


class NotClaimed(CheckEnded):
    """The build does not claim the feature. The check is skipped."""

    outcome = "unclaimed"


class MissingHardware(CheckEnded):
    """The device is too small for the check, or of another kind than it needs. The check is skipped."""

    outcome = "hardware"


class HostFault(CheckEnded):
    """The host lacks something that the check needs, such as a compiler."""

    outcome = "host"


@contextlib.contextmanager
def skip_if_declined() -> Iterator[None]:
    """Turn torch's own refusal of a feature into NotClaimed. Any other error passes through."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        if any(refusal in reason for refusal in _REFUSALS):
            raise NotClaimed(reason) from error
        raise


def require_operator(context: CheckContext, name: str) -> None:
    """Raise NotClaimed if this version of torch has no `aten` operator of that name for the device."""
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    if not hasattr(torch.ops.aten, name) or not has_kernel(f"aten::{name}", context.device.upper()):
        raise NotClaimed(f"torch {torch.__version__} has no {name} for this device")


def float8_dtype(context: CheckContext) -> Any:
    """Give the E4M3 format that the device multiplies: MI300 has the FNUZ variant, and all others the OCP one."""
    if context.on_gpu and torch.version.hip and torch.cuda.get_device_properties(0).gcnArchName.startswith("gfx94"):
        return torch.float8_e4m3fnuz
    return torch.float8_e4m3fn


def lacks_hipblaslt(context: CheckContext) -> bool:
    """Ask a ROCm build whether hipBLASLt leaves out this GPU. torch then refuses to make it the preferred library."""
    if not (context.on_gpu and torch.version.hip):
        return False
    preferred = torch.backends.cuda.preferred_blas_library
    before = preferred()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return bool(preferred("cublaslt") != torch._C._BlasBackend.Cublaslt)
    except RuntimeError:  # The build has no hipBLASLt at all.
        return True
    finally:
        preferred(before)
