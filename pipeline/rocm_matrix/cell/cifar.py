"""Getting CIFAR-10 into the one form that the probe reads: a folder in the binary format."""

from __future__ import annotations

import io
import pickle
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.files import file_digest, short_digest, write_atomically
from rocm_matrix.interrupt import locked
from rocm_matrix.matrix.catalog import Cifar10
from rocm_matrix.probe.images import RECORD_BYTES
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.store import Say

GENERATED = "generated"
DOWNLOAD = "cifar10"
_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_LAST = "test_batch.bin"
_LEAST_IMAGES = {"data_batch_1.bin": 500, _LAST: 200}


def downloaded(clients: Clients, cache: Path, say: Say) -> Path:
    facts = clients.catalog.cifar10
    folder = cache / "data" / facts.md5

    def fetch() -> bool:
        url = clients.http.mirror.route(facts.url)
        archive = clients.store.fetch(url, url.rpartition("/")[2], None, say).path
        try:
            if file_digest(archive, "md5") != facts.md5:
                raise NoVerdict(f"{url} does not match its checksum")
            _convert(archive, folder)
        finally:
            if cache in archive.parents:
                archive.unlink()
        return True

    if not (folder / _LAST).exists():
        clients.run_cache.get("cifar10", bool, fetch)
    return folder


def from_path(path: Path, facts: Cifar10, cache: Path) -> Path:
    """`path` is a folder in either format, the folder that torchvision downloads into, or an official archive."""
    advice = "Name a folder with CIFAR-10's data_batch and test_batch files, or use --data cifar10."
    inside = ("", "cifar-10-batches-bin", "cifar-10-batches-py")
    found = [path / name for name in inside if any((path / name / last).is_file() for last in (_LAST, "test_batch"))]
    found += [path] if path.is_file() else sorted(path.glob("cifar-10-*.tar.gz"))
    if not found:
        raise UsageError(f"data: no CIFAR-10 at {path}. {advice}")
    folder = source = found[0]
    try:
        if not (source / _LAST).is_file():
            parts = [source] if source.is_file() else sorted(source.iterdir())
            folder = cache / "data" / short_digest(str([(part, part.stat().st_mtime_ns) for part in parts]))
            if (
                source.is_file()
                and not folder.exists()
                and file_digest(source, "md5") not in (facts.md5, facts.python_md5)
            ):
                raise ValueError("its checksum is not that of an official archive")
            _convert(source, folder)
        _validate(folder)
    except (ValueError, OSError) as error:
        raise UsageError(f"data: {source} cannot be used: {error}. {advice}") from None
    return folder


def _validate(folder: Path) -> None:
    """Bad data would look like a GPU that does not learn."""
    for path in {*folder.glob("data_batch_*.bin"), *(folder / name for name in _LEAST_IMAGES)}:
        content, least = path.read_bytes(), _LEAST_IMAGES.get(path.name, 1)
        if len(content) % RECORD_BYTES or max(content[::RECORD_BYTES], default=0) > 9:
            raise ValueError(f"{path.name} is cut short, or not in CIFAR-10's binary format")
        if len(content) < least * RECORD_BYTES:
            raise ValueError(f"{path.name} holds fewer than {least} images, too few to tell learning from chance")


def _convert(source: Path, folder: Path) -> None:
    with locked(folder.with_suffix(".lock")):
        if (folder / _LAST).exists():
            return
        for name, content in _batches(source):
            records = content if name.endswith(".bin") else _records(content, name)
            # The test batch gets its name last, and so marks the folder as whole.
            write_atomically(folder / f"{name.removesuffix('.bin')}.{'part' if 'test' in name else 'bin'}", records)
        (folder / "test_batch.part").replace(folder / _LAST)


def _batches(source: Path) -> Iterator[tuple[str, bytes]]:
    if source.is_dir():
        yield from ((path.name, path.read_bytes()) for path in source.iterdir() if _BATCH.fullmatch(path.name))
        return
    try:
        with tarfile.open(source) as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                if _BATCH.fullmatch(name) and (stream := archive.extractfile(member)):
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
        if (module, name) == ("_codecs", "encode"):  # How Python 3 spells bytes in old protocols.
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def _records(content: bytes, name: str) -> bytes:
    size = RECORD_BYTES - 1
    try:
        loaded = _BatchReader(io.BytesIO(content), encoding="bytes").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in loaded.items()}
        pixels = max((part for part in batch["data"].state if isinstance(part, (bytes, bytearray))), key=len)
        return b"".join(bytes([label]) + pixels[n * size : (n + 1) * size] for n, label in enumerate(batch["labels"]))
    except Exception as error:  # noqa: BLE001  (a damaged pickle can raise anything)
        raise ValueError(f"{name} is not a batch of CIFAR-10: {error}") from None
