"""Ending with the process that started this one."""

from __future__ import annotations

import contextlib
import importlib
import signal
import sys

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """See that a parent which is killed outright leaves no hung process on the GPU. On Windows, a job object does."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core of gigabytes takes longer than the check.
        with contextlib.suppress(ImportError, OSError, AttributeError):
            libc = importlib.import_module("ctypes").CDLL(None)
            libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
