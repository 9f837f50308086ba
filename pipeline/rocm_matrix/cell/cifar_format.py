"""CIFAR-10's two formats, and converting the Python one to the binary one that the probe reads."""

from __future__ import annotations

import io
import pickle
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rocm_matrix.files import write_atomically
from rocm_matrix.probe.images import RECORD_BYTES

TEST_BATCH = "test_batch.bin"
_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_LEAST_IMAGES = {"data_batch_1.bin": 500, TEST_BATCH: 200}
_HIGHEST_LABEL = 9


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
