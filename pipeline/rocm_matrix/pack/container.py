"""Docker or Podman: a container that is created, read as a tar stream and removed, and never started."""

from __future__ import annotations

import contextlib
import shutil
import tarfile
import uuid
from collections.abc import Iterator
from typing import IO, NamedTuple

from rocm_matrix import process
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.text import decode, shorten

_TIMEOUT_SECONDS = 120
#: `create` may have to pull tens of gigabytes.
_PULL_TIMEOUT_SECONDS = 6 * 3600
_ONE_VARIABLE_A_LINE = "{{range .Config.Env}}{{println .}}{{end}}"

#: An entry of the file system and, for a regular file, its content. That can be read until the next entry comes.
TarEntry = tuple[tarfile.TarInfo, IO[bytes] | None]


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
        if created.status != 0:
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
            if _run(engine, "image", "inspect", image).status == 0:
                return engine
    return engines[0]


def _run(*command: str, timeout: int = _TIMEOUT_SECONDS) -> process.Captured:
    completed = process.capture(command, timeout=timeout)
    if completed.status is None:
        raise NoVerdict(f"`{' '.join(command)}` did not end in {timeout} s. Check that the engine works.")
    return completed


def _quote(output: bytes) -> str:
    return shorten(decode(output).strip().rstrip("."), 1000)
