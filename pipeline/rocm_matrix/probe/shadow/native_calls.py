"""Noticing when Python code hands tensors to an extension, whose kernels no dispatch mode sees."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

import torch

_PROBE_FOLDER = f"{Path(__file__).parent.parent}{os.sep}"
_TRUSTED_FOLDERS = (f"{Path(torch.__file__).parent}{os.sep}", _PROBE_FOLDER)
_GIVE_AWAY_MEMORY = ("data_ptr", "_to_dlpack")


class NativeCalls:
    """Watches the present thread, from its creation until `stop`."""

    def __init__(self) -> None:
        self._earlier = sys.getprofile()
        self._outer = getattr(self._earlier, "__self__", None)
        #: Whether such a call was made, or may have been: a profiler of the program's leaves no room to watch.
        self.was_made: bool = self._earlier is not None and not isinstance(self._outer, NativeCalls)
        #: While this is set, calls do not count.
        self.is_paused = False
        if not self.was_made:
            sys.setprofile(self._notice)

    def stop(self) -> None:
        if sys.getprofile() == self._notice:
            sys.setprofile(self._earlier)
        if isinstance(self._outer, NativeCalls):
            self._outer.was_made |= self.was_made

    def _notice(self, frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call" or self.is_paused or frame.f_code.co_filename.startswith(_TRUSTED_FOLDERS):
            return
        if frame.f_globals.get("__name__", "").startswith("triton."):  # Its launches are seen in another way.
            return
        package = str(getattr(function, "__module__", None) or "builtins").partition(".")[0]
        is_known = package == "torch" or package in sys.stdlib_module_names
        is_native = not is_known or getattr(function, "__name__", "") in _GIVE_AWAY_MEMORY
        if is_native and not _is_importing(frame):
            self.was_made = True


def _is_importing(frame: FrameType | None) -> bool:
    """Tell whether the watched code is importing a module, as torch does in a program's first custom operator."""
    while frame is not None and not frame.f_code.co_filename.startswith(_PROBE_FOLDER):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False
