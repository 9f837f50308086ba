"""Where things are on disk, and writing files so that no reader sees half of one."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from rocm_matrix.util.errors import NoVerdict

_RETRY_SECONDS = (0.05, 0.5)
_JUNCTION_TAG = 0xA0000003


def shipped_matrices() -> Path:
    """Give the `matrices` folder: inside the package when installed, at the top of a checkout otherwise."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "matrices"
    return installed if installed.is_dir() else package.parents[1] / "matrices"


def user_path(typed: str | Path) -> Path:
    """Read a path that a user typed. A `~` that names no home folder stays, where pathlib would raise."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def home() -> Path | None:
    """Give the user's home folder. A container's or a service's user may have none."""
    folder = user_path("~")
    return folder if folder.is_absolute() else None


def cache_root(chosen: str | None = None) -> Path:
    """Give the folder for downloads, venvs and the results of recent runs.

    A user who has no cache folder, and cannot make one, gets a private temporary folder.
    """
    chosen = chosen or os.environ.get("ROCM_MATRIX_CACHE")
    if chosen:
        return user_path(chosen).absolute()
    user_folder = home()
    if user_folder and _is_store_python():
        return user_folder / ".cache" / "rocm-matrix"
    import platformdirs

    with contextlib.suppress(RuntimeError):
        usual = platformdirs.user_cache_path("rocm-matrix", appauthor=False, opinion=False)
        if usual.is_absolute() and _exists_or_can_be_made(usual):
            return usual
    return private_temporary_folder("rocm-matrix-cache")


def _is_store_python() -> bool:
    """Tell whether this is the Microsoft Store's Python. What it writes under AppData, uv cannot see."""
    return "PythonSoftwareFoundation.Python." in sys.base_prefix


def _exists_or_can_be_made(folder: Path) -> bool:
    for candidate in (folder, *folder.parents):
        if os.access(candidate, os.F_OK):
            return candidate.is_dir() and (candidate == folder or os.access(candidate, os.W_OK))
    return False


def private_temporary_folder(name: str) -> Path:
    """Make or find a folder among the temporary files that only this user can write to."""
    if sys.platform == "win32":  # Each user has a temporary folder of their own.
        folder = Path(tempfile.gettempdir(), name)
        folder.mkdir(exist_ok=True)
    else:
        folder = Path(tempfile.gettempdir(), f"{name}-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise NoVerdict(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    return folder


def fit_for_search_path(folder: Path) -> Path:
    """Give a name for a folder that can stand in PATH, which has no way to quote a `:`. If need be, it is a link."""
    if sys.platform == "win32" or os.pathsep not in str(folder):
        return folder
    links = private_temporary_folder("rocm-matrix-links")
    if os.pathsep in str(links):
        raise NoVerdict(f"{folder} and TMPDIR both have a `:`, which PATH cannot hold. Set TMPDIR to another folder.")
    link = links / short_digest(str(folder.absolute()))
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder.absolute())
    return link


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file whole or not at all, making its folder if need be."""
    if isinstance(content, str):
        content = content.encode("utf-8", errors="backslashreplace")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(content)
        rename_patiently(partial, path)
    except OSError as error:
        error.filename = str(path)  # A failed write names no file, and the temporary one would mean nothing.
        raise
    finally:
        partial.unlink(missing_ok=True)


def rename_patiently(source: Path, target: Path) -> None:
    """Rename a file or folder. Windows refuses that while a reader or a virus scanner has a file open."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def short_digest(text: str) -> str:
    """Make a file name for any text. It is short, since Windows limits the length of a path."""
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:16]


def long_path(path: Path) -> Path:
    """Spell a path so that Windows allows it, and those below it, more than 260 characters."""
    if sys.platform == "win32" and not str(path.absolute()).startswith("\\\\"):
        return Path(f"\\\\?\\{os.path.abspath(path)}")  # noqa: PTH100
    return path


def remove_tree(path: Path) -> list[OSError]:
    """Remove a file or a folder as far as that is possible, and give the error for each file that stays.

    Links are removed, and not followed. Read-only files and Windows paths of over 260 characters are no obstacle.
    """
    path = long_path(path)
    try:
        status = path.lstat()
        is_junction = getattr(status, "st_reparse_tag", 0) == _JUNCTION_TAG
        if not stat.S_ISDIR(status.st_mode) or is_junction:
            _remove_file(path, status)
            return []
        if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            path.chmod(status.st_mode | stat.S_IRWXU)
        failures = []
        for entry in path.iterdir():
            failures += remove_tree(entry)
        if not failures:
            path.rmdir()
        return failures
    except FileNotFoundError:
        return []
    except OSError as error:
        return [error]


def _remove_file(path: Path, status: os.stat_result) -> None:
    if sys.platform == "win32" and not status.st_mode & stat.S_IWRITE:
        path.chmod(stat.S_IWRITE)
    path.unlink()


def disk_usage(paths: Iterable[Path]) -> int:
    """Add up the sizes of the files at or under these paths. Hard links to one file count once."""
    sizes = {}
    for path in paths:
        for file in files_in(path):
            with contextlib.suppress(OSError):
                status = file.lstat()
                sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


def files_in(path: Path) -> Iterator[Path]:
    """Yield the files and links at or under a path. Links are not followed."""
    if path.is_symlink() or not path.is_dir():
        yield path
        return
    for folder, subfolders, names in os.walk(path):
        for name in (*names, *(name for name in subfolders if Path(folder, name).is_symlink())):
            yield Path(folder, name)
