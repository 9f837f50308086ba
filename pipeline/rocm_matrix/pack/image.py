"""The files of a container image.

Links are followed in memory, inside the image. Fetched files are stored under numbers, so that no name or link
of the image reaches this host's disk.
"""

from __future__ import annotations

import posixpath
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from rocm_matrix.pack.container import Container
from rocm_matrix.pack.installed import File

_PACKAGE_DESCRIPTION = re.compile(
    r"(?P<folder>.*\.(?:dist|egg)-info)/(?:METADATA|PKG-INFO|WHEEL|RECORD|entry_points\.txt|direct_url\.json)"
)
_WHEEL_FILE = re.compile(r".*/(?:\w[\w.+!-]*\.whl|rocm-[\w.+]+\.tar\.gz)", re.ASCII)
_MOST_LINKS_IN_A_PATH = 40


class Image:
    """An image, as a `FileSystem`. Making one reads the image once, and `fetch` reads it once more."""

    def __init__(self, container: Container, staging: Path) -> None:
        self.container = container
        self.name = container.image
        self.symlinks: dict[str, str] = {}
        self.hard_links: dict[str, str] = {}
        #: The `.dist-info` and `.egg-info` folders.
        self.info_folders: set[str] = set()
        #: The files that are wheels already.
        self.wheel_files: list[str] = []
        self._staging = staging
        self._stored: dict[str, File] = {}
        self._stored_count = 0
        self._listed: list[str] = []
        with container.export() as entries:
            for entry, content in entries:
                self._index(entry, content)

    def _index(self, entry: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        path = absolute(entry.name)
        if entry.issym():
            self.symlinks[path] = entry.linkname
        elif entry.islnk():
            self.hard_links[path] = absolute(entry.linkname)
        description = _PACKAGE_DESCRIPTION.fullmatch(path)
        if description:
            self.info_folders.add(description["folder"])
            if content:
                self._store(path, entry, content)
        elif _WHEEL_FILE.fullmatch(path) and not entry.isdir():
            self.wheel_files.append(path)

    def resolve(self, path: str) -> str:
        """Follow symbolic links, with the image as the root. Links that go in a circle give the empty string."""
        resolved = ""
        remaining = path.split("/")
        links_followed = 0
        while remaining:
            part = remaining.pop(0)
            target = self.symlinks.get(f"{resolved}/{part}")
            if part == "..":
                resolved = resolved.rpartition("/")[0]
            elif target is not None:
                links_followed += 1
                if links_followed > _MOST_LINKS_IN_A_PATH:
                    return ""
                if target.startswith("/"):
                    resolved = ""
                remaining = [*target.split("/"), *remaining]
            elif part not in ("", "."):
                resolved = f"{resolved}/{part}"
        return resolved or "/"

    def find(self, path: str, site: str = "") -> File | None:
        return self._stored.get(self._entry_with_content(path))

    def under(self, folder: str) -> Iterator[str]:
        return (path for path in self._listed if path.startswith(f"{folder}/"))

    def stored_under(self, folder: str) -> dict[str, File]:
        """Give the regular files of a fetched tree, by path. `folder` ends in a slash."""
        return {path: file for path, file in self._stored.items() if path.startswith(folder)}

    def fetch(self, paths: Iterable[str], listed_folders: Iterable[str], tree: str | None = None) -> None:
        """Make `find` work for these paths, `under` for these folders, and `stored_under` for the tree."""
        wanted = {self._entry_with_content(path) for path in paths} - set(self._stored)
        listed_prefixes = tuple(f"{folder}/" for folder in listed_folders)
        with self.container.export() as entries:
            for entry, content in entries:
                path = absolute(entry.name)
                if path.startswith(listed_prefixes) and not entry.isdir():
                    self._listed.append(path)
                is_in_tree = tree is not None and path.startswith(tree)
                if content and (path in wanted or is_in_tree):
                    self._store(path, entry, content)

    def _entry_with_content(self, path: str) -> str:
        real_path = self.resolve(path)
        return self.hard_links.get(real_path, real_path)

    def _store(self, path: str, entry: tarfile.TarInfo, content: IO[bytes]) -> None:
        self._stored_count += 1
        file = File(self._staging / str(self._stored_count), executable=bool(entry.mode & 0o111))
        with file.path.open("xb") as target:
            shutil.copyfileobj(content, target, 1 << 20)
        self._stored[path] = file


def absolute(name: str) -> str:
    """Turn a name in the image into an absolute path without `..`. None can lead above the root."""
    return posixpath.normpath("/" + name.lstrip("/"))
