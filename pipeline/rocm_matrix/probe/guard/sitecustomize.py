"""Loaded by every Python that a user's command starts. It notes a torch from outside the cell's venv, and GPU use.

A script or a task runner can reach another environment, whose tests would then pass for the cell.
In a trial of `tune`, it also sets the one torch switch that no variable can, and installs workarounds.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_VENV = os.environ.get("_ROCM_MATRIX_VENV", "")
_STRAY_FILE = os.environ.get("_ROCM_MATRIX_STRAY", "")
_CUDNN_ENABLED = os.environ.get("_TRIAL_CUDNN_ENABLED", "")


def _watch_torch(**callbacks: Callable[[Any], None]) -> None:
    """Use the probe's import hook. This file is loaded by its own name, so it cannot import that."""
    runpy.run_path(str(Path(__file__).resolve().parents[1] / "torch_import.py"))["watch_torch"](**callbacks)


def _note_stray_torch(spec: importlib.machinery.ModuleSpec) -> None:
    """Write down where torch comes from, if that is outside the cell's venv."""
    if spec.origin and _VENV and Path(_VENV).resolve() not in Path(spec.origin).resolve().parents:
        Path(_STRAY_FILE).write_text(spec.origin, encoding="utf-8")


def _set_cudnn_switch(torch: Any) -> None:
    torch.backends.cudnn.enabled = _CUDNN_ENABLED.lower() in ("true", "1")


def _note_gpu_use(mark: Path) -> None:
    """Make the file `mark` if this process has ever allocated memory on a GPU."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    with contextlib.suppress(Exception):  # Whatever state torch is in, the command's own exit must not change.
        if not torch.cuda.is_initialized():
            return
        for index in range(torch.cuda.device_count()):
            if torch.cuda.max_memory_reserved(index):
                mark.touch()


def _run_the_hidden_sitecustomize() -> None:
    """Run the `sitecustomize` that Python would have found without this one."""
    here = Path(__file__).resolve().parent
    other_folders = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.machinery.PathFinder.find_spec(__name__, other_folders)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if _STRAY_FILE:
    _watch_torch(before=_note_stray_torch)
    atexit.register(_note_gpu_use, Path(os.environ["_ROCM_MATRIX_USED_GPU"]))
if _CUDNN_ENABLED:
    _watch_torch(after=_set_cudnn_switch)
if "_TRIAL_WORKAROUNDS" in os.environ:
    runpy.run_path(str(Path(__file__).resolve().parents[1] / "workarounds" / "loading.py"))["prepare_trial"](
        _watch_torch
    )
if __name__ == "sitecustomize":
    _run_the_hidden_sitecustomize()
