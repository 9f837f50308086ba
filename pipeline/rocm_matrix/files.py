"""Where things lie on disk, and writing files so that no reader sees half of one."""

from __future__ import annotations

import hashlib
import os
import time
import uuid
from pathlib import Path


def shipped_matrices() -> Path:
    """The `matrices` folder: inside the package when installed, at the top of a checkout otherwise."""
    package = Path(__file__).resolve().parent
    installed = package / "matrices"
    return installed if installed.is_dir() else package.parents[1] / "matrices"


def cache_root(chosen: str | None = None) -> Path:
    """The folder for downloads, venvs and the history of runs."""
    chosen = chosen or os.environ.get("ROCM_MATRIX_CACHE")
    if chosen:
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("rocm-matrix", appauthor=False, opinion=False)


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(content.encode("utf-8") if isinstance(content, str) else content)
        for patience in (0.05, 0.5, None):
            try:
                partial.replace(path)
                return
            except PermissionError:  # Windows refuses while a reader or a virus scanner has the file open.
                if patience is None:
                    raise
                time.sleep(patience)
    except OSError as error:
        error.filename = str(path)  # A failed write names no file, and the temporary one would mean nothing.
        raise
    finally:
        partial.unlink(missing_ok=True)


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def short_digest(text: str) -> str:
    """A file name for any text; short, since Windows limits the length of a path."""
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:16]
