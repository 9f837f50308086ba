"""Keeping the probe's own computations apart from the state that the program has set."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from torch.utils._python_dispatch import _disable_current_modes

_KEY = torch._C.DispatchKey
_USUALLY_INCLUDED = torch._C.DispatchKeySet(_KEY.BackendSelect).add(_KEY.ADInplaceOrView)
_USUALLY_EXCLUDED = torch._C.DispatchKeySet(_KEY.AutocastCPU).add(_KEY.AutocastCUDA)


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Switch off autocast, inference mode, gradients and all modes, and make autograd available again.

    Inside a dispatch mode, torch has excluded autograd and the handling of conjugate views.
    """
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.inference_mode(False),
        torch._C._ForceDispatchKeyGuard(_USUALLY_INCLUDED, _USUALLY_EXCLUDED),
        torch.no_grad(),
    ):
        yield


@contextlib.contextmanager
def resolving_conjugates() -> Iterator[None]:
    """Let kernels make and use conjugate views. Inside a dispatch mode they would silently get wrong values."""
    with (
        torch._C._SetExcludeDispatchKeyGuard(_KEY.Conjugate, False),
        torch._C._SetExcludeDispatchKeyGuard(_KEY.Negative, False),
    ):
        yield
