"""Docker or Podman: a container that is created, read as a tar stream and removed, and never started."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import tarfile
import tempfile
import uuid
from collections.abc import Iterator
from typing import IO, NamedTuple

import msgspec

from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.text import decode, shorten

_PATIENCE = 120
#: `create` may have to pull tens of gigabytes.
_PULL_PATIENCE = 6 * 3600


class Container(NamedTuple):
    engine: str
    name: str
    image: str

    def search_path(self) -> list[str]:
        """The image's PATH."""
        ended = _run(self.engine, "container", "inspect", "--format", "{{json .Config.Env}}", self.name)
        try:
            variables = msgspec.json.decode(ended.stdout, type=list[str])
        except msgspec.DecodeError:
            return []
        return next((line[5:].split(":") for line in variables if line.startswith("PATH=")), [])

    @contextlib.contextmanager
    def export(self) -> Iterator[Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]]:
        """Each entry of the file system, with the content of a regular file, which is good until the next entry."""
        command = [self.engine, "export", self.name]
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            assert process.stdout
            try:
                yield _entries(process.stdout)
                while process.stdout.read(1 << 20):
                    pass
                # A stream that breaks off between two entries looks whole.
                failure = f"exit code {process.returncode}" if process.wait(_PATIENCE) else ""
            except (tarfile.TarError, subprocess.TimeoutExpired) as error:
                failure = str(error)
            finally:
                process.kill()
            if failure:
                errors.seek(0)
                said = _said(errors.read(1 << 16)) or failure
                raise NoVerdict(f"{self.engine} could not export {self.image}: {said}. Check its storage, then retry.")


def _entries(stream: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16, encoding="utf-8") as archive:
        while entry := archive.next():
            yield entry, archive.extractfile(entry) if entry.isreg() else None
            archive.members.clear()  # type: ignore[attr-defined]  # Or it remembers a million entries.


@contextlib.contextmanager
def created(image: str, engine: str | None) -> Iterator[Container]:
    if not image or image.startswith("-"):
        raise UsageError(f"--image: {image!r} is not the name of an image. Give one such as rocm/pytorch:latest.")
    container = Container(_choose(image, engine), f"rocm-matrix-pack-{uuid.uuid4().hex[:12]}", image)
    try:
        # An image without a command cannot be created unless it is given one.
        arguments = ("create", "--name", container.name, "--entrypoint", "/never-run", image)
        if (ended := _run(container.engine, *arguments, timeout=_PULL_PATIENCE)).returncode:
            raise NoVerdict(
                f"{container.engine} could not open {image}: {_said(ended.stderr)}. "
                "Check the name and that the engine works, or choose the other one with --engine."
            )
        yield container
    finally:
        with contextlib.suppress(NoVerdict):
            _run(container.engine, "rm", "--volumes", container.name)


def _choose(image: str, engine: str | None) -> str:
    engines = [path for name in ([engine] if engine else ["podman", "docker"]) if (path := shutil.which(name))]
    if not engines:
        if engine:
            raise UsageError(f"--engine: there is no program {engine}. Name podman or docker, or its path.")
        raise NoVerdict("--image needs Podman or Docker, and neither is on PATH. Install one, or give --engine PATH.")
    if len(engines) == 1:
        return engines[0]
    return next((each for each in engines if not _run(each, "image", "inspect", image).returncode), engines[0])


def _run(*command: str, timeout: int = _PATIENCE) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        raise NoVerdict(f"`{' '.join(command)}` did not end in {timeout} s. Check that the engine works.") from None


def _said(output: bytes) -> str:
    return shorten(decode(output).strip().rstrip("."), 1000)
