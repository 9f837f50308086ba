"""The files of a container image.

Links are followed in memory, inside the image. What is fetched lies under numbers, so no name or link of
the image reaches this host's disk, except in `Tree`, which checks each one.
"""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from rocm_matrix.errors import UsageError
from rocm_matrix.pack.engine import Container
from rocm_matrix.pack.installed import File

_DESCRIPTION = re.compile(
    r"(.*\.(?:dist|egg)-info)/(?:METADATA|PKG-INFO|WHEEL|RECORD|entry_points\.txt|direct_url\.json)"
)
_READY = re.compile(r".*/(?:\w[\w.+!-]*\.whl|rocm-[\w.+]+\.tar\.gz)", re.ASCII)
_NOT_ON_WINDOWS = re.compile(r'[\\:*?"<>|]|[. ](?:/|$)|(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)', re.IGNORECASE)


class Image:
    """Reads the image once for its links and package descriptions. `fetch` reads it once more."""

    def __init__(self, container: Container, staging: Path) -> None:
        self.container, self._staging = container, staging
        self.symlinks: dict[str, str] = {}
        self.hard_links: dict[str, str] = {}
        self._fetched: dict[str, File] = {}
        self._listed: list[str] = []
        self._count = 0
        #: The `.dist-info` folders, and the files that are wheels already.
        self.infos: set[str] = set()
        self.ready: list[str] = []
        for path, entry, content in self._entries():
            if entry.issym():
                self.symlinks[path] = entry.linkname
            elif entry.islnk():
                self.hard_links[path] = absolute(entry.linkname)
            if described := _DESCRIPTION.fullmatch(path):
                self.infos.add(described[1])
                if content:
                    self._keep(path, entry, content)
            elif _READY.fullmatch(path) and not entry.isdir():
                self.ready.append(path)

    def resolve(self, path: str) -> str:
        """As realpath, with the image as the root. Links that go in a circle lead to the empty string."""
        done, todo, hops = "", path.split("/")[::-1], 0
        while todo:
            if (part := todo.pop()) == "..":
                done = done.rpartition("/")[0]
            elif (target := self.symlinks.get(f"{done}/{part}")) is not None:
                if (hops := hops + 1) > 40:
                    return ""
                done = "" if target.startswith("/") else done
                todo += target.split("/")[::-1]
            elif part not in ("", "."):
                done = f"{done}/{part}"
        return done or "/"

    def find(self, path: str, site: str = "") -> File | None:
        return self._fetched.get(self._holder(path))

    def under(self, folder: str) -> Iterator[str]:
        return (path for path in self._listed if path.startswith(f"{folder}/"))

    def fetch(self, paths: Iterable[str], folders: Iterable[str], tree: Tree | None) -> None:
        """Make `find` work for these paths and `under` for these folders, and copy the tree."""
        linked = [path for path in self.hard_links if tree and tree.holds(path)]
        wanted = {self._holder(path) for path in (*paths, *linked)} - set(self._fetched)
        listed = tuple(f"{folder}/" for folder in folders)
        for path, entry, content in self._entries():
            if path.startswith(listed) and not entry.isdir():
                self._listed.append(path)
            if content and (path in wanted or (tree and tree.holds(path))):
                file = self._keep(path, entry, content)
                if tree and tree.holds(path):
                    tree.add(path, file)
        if tree:
            tree.add_links(self, linked)

    def _holder(self, path: str) -> str:
        """The entry that has the bytes."""
        real = self.resolve(path)
        return self.hard_links.get(real, real)

    def _keep(self, path: str, entry: tarfile.TarInfo, content: IO[bytes]) -> File:
        self._count += 1
        self._fetched[path] = file = File(self._staging / str(self._count), bool(entry.mode & 0o111))
        with file.path.open("xb") as target:
            shutil.copyfileobj(content, target, 1 << 20)
        return file

    def _entries(self) -> Iterator[tuple[str, tarfile.TarInfo, IO[bytes] | None]]:
        with self.container.export() as entries:
            yield from ((absolute(entry.name), entry, content) for entry, content in entries)


def absolute(name: str) -> str:
    """No `..` is left in this, and none has led above the root."""
    return posixpath.normpath("/" + name.lstrip("/"))


class Tree:
    """A folder of the image, copied under its own names. Links are made last, so nothing is written through one."""

    def __init__(self, root: str, copy: Path) -> None:
        self._root, self.copy = root.rstrip("/") + "/", copy.resolve()
        self.files = 0
        self.left_out: list[str] = []

    def holds(self, path: str) -> bool:
        return path.startswith(self._root)

    def add(self, path: str, file: File) -> None:
        if place := self._make_room(path):
            try:
                os.link(file.path, place)
            except OSError:  # Not every file system has hard links.
                shutil.copyfile(file.path, place)
            place.chmod(0o755 if file.executable else 0o644)
            self.files += 1

    def add_links(self, image: Image, hard_links: list[str]) -> None:
        for path in hard_links:
            if file := image.find(path):
                self.add(path, file)
            else:
                self.left_out.append(path)
        if not self.files:
            raise UsageError(f"--copy-rocm: {image.container.image} has no files in {self._root}. Name ROCm's folder.")
        for path in filter(self.holds, image.symlinks):
            real = image.resolve(path)
            target = self._place(real) if self.holds(f"{real}/") else None
            if not target or not target.exists():
                self.left_out.append(path)
            elif place := self._make_room(path):
                try:
                    place.symlink_to(os.path.relpath(target, place.parent), target.is_dir())
                except OSError:  # Windows keeps symbolic links for privileged users.
                    if file := image.find(real):
                        self.add(path, file)
                    else:
                        self.left_out.append(path)

    def _place(self, path: str) -> Path | None:
        inner = path[len(self._root) :]
        return None if os.name == "nt" and _NOT_ON_WINDOWS.search(inner) else self.copy / inner

    def _make_room(self, path: str) -> Path | None:
        place = self._place(path)
        # A file system that ignores case can make one entry the parent or the twin of another.
        if place and place.parent.resolve() == place.parent and not os.path.lexists(place):
            try:
                place.parent.mkdir(parents=True, exist_ok=True)
                return place
            except (FileExistsError, NotADirectoryError):
                pass
        self.left_out.append(path)
        return None
