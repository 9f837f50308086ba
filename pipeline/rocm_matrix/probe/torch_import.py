"""Doing something when a program imports torch, without importing it any earlier than the program does.

An environment's start-up hook gets a copy of this file, so it imports nothing of rocm-matrix, and as little as it can
of the standard library.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would slow down every start of Python.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def watch_torch(
    before: Callable[[ModuleSpec], None] | None = None, after: Callable[[ModuleType], None] | None = None
) -> None:
    """Call `before` when torch is about to be loaded, and `after` once it is. Later watchers wrap earlier ones."""
    sys.meta_path.insert(0, _Finder("torch", before, after))


def once_imported(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with a module as soon as the program has imported it, which may be now."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, None, action))


class _Finder:
    """An import hook that leaves the finding to the other ones."""

    def __init__(
        self, name: str, before: Callable[[ModuleSpec], None] | None, after: Callable[[ModuleType], None] | None
    ) -> None:
        self._name = name
        self._before = before
        self._after = after
        self._is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        import importlib.util

        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            self._wrap_loading(spec)
        return spec

    def _wrap_loading(self, spec: ModuleSpec) -> None:
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_watched(module: ModuleType) -> None:
            is_watched = module.__name__ == self._name  # A loader may serve a whole archive.
            if is_watched and self._before:
                self._before(spec)
            execute(module)
            if is_watched and self._after:
                self._after(module)

        loader.exec_module = execute_watched
