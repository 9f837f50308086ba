"""Fetching a lock's files, and installing exactly those bytes in one step."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from msgspec.structs import replace

from rocm_matrix import process
from rocm_matrix.errors import NoVerdict
from rocm_matrix.files import file_digest
from rocm_matrix.records.lock import Lock, LockedFile
from rocm_matrix.text import redact
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.store import Say, verified
from rocm_matrix.wheels.uv import Uv

#: The folder of a wheelhouse that holds the files.
FILES = "files"


class Fetched(NamedTuple):
    #: With every hash and size filled in.
    lock: Lock
    #: By URL.
    paths: dict[str, Path]


def fetch(lock: Lock, clients: Clients, say: Say, wheelhouse: Path | None = None) -> Fetched:
    """With a wheelhouse, the network is not touched."""
    files, paths = [], {}
    for file in lock.files:
        if wheelhouse:
            stored = verified(_in_wheelhouse(wheelhouse, file), file.sha256)
        else:
            # The lock may come from a host that has no mirror.
            stored = clients.store.fetch(clients.http.mirror.route(file.url), file.filename, file.sha256, say)
        size = stored.path.stat().st_size
        if file.role == "set" and not file.sha256 and file.size not in (None, size):
            raise NoVerdict(f"{file.url} has changed since it was locked: its size differs. Lock the cell again.")
        files.append(replace(file, sha256=stored.sha256, size=size))
        paths[file.url] = stored.path
    return Fetched(replace(lock, files=tuple(files)), paths)


def _in_wheelhouse(wheelhouse: Path, file: LockedFile) -> Path:
    if not (file.sha256 and file.sha256.isalnum()):
        raise NoVerdict(f"{wheelhouse} has no hash for {file.filename}. Make it again with `lock --download`.")
    return wheelhouse / FILES / file.sha256[:16] / Path(file.filename).name


def fill_wheelhouse(fetched: Fetched, wheelhouse: Path) -> None:
    for file in fetched.lock.files:
        target = _in_wheelhouse(wheelhouse, file)
        if not target.exists() or file_digest(target) != file.sha256:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as staging:
                # A copy, not a link: a change to the wheelhouse must not reach the store.
                Path(shutil.copyfile(fetched.paths[file.url], Path(staging) / "partial")).replace(target)


def pylock(files: Iterable[LockedFile], locate: Callable[[LockedFile], dict[str, str]] | None = None) -> str:
    """PEP 751. The files are found by URL, unless `locate` says otherwise."""
    packages = []
    for file in sorted(files, key=lambda file: file.name):
        place = locate(file) if locate else {"url": redact(file.url)}
        entry = {"name": file.filename, **place, "size": file.size, "hashes": {"sha256": file.sha256}}
        source: dict[str, Any] = {"wheels": [entry]} if file.filename.endswith(".whl") else {"sdist": entry}
        packages.append({"name": file.name, "version": file.version, **source})
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "rocm-matrix", "packages": packages})


def install(fetched: Fetched, uv: Uv, interpreter: Path, *options: str) -> process.Completed:
    """No index is consulted, so nothing but these files can get in. uv checks their hashes once more."""
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-") as name:
        work = Path(name)
        text = pylock(fetched.lock.installed, lambda file: {"path": str(fetched.paths[file.url])})
        (work / "pylock.toml").write_text(text, encoding="utf-8")
        (tools := work / "tools").mkdir()
        for file in fetched.lock.files:
            if file.role == "build":
                shutil.copy2(fetched.paths[file.url], tools)
        command = ["install", "--requirements=pylock.toml", f"--python={os.fspath(interpreter)}", *options]
        command.append("--preview-features=pylock")
        return uv.pip(*command, offline=True, links=tools, env=fetched.lock.build_env, cwd=work)
