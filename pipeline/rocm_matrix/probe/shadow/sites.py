"""Where in the user's program a call is made: the file, the line, and the path of the module."""

from __future__ import annotations

import functools
import os
import re
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..comparison.running import encode

_MODULE_CALL = "_call_impl"
_BACKWARD_CALL = "_engine_run_backward"
_MOST_REMEMBERED = 50_000
_NEVER_NAMED = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, Path(__file__).parent))
_GENERATED = ("<frozen", "<eval_with_key>", "torchinductor")
_STANDARD_LIBRARY = Path(os.__file__).parent
# The references to a frame's dictionary of variables while `_variables_of` counts them, if the program holds none.
_OWN_REFERENCES = 3


class Site(NamedTuple):
    #: `main.py:12 in vae.decoder.conv_in`, or empty.
    text: str
    label: bytes


class Sites:
    """Finds the site of the running call. This runs for every call of a program, so it remembers what it can."""

    def __init__(self) -> None:
        #: With each site go its code and a weak reference to its module, since their identities are the key.
        self._sites: dict[tuple[int, int, int], tuple[Site, Any, Any]] = {}
        self._paths: dict[int, tuple[Any, str]] = {}
        self._backward_pass = (-1, Site("", encode("")))

    def current(self) -> Site:
        """Return the site of this thread's call or, for a call that autograd makes, that of the backward pass."""
        task = torch._C._current_graph_task_id()
        if task == -1 or _runs_users_code_in_backward_pass():
            return self._site_of(sys._getframe(1))
        if task != self._backward_pass[0]:
            self._backward_pass = (task, self._site_of(_start_of_backward_pass()))
        return self._backward_pass[1]

    def _site_of(self, innermost: FrameType) -> Site:
        line_frame = None
        module_frame = None
        frame: FrameType | None = innermost
        while frame is not None and (line_frame is None or module_frame is None):
            code = frame.f_code
            if code.co_name == _MODULE_CALL:
                module_frame = module_frame or frame
            elif line_frame is None and _is_users(code.co_filename):
                line_frame = frame
            frame = frame.f_back
        line_frame = line_frame or _first_of_a_library(innermost)
        module = module_frame.f_locals.get("self") if module_frame else None

        key = (id(line_frame.f_code), line_frame.f_lasti, id(module))
        known = self._sites.get(key)
        if known is None or (module is not None and known[2]() is not module):
            known = self._remember(key, line_frame, module_frame, module)
        return known[0]

    def _remember(self, key: Any, frame: FrameType, module_frame: FrameType | None, module: Any) -> Any:
        if len(self._sites) >= _MOST_REMEMBERED:
            self._sites.clear()
            self._paths.clear()
        text = f"{_shown(frame.f_code.co_filename)}:{frame.f_lineno}"
        if module_frame and _is_module(module):
            text += f" in {self._path_of(module, module_frame)}"
        alive = weakref.ref(module) if _is_module(module) else lambda: None
        self._sites[key] = (Site(text, encode(text)), frame.f_code, alive)
        return self._sites[key]

    def _known_path(self, module: Any) -> str | None:
        alive, path = self._paths.get(id(module), (None, None))
        return path if alive and alive() is module else None

    def _path_of(self, module: Any, module_frame: FrameType) -> str:
        """Name a module by its path from the outermost one that is running."""
        if self._known_path(module) is None:
            root, name = self._root_of(module, module_frame)
            for path, part in root.named_modules(prefix=name):
                self._paths[id(part)] = (weakref.ref(part), path.replace("._orig_mod", ""))
            if self._known_path(module) is None:  # It was made on the way, and belongs to no other.
                self._paths[id(module)] = (weakref.ref(module), f"{name}.{type(module).__name__}")
        return self._paths[id(module)][1]

    def _root_of(self, module: Any, module_frame: FrameType) -> tuple[Any, str]:
        """Return the nearest running module that has a path, or else the outermost with the program's name for it."""
        root = module
        named = None
        for frame in _outward(module_frame):
            variables = _variables_of(frame)
            owner = variables.pop("self", None)
            if _is_module(owner) and owner is not root:
                path = self._known_path(owner)
                if path is not None:
                    return owner, path
                root = owner
                named = None
            elif named is None and not frame.f_code.co_filename.startswith(_NEVER_NAMED):
                attributes = {} if _is_module(owner) else getattr(owner, "__dict__", {})
                named = _variable_holding(root, {**frame.f_globals, **attributes, **variables})
        return named or (root, type(root).__name__)


def last_line_of_the_user(traceback: str) -> str | None:
    """Return the innermost `FILE:LINE` of the user's code in the text of a traceback."""
    for filename, line in reversed(re.findall(r'File "(.+)", line (\d+)', traceback)):
        if _is_users(filename):
            return f"{_shown(filename)}:{line}"
    return None


def _is_module(value: Any) -> bool:
    return issubclass(type(value), torch.nn.Module)  # `isinstance` would run the code of a proxy.


def _variable_holding(module: Any, variables: dict[str, Any]) -> tuple[Any, str] | None:
    """Find the largest model among some variables that a module is a part of, and the variable's name."""
    holders = []
    for name, value in variables.items():
        parts = list(value.modules()) if _is_module(value) and "_modules" in vars(value) else []
        if any(part is module for part in parts):
            holders.append((len(parts), str(name), value))
    if not holders:
        return None
    _, name, value = max(holders, key=lambda holder: holder[0])
    return value, name


def _variables_of(frame: FrameType) -> dict[str, Any]:
    """Copy a frame's variables. Before Python 3.13, reading them leaves a copy that would keep their tensors alive."""
    left_behind = frame.f_locals
    variables = dict(left_behind)
    is_function = frame.f_code.co_name != "<module>" and left_behind is not frame.f_globals
    if is_function and sys.version_info < (3, 13) and sys.getrefcount(left_behind) <= _OWN_REFERENCES:
        for name in frame.f_code.co_varnames:
            left_behind.pop(name, None)
    return variables


def _outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _runs_users_code_in_backward_pass() -> bool:
    """Tell whether autograd has called the user's code: a hook, a function's `backward` or a checkpointed block."""
    for frame in _outward(sys._getframe()):
        if frame.f_code.co_name == _BACKWARD_CALL:
            break
        if _is_users(frame.f_code.co_filename):
            return True
    return False


def _start_of_backward_pass() -> FrameType:
    for innermost in (sys._getframe(), *sys._current_frames().values()):
        for frame in _outward(innermost):
            if frame.f_code.co_name == _BACKWARD_CALL:
                return frame
    return sys._getframe()


def _first_of_a_library(innermost: FrameType) -> FrameType:
    """Choose a frame for a program that is installed, and so has no file of the user's."""
    named = (frame for frame in _outward(innermost) if not frame.f_code.co_filename.startswith(_NEVER_NAMED))
    return next(named, innermost)


@functools.cache
def _is_users(filename: str) -> bool:
    """Tell whether a file belongs neither to Python nor to an installed package."""
    if filename.startswith(_NEVER_NAMED) or any(mark in filename for mark in _GENERATED):
        return False
    folders = Path(filename).parents
    if _STANDARD_LIBRARY in folders:
        return False
    return not any(_holds_packages(folder) for folder in folders if str(folder) in sys.path[1:])


@functools.cache
def _holds_packages(folder: Path) -> bool:
    return any(folder.glob("*.dist-info"))


def _shown(filename: str) -> str:
    try:
        return str(Path(filename).relative_to(Path.cwd()))
    except (ValueError, OSError):
        return filename
