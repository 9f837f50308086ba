"""The files of an environment on this host."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from rocm_matrix.pack.installed import CannotPack, File, prefix_of


class Disk:
    """This host's disk, as a `FileSystem`."""

    def __init__(self) -> None:
        self._allowed_by_site: dict[str, tuple[str, ...]] = {}

    def find(self, path: str, site: str) -> File | None:
        real_path = os.path.realpath(path)
        if not real_path.startswith(self._allowed_folders(site)):
            raise CannotPack(
                f"{path} is a link to {real_path}, outside its environment. "
                "Replace it with a copy, or reinstall the package without symbolic links."
            )
        try:
            mode = Path(real_path).stat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(mode):
            return None
        return File(Path(real_path), executable=bool(mode & 0o111))

    def under(self, folder: str) -> Iterator[str]:
        for subfolder, _, names in os.walk(folder):
            for name in names:
                yield Path(subfolder, name).as_posix()

    def _allowed_folders(self, site: str) -> tuple[str, ...]:
        """Give the real paths of `site` and of its environment, each ending in a separator."""
        if site not in self._allowed_by_site:
            real_paths = [os.path.realpath(f"{folder}/") for folder in (site, prefix_of(site))]
            self._allowed_by_site[site] = tuple(path.rstrip(os.sep) + os.sep for path in real_paths)
        return self._allowed_by_site[site]
