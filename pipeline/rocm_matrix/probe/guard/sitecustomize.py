"""Loaded by every Python that a user's command starts. It notes a torch that comes from outside the cell's venv.

A script or a task runner can reach another environment, whose tests would then pass for the cell.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path


class _Watch:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "torch" else None
        if (
            spec
            and spec.origin
            and Path(os.environ["_ROCM_MATRIX_VENV"]).resolve() not in Path(spec.origin).resolve().parents
        ):
            Path(os.environ["_ROCM_MATRIX_STRAY"]).write_text(spec.origin, encoding="utf-8")


def _run_the_hidden_one() -> None:
    here = Path(__file__).resolve().parent
    spec = importlib.machinery.PathFinder.find_spec(__name__, [p for p in sys.path if Path(p).resolve() != here])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "_ROCM_MATRIX_STRAY" in os.environ:
    sys.meta_path.insert(0, _Watch())
    _run_the_hidden_one()
