"""Asking the host's own programs about its GPUs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.host.visibility import gpu_variables
from rocm_matrix.text import decode, printable

DEADLINE_SECONDS = 15.0


def ask(name: str, *arguments: str, folders: Sequence[Path] = ()) -> str:
    """Run a program from the PATH or from `folders`, and return what it prints before its deadline.

    The exit status is ignored, since hipInfo can list a GPU and then fail. A program that is not there prints nothing.
    """
    from rocm_matrix import process  # Listing the cells of a Linux host needs neither this nor psutil.

    search_path = [os.environ.get("PATH", os.defpath), *map(str, folders)]
    program = shutil.which(name, path=os.pathsep.join(search_path))
    if program is None:
        return ""
    # These would make it describe another target, or only some of the GPUs.
    misleading = gpu_variables(os.environ)
    env = {variable: value for variable, value in os.environ.items() if variable not in misleading}
    try:
        captured = process.capture([program, *arguments], env=env, timeout=DEADLINE_SECONDS)
    except OSError:
        return ""
    return printable(decode(captured.stdout))
