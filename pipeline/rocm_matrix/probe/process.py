"""The probe's own process: ending with its parent, and keeping its work on the CPU short."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import sys
from types import ModuleType

from .lazy import torch
from .torch_import import watch_torch

#: The variables under which a worker turns MIOpen off. Torch itself has only a switch for that.
MIOPEN_OFF = {"_TRIAL_CUDNN_ENABLED": "False"}
_PR_SET_PDEATHSIG = 1
_MOST_THREADS_BESIDE_A_GPU = 8


def die_with_parent() -> None:
    """See that a parent which is killed outright leaves no hung process on the GPU. On Windows, a job object does."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core of gigabytes takes longer than the check.
        with contextlib.suppress(ImportError, OSError, AttributeError):
            libc = importlib.import_module("ctypes").CDLL(None)
            libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def shorten_idle_spinning() -> None:
    """Let OpenMP's idle threads sleep sooner. Call this before torch is imported.

    The references are thousands of small operations. Where processes share the cores, as parallel cells do, threads
    that spin for long keep each other waiting, and each operation takes milliseconds.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def turn_miopen_off_if_asked() -> None:
    """Obey MIOPEN_OFF. Call this before torch is imported."""
    if all(os.environ.get(name) == value for name, value in MIOPEN_OFF.items()):
        watch_torch(after=lambda module: setattr(module.backends.cudnn, "enabled", False))


def limit_threads(processes: int = 1) -> None:
    """Take only a few cores for the references of a GPU's results, and share them among so many processes."""
    threads = min(torch.get_num_threads() // processes, _MOST_THREADS_BESIDE_A_GPU)
    torch.set_num_threads(max(1, threads))


def import_quickly(name: str) -> ModuleType:
    """Import a large package, and keep the garbage collector from searching its objects, now and at exit."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
