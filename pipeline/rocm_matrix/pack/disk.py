"""The files of an environment on this host."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.pack.installed import File, Refused, prefix_of


class Disk:
    def __init__(self) -> None:
        self._bounds: dict[str, tuple[str, ...]] = {}

    def find(self, path: str, site: str) -> File | None:
        if site not in self._bounds:
            folders = (os.path.realpath(f"{folder}/") for folder in (site, prefix_of(site)))
            self._bounds[site] = tuple(folder.rstrip(os.sep) + os.sep for folder in folders)
        if not (real := os.path.realpath(path)).startswith(self._bounds[site]):
            raise Refused(
                f"{path} is a link to {real}, outside its environment. "
                "Replace it with a copy, or reinstall the package without symbolic links."
            )
        try:
            mode = Path(real).stat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None
        return File(Path(real), bool(mode & 0o111)) if stat.S_ISREG(mode) else None

    def under(self, folder: str) -> Iterator[str]:
        for inner, _, names in os.walk(folder):
            start = Path(inner).as_posix()
            yield from (f"{start}/{name}" for name in names)
