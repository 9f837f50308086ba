"""Applies the workarounds of `rocm-workarounds.json` to torch.

An environment gets a copy of this folder, so it imports nothing but torch and the standard library.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

SCHEMA = 1
#: The kernels are registered for as long as their owner is kept here.
_INSTALLED: list[Any] = []


def start(torch: Any, path: str | Path) -> None:
    """Install a file's workarounds, unless they were made for another torch. Nothing here may stop the program."""
    if _INSTALLED:
        return
    try:
        content = Path(path).read_bytes()
        stored = json.loads(content)
        if stored["schema"] != SCHEMA:
            raise ValueError("it has another format")
        if not stored["workarounds"]:
            return
        if stored["torch"] != torch.__version__:
            say_off(f"they were made for torch {stored['torch']}")
            return
        from .dispatch import Installation

        _INSTALLED.append(Installation(stored["workarounds"], stored["gpu"]))
    except Exception as error:  # noqa: BLE001
        say_off(f"{path} cannot be used ({type(error).__name__}: {error})")
        return
    _separate_compiled_graphs(hashlib.sha256(content).hexdigest()[:12])


def in_effect(device: Any) -> list[Any]:
    """Return the file's entries that apply to a device."""
    return [entry for installed in _INSTALLED if installed.applies_to(device) for entry in installed.entries]


def say_off(reason: str) -> None:
    """Tell the user that the workarounds are not applied."""
    say(f"this environment's workarounds are off, since {reason}. Run `rocm-matrix tune --apply` again.")


def say(text: str) -> None:
    if sys.stderr:
        print(f"rocm-matrix: {' '.join(text.split())}", file=sys.stderr)


def _separate_compiled_graphs(digest: str) -> None:
    """Keep torch.compile from taking a graph out of its cache that was traced with other workarounds, or none."""
    variable = "TORCH_COMPILE_CACHE_KEY_TAG"
    tag = os.environ.get(variable, "").removesuffix(digest) + digest
    os.environ[variable] = tag
    config: Any = sys.modules.get("torch.compiler.config")
    if hasattr(config, "cache_key_tag"):
        config.cache_key_tag = tag
