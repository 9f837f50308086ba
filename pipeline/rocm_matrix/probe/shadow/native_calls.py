"""Noticing when Python code hands tensors to an extension, whose kernels no dispatch mode sees."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

import torch

_TRUSTED_FOLDERS = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, Path(__file__).parent))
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
        if not is_known or getattr(function, "__name__", "") in _GIVE_AWAY_MEMORY:
            self.was_made = True
