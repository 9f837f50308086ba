"""Getting CIFAR-10 as a folder in the binary format: by download, or from the user's own copy."""

from __future__ import annotations

import io
import pickle
import re
import tarfile
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rocm_matrix.cell import checksums
from rocm_matrix.matrix.catalog import Cifar10
from rocm_matrix.probe.checks.train import RECORD_BYTES
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.files import file_digest, remove_tree, short_digest, write_atomically
from rocm_matrix.util.interrupt import locked
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.download import Batch
from rocm_matrix.wheels.net.store import RemoteFile
from rocm_matrix.wheels.net.urls import filename_of

#: The values of `--data` that are not paths.
GENERATED = "generated"
DOWNLOAD = "cifar10"
#: Few, as the server is a university's, and the wheels need the other connections.
_CONNECTIONS = 2
_SUBFOLDERS = ("", "cifar-10-batches-bin", "cifar-10-batches-py")
_ADVICE = "Name a folder with CIFAR-10's data_batch and test_batch files, or use --data cifar10."
TEST_BATCH = "test_batch.bin"
_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_LEAST_IMAGES = {"data_batch_1.bin": 500, TEST_BATCH: 200}
_HIGHEST_LABEL = 9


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
    convert(source, folder)
    validate(folder)
    checksums.write_record(folder, checksums.measure(folder))


def _is_sound(folder: Path) -> bool:
    """Return whether a folder in the cache is whole, and as it was made."""
    return (folder / TEST_BATCH).is_file() and checksums.read_record(folder) == checksums.measure(folder)


def validate(folder: Path) -> None:
    """Raise ValueError or OSError unless a folder's batches are usable. Bad data would look like a bad GPU."""
    batches = {*folder.glob("data_batch_*.bin"), *(folder / name for name in _LEAST_IMAGES)}
    for path in sorted(batches):
        content = path.read_bytes()
        labels = content[::RECORD_BYTES]
        if len(content) % RECORD_BYTES or max(labels, default=0) > _HIGHEST_LABEL:
            raise ValueError(f"{path.name} is cut short, or not in CIFAR-10's binary format")
        least = _LEAST_IMAGES.get(path.name, 1)
        if len(labels) < least:
            raise ValueError(f"{path.name} holds fewer than {least} images, too few to tell learning from chance")


def convert(source: Path, folder: Path) -> None:
    """Write the batches of an archive or a folder, in either format, into a folder in the binary format."""
    for name, content in _batches(source):
        if name.endswith(".bin"):
            write_atomically(folder / name, content)
        else:
            write_atomically(folder / f"{name}.bin", _binary_records(content, name))


def _batches(source: Path) -> Iterator[tuple[str, bytes]]:
    if source.is_dir():
        for path in source.iterdir():
            if _BATCH.fullmatch(path.name):
                yield path.name, path.read_bytes()
        return
    try:
        with tarfile.open(source) as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                stream = archive.extractfile(member) if _BATCH.fullmatch(name) else None
                if stream:
                    yield name, stream.read()
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise ValueError(str(error)) from None


class _Inert:
    """Stands in for NumPy's array and dtype, and only keeps what the pickle says of them."""

    def __init__(self, *arguments: Any) -> None:
        self.state: Any = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _BatchReader(pickle.Unpickler):
    """Loads a batch without being able to run any code that the pickle names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Inert
        if module == "_codecs" and name == "encode":  # How Python 3 spells bytes in old protocols.
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def _binary_records(pickled: bytes, name: str) -> bytes:
    """Convert a batch of the Python format: each record is a label followed by its image."""
    image_bytes = RECORD_BYTES - 1
    records = bytearray()
    try:
        loaded = _BatchReader(io.BytesIO(pickled), encoding="bytes").load()
        array = loaded.get(b"data") or loaded["data"]
        labels = loaded.get(b"labels") or loaded["labels"]
        buffers = [part for part in array.state if isinstance(part, (bytes, bytearray))]
        pixels = max(buffers, key=len)
        for number, label in enumerate(labels):
            records.append(label)
            records += pixels[number * image_bytes : (number + 1) * image_bytes]
    except Exception as error:  # noqa: BLE001  (a damaged pickle can raise anything)
        raise ValueError(f"{name} is not a batch of CIFAR-10: {error}") from None
    return bytes(records)
