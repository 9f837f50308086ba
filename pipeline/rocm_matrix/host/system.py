"""Reading the host's files and asking its programs. Nothing here raises, waits for ever or changes the host."""

from __future__ import annotations

import os
import stat
import sys
from pathlib import Path

from rocm_matrix.errors import UsageError
from rocm_matrix.records.host import Access
from rocm_matrix.text import decode, printable

SYSROOT = "ROCM_MATRIX_SYSROOT"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
ROCR_VISIBLE = "ROCR_VISIBLE_DEVICES"
HIP_VISIBLE = "HIP_VISIBLE_DEVICES"
CUDA_VISIBLE = "CUDA_VISIBLE_DEVICES"
VISIBILITY = (ROCR_VISIBLE, HIP_VISIBLE, CUDA_VISIBLE, "GPU_DEVICE_ORDINAL")
DEADLINE_SECONDS = 15.0
_MOST_BYTES = 1 << 20


def snapshot() -> Path | None:
    """The folder that stands in for `/`, if one is set. A mistyped one must not pass for a host without GPUs."""
    folder = os.environ.get(SYSROOT)
    if folder and not Path(folder).is_dir():
        raise UsageError(f"{SYSROOT}: {folder} is not a folder. Point it at a snapshot of a host, or unset it.")
    return Path(folder) if folder else None


def root() -> Path:
    return snapshot() or Path("/")


def read(path: Path) -> str:
    """A small text file; empty if it cannot be read."""
    try:
        if not path.is_file():  # Opening a pipe would wait for a writer.
            return ""
        with path.open("rb") as stream:
            return printable(decode(stream.read(_MOST_BYTES))).strip()
    except OSError:
        return ""


def children(folder: Path) -> list[Path]:
    """A folder's entries, with numbers in numeric order."""
    try:
        return sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name))
    except OSError:
        return []


def status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (OSError, ValueError):
        return None


def access(path: Path) -> Access:
    """Whether this user can read and write a device."""
    if (found := status(path)) is None:
        return "missing"
    if sys.platform == "win32" or snapshot() is None:
        return "ok" if os.access(path, os.R_OK | os.W_OK) else "denied"
    # Root may open any file of a snapshot, which says nothing about the host that it shows: go by the mode.
    shift = 6 if found.st_uid == os.geteuid() else 3 if in_group(found.st_gid) else 0
    needed = stat.S_IROTH | stat.S_IWOTH
    return "ok" if found.st_mode >> shift & needed == needed else "denied"


def in_group(gid: int) -> bool:
    return sys.platform != "win32" and gid in (os.getegid(), *os.getgroups())


def find_program(name: str, *folders: Path) -> str | None:
    import shutil

    search = os.pathsep.join([os.environ.get("PATH", os.defpath), *map(str, folders)])
    return shutil.which(name, path=search)


def ask(program: str | None, *arguments: str) -> str:
    """What a program prints before its deadline, whatever its exit status: hipInfo can list a GPU and then fail."""
    if program is None:
        return ""
    import contextlib
    import subprocess
    import tempfile

    # These would make it describe a disguise, or only some of the GPUs.
    env = {name: value for name, value in os.environ.items() if name not in (OVERRIDE, *VISIBILITY)}
    try:
        with tempfile.TemporaryFile() as output:  # A pipe would stay open for as long as any grandchild lives.
            child = subprocess.Popen(
                [program, *arguments], stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL, env=env
            )
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(DEADLINE_SECONDS)
            finally:
                child.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):  # One that is stuck in the driver never ends.
                    child.wait(1)
            output.seek(0)
            return printable(decode(output.read(_MOST_BYTES)))
    except OSError:
        return ""
