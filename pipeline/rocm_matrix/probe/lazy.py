"""torch, imported at its first use: the orchestrator reads the list of checks and must never import it."""

from __future__ import annotations

import importlib
from typing import Any, TypeAlias

Tensor: TypeAlias = Any


class _Lazy:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


torch: Any = _Lazy("torch")
F: Any = _Lazy("torch.nn.functional")
distributed: Any = _Lazy("torch.distributed")
