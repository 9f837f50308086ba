"""Getting all files of a lock onto this host's disk, from their servers or from a wheelhouse."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.results.lock import Lock, LockedFile
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import file_digest
from rocm_matrix.util.live import DownloadProgress, ProgressLines, Say
from rocm_matrix.util.redaction import HIDDEN, restore_path_token
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.store import RemoteFile
from rocm_matrix.wheels.net.urls import is_well_formed

#: The folder of a wheelhouse that holds the files.
FILES = "files"


class Fetched(NamedTuple):
    #: With every hash and size filled in.
    lock: Lock
    #: By URL.
    paths: dict[str, Path]
    #: Checks every byte again, and replaces a damaged copy. Call it before blaming a file.
    recheck: Callable[[], None] = lambda: None


def fetch(
    lock: Lock,
    clients: Clients,
    say: Say,
    wheelhouse: Path | None = None,
    *,
    progress: DownloadProgress | None = None,
    rehash: bool = False,
    cancelled: threading.Event | None = None,
) -> Fetched:
    """Return a lock's files, each checked against its hash. With a wheelhouse, the network is not touched.

    Progress goes to `say` as lines, unless `progress` takes it. With `rehash`, a stored file is hashed even if it
    looks unchanged: that is for callers who use its bytes without installing them.
    """
    progress = progress or ProgressLines(say)
    store = clients.store
    if wheelhouse:
        wanted = [_in_wheelhouse(file, wheelhouse) for file in lock.files]
    else:
        wanted = [_on_server(file, clients) for file in lock.files]
    copies = store.fetch_all(wanted, progress, rehash=rehash, cancelled=cancelled)

    hashed_files = []
    paths = {}
    for file, copy in zip(lock.files, copies, strict=True):
        size = copy.path.stat().st_size
        if file.role == "set" and not file.sha256 and file.size not in (None, size):
            raise NoVerdict(f"{file.url} has changed since it was locked: its size differs. Lock the cell again.")
        hashed_files.append(replace(file, sha256=copy.sha256, size=size))
        paths[file.url] = copy.path

    def recheck() -> None:
        hashed = [file._replace(sha256=copy.sha256) for file, copy in zip(wanted, copies, strict=True)]
        store.forget_hashes()
        store.fetch_all(hashed, progress, rehash=True)
        for file in wanted:
            store.require_sound_archive(file)

    return Fetched(replace(lock, files=tuple(hashed_files)), paths, recheck)


def is_on_disk(file: LockedFile, clients: Clients) -> bool:
    """Return whether a file seems to need no download. Nothing is checked."""
    return is_well_formed(file.url) and clients.store.peek(_route(file.url, clients), file.filename) is not None


def fill_wheelhouse(fetched: Fetched, wheelhouse: Path) -> None:
    """Copy the files into a wheelhouse. They are not linked: a change there must not reach the store."""
    for file in fetched.lock.files:
        target = _wheelhouse_path(file, wheelhouse)
        if target.exists() and file_digest(target) == file.sha256:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as staging:
            partial = Path(staging) / "partial"
            shutil.copyfile(fetched.paths[file.url], partial)
            partial.replace(target)


def _wheelhouse_path(file: LockedFile, wheelhouse: Path) -> Path:
    if not (file.sha256 and file.sha256.isalnum()):
        raise NoVerdict(f"{wheelhouse} has no hash for {file.filename}. Make it again with `lock --download`.")
    return wheelhouse / FILES / file.sha256[:16] / Path(file.filename).name


def _in_wheelhouse(file: LockedFile, wheelhouse: Path) -> RemoteFile:
    return RemoteFile(_wheelhouse_path(file, wheelhouse).absolute().as_uri(), file.filename, file.sha256)


def _on_server(file: LockedFile, clients: Clients) -> RemoteFile:
    """Return where to get a file. A lock on disk holds no secret, so tokens and signatures are found again."""
    if not is_well_formed(file.url):
        raise NoVerdict(f"the lock's URL for {file.filename} is malformed. Lock the cell again.")
    remote = RemoteFile(_route(file.url, clients), file.filename, file.sha256, file.size)
    if HIDDEN not in remote.url or (file.sha256 and clients.store.current(remote)):
        return remote
    return remote._replace(url=_fresh_link(file, clients))


def _route(url: str, clients: Clients) -> str:
    """The lock may come from a host that has no mirror."""
    return restore_path_token(clients.http.mirror.route(url))


def _fresh_link(file: LockedFile, clients: Clients) -> str:
    """Read a signed link anew from the page that lists the file."""
    if file.page:
        pages = [file.page]
    else:
        network = clients.http.network
        pages = [f"{index.url.rstrip('/')}/{file.name}/" for index in network.indexes]
        pages += network.find_links

    for page in map(restore_path_token, pages):
        # Where several indexes are asked, one that is down must not hide the others.
        with contextlib.nullcontext() if file.page else contextlib.suppress(NoVerdict):
            for listed in clients.index.files(page).get(file.name, []):
                if listed.filename == file.filename:
                    return clients.index.locate(listed)
    raise NoVerdict(
        f"{file.url} needs a token or a signature, which a lock does not hold, and no index of yours lists the file. "
        "Use the same index and mirror settings as for the lock, or lock the cell again."
    )
