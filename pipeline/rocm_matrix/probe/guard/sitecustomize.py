"""Loaded by every Python that a user's command starts. It notes a torch from outside the cell's venv, and GPU use.

A script or a task runner can reach another environment, whose tests would then pass for the cell.
In a trial of `tune`, it also sets the one torch switch that no variable can.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path


class _TorchWatcher:
    """An import hook that finds nothing itself. It only looks where torch would come from."""

    def __init__(self, venv: Path, stray_file: Path) -> None:
        self._venv = venv
        self._stray_file = stray_file

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "torch":
            return
        spec = importlib.machinery.PathFinder.find_spec(name)
        if spec and spec.origin and self._venv.resolve() not in Path(spec.origin).resolve().parents:
            self._stray_file.write_text(spec.origin, encoding="utf-8")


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


if "_ROCM_MATRIX_STRAY" in os.environ:
    _venv = Path(os.environ["_ROCM_MATRIX_VENV"])
    sys.meta_path.insert(0, _TorchWatcher(_venv, Path(os.environ["_ROCM_MATRIX_STRAY"])))
    atexit.register(_note_gpu_use, Path(os.environ["_ROCM_MATRIX_USED_GPU"]))
if "_TRIAL_STARTUP_HOOK" in os.environ:
    import runpy

    _hook = runpy.run_path(os.environ["_TRIAL_STARTUP_HOOK"])
    _hook["switch_cudnn_on_import"](os.environ["_TRIAL_CUDNN_ENABLED"])
if __name__ == "sitecustomize":
    _run_the_hidden_sitecustomize()
