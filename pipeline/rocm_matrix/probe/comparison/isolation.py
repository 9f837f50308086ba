"""Keeping the probe's own computations apart from the state that the program has set."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .call import NotComparable
from .operators import has_kernel

_KEY = torch._C.DispatchKey
_USUALLY_INCLUDED = torch._C.DispatchKeySet(_KEY.BackendSelect).add(_KEY.ADInplaceOrView)
_USUALLY_EXCLUDED = torch._C.DispatchKeySet(_KEY.AutocastCPU).add(_KEY.AutocastCUDA)
#: The dtype that autocast computes in inside the custom operator that is running, if it is on.
KERNEL_AUTOCAST: contextvars.ContextVar[Any] = contextvars.ContextVar("kernel_autocast", default=None)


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


def counting_versions() -> Any:
    """Let the calls inside a kernel count up their tensors' versions, as they do without a dispatch mode."""
    return torch._C._SetExcludeDispatchKeyGuard(_KEY.ADInplaceOrView, False)


@contextlib.contextmanager
def with_programs_autocast(overload: Any, device_type: str) -> Iterator[None]:
    """Give a custom operator's kernel the autocast that it has without a dispatch mode, which switches that off."""
    key = _KEY.AutocastCPU if device_type == "cpu" else _KEY.AutocastCUDA
    with torch.overrides.enable_reentrant_dispatch():
        is_on = not torch._C._dispatch_tls_is_dispatch_key_excluded(key)
    if not is_on or has_kernel(overload, key.name):  # An operator with a rule of its own has applied that.
        yield
        return
    outer = KERNEL_AUTOCAST.set(torch.get_autocast_dtype(device_type))
    try:
        with torch._C._SetExcludeDispatchKeyGuard(key, False):
            yield
    finally:
        KERNEL_AUTOCAST.reset(outer)


@contextlib.contextmanager
def refusing_randomness(device: Any) -> Iterator[None]:
    """Raise NotComparable if the block draws random numbers, and leave the program's generators as they were."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators += torch.cuda.default_generators[device.index : device.index + 1]
    states = [generator.get_state() for generator in generators]
    has_drawn = False
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            if not torch.equal(generator.get_state(), state):
                generator.set_state(state)
                has_drawn = True
    if has_drawn:
        raise NotComparable("random")


def hide_from_compiler(function: Any) -> Any:
    """Keep torch.compile from tracing a function and its callees. Before torch 2.7 it compiles nothing under a mode."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
