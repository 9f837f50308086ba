"""Getting CIFAR-10 as a folder in the binary format: by download, or from the user's own copy."""

from __future__ import annotations

import threading
from pathlib import Path

from rocm_matrix.cell import checksums
from rocm_matrix.cell.cifar_format import TEST_BATCH, convert, validate
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.files import file_digest, remove_tree, short_digest
from rocm_matrix.interrupt import locked
from rocm_matrix.matrix.catalog import Cifar10
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.batch import Batch
from rocm_matrix.wheels.net.store import RemoteFile
from rocm_matrix.wheels.net.urls import filename_of

#: The values of `--data` that are not paths.
GENERATED = "generated"
DOWNLOAD = "cifar10"

#: Few, as the server is a university's, and the wheels need the other connections.
_CONNECTIONS = 2
_SUBFOLDERS = ("", "cifar-10-batches-bin", "cifar-10-batches-py")
_ADVICE = "Name a folder with CIFAR-10's data_batch and test_batch files, or use --data cifar10."


def download(clients: Clients, cache: Path, cancelled: threading.Event | None = None) -> Path:
    """Return the cache's folder of CIFAR-10, after downloading it if need be. A cancelled download keeps its part."""
    folder = _download_folder(clients.catalog.cifar10, cache)

    def make_sure_of_folder() -> bool:
        with locked(folder.with_suffix(".lock")):
            if not _is_sound(folder):
                _download_into(folder, clients, cache, Batch(cancelled=cancelled))
        return True

    clients.run_cache.get("cifar10", bool, make_sure_of_folder)
    return folder


def is_on_disk(facts: Cifar10, cache: Path) -> bool:
    """Return whether the download seems to be in the cache already. Nothing is checked."""
    return (_download_folder(facts, cache) / TEST_BATCH).is_file()


def from_path(path: Path, facts: Cifar10, cache: Path) -> Path:
    """Return a folder in the binary format for the user's copy.

    `path` is a folder in either format, the folder that torchvision downloads into, or an official archive.
    """
    source = _find_source(path)
    try:
        if (source / TEST_BATCH).is_file():
            validate(source)
            return source
        return _converted(source, facts, cache)
    except (ValueError, OSError) as error:
        raise UsageError(f"data: {source} cannot be used: {error}. {_ADVICE}") from None


def _download_folder(facts: Cifar10, cache: Path) -> Path:
    return cache / "data" / facts.md5


def _download_into(folder: Path, clients: Clients, cache: Path, batch: Batch) -> None:
    facts = clients.catalog.cifar10
    url = clients.http.mirror.route(facts.url)
    archive = clients.store.fetch(RemoteFile(url, filename_of(url)), batch, connections=_CONNECTIONS).path
    try:
        if file_digest(archive, "md5") != facts.md5:
            raise NoVerdict(f"{url} does not match its checksum")
        _fill(folder, archive)
    finally:
        if cache in archive.parents:  # A mirror's own file stays.
            archive.unlink()


def _find_source(path: Path) -> Path:
    if path.is_file():
        return path
    for name in _SUBFOLDERS:
        if (path / name / TEST_BATCH).is_file() or (path / name / "test_batch").is_file():
            return path / name
    archives = sorted(path.glob("cifar-10-*.tar.gz"))
    if not archives:
        raise UsageError(f"data: no CIFAR-10 at {path}. {_ADVICE}")
    return archives[0]


def _converted(source: Path, facts: Cifar10, cache: Path) -> Path:
    files = [source] if source.is_file() else sorted(source.iterdir())
    folder = cache / "data" / short_digest(str([(file, file.stat().st_mtime_ns) for file in files]))
    with locked(folder.with_suffix(".lock")):
        if _is_sound(folder):
            return folder
        if source.is_file() and file_digest(source, "md5") not in (facts.md5, facts.python_md5):
            raise ValueError("its checksum is not that of an official archive")
        _fill(folder, source)
    return folder


def _fill(folder: Path, source: Path) -> None:
    remove_tree(folder)
    checksums.write_record(folder, {})  # Until the real record replaces it, the folder counts as damaged.
    convert(source, folder)
    validate(folder)
    checksums.write_record(folder, checksums.measure(folder))


def _is_sound(folder: Path) -> bool:
    """Return whether a folder in the cache is whole, and as it was made."""
    if not (folder / TEST_BATCH).is_file():
        return False
    record = checksums.read_record(folder)
    if record is not None:
        return record == checksums.measure(folder)
    try:  # Earlier versions kept no record.
        validate(folder)
    except (ValueError, OSError):
        return False
    return True
