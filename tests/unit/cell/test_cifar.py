"""Getting CIFAR-10, and refusing data that is not it."""

import os
import tarfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_matrix.cell import cifar
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import file_digest
from rocm_matrix.wheels.clients import Clients
from support import shared
from support.replica import CIFAR10


@pytest.fixture
def download(replica, tmp_path):
    """Publish the sample as the official archive, and give a function that fetches it in a named run."""
    with tarfile.open("cifar.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(shared("cifar-10-sample"), "cifar-10-batches-bin")
    replica.files[CIFAR10] = Path("cifar.tar.gz").read_bytes()
    catalog = load_catalog()
    catalog = replace(catalog, cifar10=replace(catalog.cifar10, md5=file_digest(Path("cifar.tar.gz"), "md5")))
    return lambda run: cifar.download(Clients(catalog, tmp_path / "cache", tmp_path / run), tmp_path / "cache")


def test_the_archive_is_fetched_once_and_again_only_if_the_cache_is_damaged(replica, download):
    expected = shared("cifar-10-sample/test_batch.bin").read_bytes()
    batch = download("first") / "test_batch.bin"
    assert batch.read_bytes() == expected

    replica.requests.clear()
    download("second")
    assert replica.requests == []

    os.truncate(batch, 3073 * 300)
    download("third")
    assert batch.read_bytes() == expected


@pytest.mark.parametrize(("content", "said"), [(b"x" * 100, "cut short"), (bytes(3073), "too few")], ids=["cut", "few"])
def test_bad_data_is_refused_before_it_can_look_like_a_bad_gpu(tmp_path, content, said):
    for name in ("data_batch_1.bin", "test_batch.bin"):
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=said):
        cifar.from_path(tmp_path, load_catalog().cifar10, tmp_path / "cache")


def test_a_folder_without_the_data_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no CIFAR-10"):
        cifar.from_path(tmp_path, load_catalog().cifar10, tmp_path / "cache")
