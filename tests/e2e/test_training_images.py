"""The images that `train` gets: a folder of the user's, or the download."""

import os
import pickle
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import checks, cli, on_linux, only_cell, shared
from support.real_torch import check
from support.scenario import SELECTED, faults, publish, trace

WRITE_PICKLES = """
import numpy, pathlib, pickle, sys
folder = pathlib.Path("data/cifar-10-batches-py")
folder.mkdir(parents=True)
for protocol, name in ((2, "data_batch_1"), (5, "test_batch")):
    records = numpy.fromfile(pathlib.Path(sys.argv[1], name + ".bin"), "uint8").reshape(-1, 3073)
    batch = {"data": records[:, 1:].copy(), "labels": records[:, 0].tolist()}
    (folder / name).write_bytes(pickle.dumps(batch, protocol))
"""


class Payload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_cnn_learns_cifar_10(torch_env):
    cell = check(torch_env, "--checks", "train", "--data", shared("cifar-10-sample"))
    assert checks(cell)["train"]["metrics"]["data"] == "cifar10"


def test_torchvisions_pickles_are_read_without_running_them(torch_env):
    sample = shared("cifar-10-sample")
    subprocess.run([torch_env, "-B", "-c", WRITE_PICKLES, sample], check=True)
    check(torch_env, "--checks", "numpy", "--data", "data")
    for name in ("data_batch_1.bin", "test_batch.bin"):
        converted = next(Path("cache/data").glob(f"*/{name}"))
        assert converted.read_bytes() == (sample / name).read_bytes()

    Path("data/cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(Payload()))
    ended = cli("check", "--env", torch_env, "--data", "data")
    assert ended.returncode == 2
    assert "test_batch is not a batch" in ended.stderr
    assert not Path("executed").exists()


@on_linux
def test_generated_images_replace_a_download_with_another_checksum(replica, gpus):
    gpus("gfx1151")
    publish(replica)
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add(shared("cifar-10-sample"), "cifar-10-batches-bin")
    replica.files["/www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"] = Path("cifar.tar.gz").read_bytes()
    ended = cli("run", *SELECTED, "--gfx", "host", "--checks", "train", "--data", "cifar10", env=faults())
    assert ended.returncode == 0
    assert trace()[-1]["check"] == "train"
    assert trace()[-1]["context"]["data"] is None
    assert any("generated images" in note and "checksum" in note for note in only_cell()["notes"])
