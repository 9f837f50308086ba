"""Where on this host environments keep old packages for an undo, so that `clean` can name them."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from rocm_matrix.environment.journal import OLD, STATE_FOLDER
from rocm_matrix.util.files import disk_usage, short_digest, write_atomically

_LIST = "environments"


def remember_environment(cache: Path, top: Path) -> None:
    with contextlib.suppress(OSError):
        write_atomically(cache / _LIST / short_digest(str(top)), os.fsencode(top))


def kept_copies(cache: Path) -> dict[Path, int]:
    """Return the bytes that each environment keeps. The current folder is searched too, for one that was moved."""
    tops = {Path(os.fsdecode(entry.read_bytes())) for entry in (cache / _LIST).glob("[0-9a-f]*")}
    with contextlib.suppress(OSError):
        tops.update(Path.cwd().iterdir())
    sizes = {}
    for top in sorted(tops):
        with contextlib.suppress(OSError):
            sizes[top] = disk_usage((top / STATE_FOLDER).glob(f"*/{OLD}"))
    return {top: size for top, size in sizes.items() if size}
