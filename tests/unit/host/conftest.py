import os
from pathlib import Path

import pytest

from rocm_matrix.host import facts


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The folder that stands for `/`, on a host with a large disk and none of AMD's programs."""
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.delenv("GPU_DEVICE_ORDINAL", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(facts, "free_disk", lambda _: 10**12)
    return tmp_path / "sysroot"


@pytest.fixture
def host(root):
    """A function that describes the host as `root` and the variables now show it."""
    return lambda: facts.describe_host(Path("cache"), os.environ)
