"""Keeping the probe's own work on the CPU short."""

from __future__ import annotations

import gc
import importlib
import os
from types import ModuleType

from .lazy import torch

_MOST_THREADS_BESIDE_A_GPU = 8


def shorten_idle_spinning() -> None:
    """Let OpenMP's idle threads sleep sooner. Call this before torch is imported.

    The references are thousands of small operations. Where processes share the cores, as parallel cells do, threads
    that spin for long keep each other waiting, and each operation takes milliseconds.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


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
