"""Telling this tool's files in `OUT/junit/` from those that a user keeps there.

Each of ours names itself in its root element. So a copy under another name is the user's, like any other file.
"""

from __future__ import annotations

from pathlib import Path

FOLDER = "junit"
_HEAD_BYTES = 400


def root_name(file_name: str) -> str:
    """Return the `name` of the root element that marks a file of this name as ours."""
    return f"rocm-matrix: {file_name}"


def own_files(out: Path) -> list[Path]:
    """List the files that a report wrote into the JUnit folder of `out`."""
    return sorted(filter(_is_ours, (out / FOLDER).glob("*.xml")))


def remove_own_files(out: Path) -> None:
    for path in own_files(out):
        path.unlink(missing_ok=True)


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return f'<testsuites name="{root_name(path.name)}"' in head.decode(errors="replace")
