import tarfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_matrix.cell import cifar
from rocm_matrix.errors import UsageError
from rocm_matrix.files import file_digest
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.wheels.clients import Clients
from support import shared


def test_the_archive_is_fetched_once_and_verified(replica, tmp_path):
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add(shared("cifar-10-sample"), "cifar-10-batches-bin")
    replica.files["/www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"] = Path("cifar.tar.gz").read_bytes()
    catalog = load_catalog()
    catalog = replace(catalog, cifar10=replace(catalog.cifar10, md5=file_digest(Path("cifar.tar.gz"), "md5")))
    for run in ("first", "second"):
        folder = cifar.downloaded(Clients(catalog, tmp_path / "cache", tmp_path / run), tmp_path / "cache", print)
        assert (folder / "test_batch.bin").read_bytes() == shared("cifar-10-sample/test_batch.bin").read_bytes()
    assert len(replica.requests) == 1


@pytest.mark.parametrize(("content", "said"), [(b"x" * 100, "cut short"), (bytes(3073), "too few"), (None, "no CIFAR")])
def test_bad_data_is_refused_before_it_can_look_like_a_bad_gpu(tmp_path, content, said):
    for name in ("data_batch_1.bin", "test_batch.bin") if content else ():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=said):
        cifar.from_path(tmp_path, load_catalog().cifar10, tmp_path / "cache")
