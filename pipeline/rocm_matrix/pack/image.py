"""The files of a container image. Docker or Podman creates a container, which is read as a tar stream and never run.

Links are followed in memory, inside the image. Fetched files are stored under numbers, so that no name or link
of the image reaches this host's disk.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
import shutil
import tarfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from rocm_matrix.pack.installed import File
from rocm_matrix.util import process
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.text import decode, shorten

_TIMEOUT_SECONDS = 120
#: `create` may have to pull tens of gigabytes.
_PULL_TIMEOUT_SECONDS = 6 * 3600
_ONE_VARIABLE_A_LINE = "{{range .Config.Env}}{{println .}}{{end}}"
#: An entry of the file system and, for a regular file, its content. That can be read until the next entry comes.
TarEntry = tuple[tarfile.TarInfo, IO[bytes] | None]
_PACKAGE_DESCRIPTION = re.compile(
    r"(?P<folder>.*\.(?:dist|egg)-info)/(?:METADATA|PKG-INFO|WHEEL|RECORD|entry_points\.txt|direct_url\.json)"
)
_WHEEL_FILE = re.compile(r".*/(?:\w[\w.+!-]*\.whl|rocm-[\w.+]+\.tar\.gz)", re.ASCII)
_MOST_LINKS_IN_A_PATH = 40


class Container(NamedTuple):
    engine: str
    name: str
    image: str

    def search_path(self) -> list[str]:
        """Give the folders of the image's PATH."""
        inspected = _run(self.engine, "container", "inspect", "--format", _ONE_VARIABLE_A_LINE, self.name)
        for line in decode(inspected.stdout).splitlines():
            if line.startswith("PATH="):
                return line.removeprefix("PATH=").split(":")
        return []

    @contextlib.contextmanager
    def export(self) -> Iterator[Iterator[TarEntry]]:
        """Stream the entries of the container's file system."""
        with process.streaming([self.engine, "export", self.name]) as stream:
            try:
                yield _read_entries(stream.stdout)
            except tarfile.TarError as error:
                failure = str(error)
            else:
                # A stream that breaks off between two entries looks whole, so the exit status decides.
                status = stream.finish(_TIMEOUT_SECONDS)
                if status == 0:
                    return
                failure = process.describe_end(status, _TIMEOUT_SECONDS)
            reason = _quote(stream.stderr()) or failure
        raise NoVerdict(f"{self.engine} could not export {self.image}: {reason}. Check its storage, then retry.")


def _read_entries(stream: IO[bytes]) -> Iterator[TarEntry]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16, encoding="utf-8") as archive:
        while entry := archive.next():
            content = archive.extractfile(entry) if entry.isreg() else None
            yield entry, content
            archive.members.clear()  # type: ignore[attr-defined]  # Otherwise it keeps a million entries.


@contextlib.contextmanager
def created_container(image: str, engine: str | None) -> Iterator[Container]:
    """Create a container of an image, and remove it afterwards."""
    if not image or image.startswith("-"):
        raise UsageError(f"--image: {image!r} is not the name of an image. Give one such as rocm/pytorch:latest.")
    container = Container(_choose_engine(image, engine), f"rocm-matrix-pack-{uuid.uuid4().hex[:12]}", image)
    try:
        # An image without a command cannot be created unless it is given one.
        arguments = ("create", "--name", container.name, "--entrypoint", "/never-run", image)
        created = _run(container.engine, *arguments, timeout=_PULL_TIMEOUT_SECONDS)
        if created.exit_code != 0:
            raise NoVerdict(
                f"{container.engine} could not open {image}: {_quote(created.stderr)}. "
                "Check the name and that the engine works, or choose the other one with --engine."
            )
        yield container
    finally:
        with contextlib.suppress(NoVerdict):
            _run(container.engine, "rm", "--volumes", container.name)


def _choose_engine(image: str, named: str | None) -> str:
    """Find the engine that was named or, of Podman and Docker, the one that has the image."""
    if named:
        path = shutil.which(named)
        if not path:
            raise UsageError(f"--engine: there is no program {named}. Name podman or docker, or its path.")
        return path
    engines = [path for path in (shutil.which("podman"), shutil.which("docker")) if path]
    if not engines:
        raise NoVerdict("--image needs Podman or Docker, and neither is on PATH. Install one, or give --engine PATH.")
    if len(engines) > 1:
        for engine in engines:
            if _run(engine, "image", "inspect", image).exit_code == 0:
                return engine
    return engines[0]


def _run(*command: str, timeout: int = _TIMEOUT_SECONDS) -> process.Captured:
    completed = process.capture(command, timeout=timeout)
    if completed.exit_code is None:
        raise NoVerdict(f"`{' '.join(command)}` did not end in {timeout} s. Check that the engine works.")
    return completed


def _quote(output: bytes) -> str:
    return shorten(decode(output).strip().rstrip("."), 1000)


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
