import os

import pytest


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test gets an empty folder, an empty cache, a host without GPUs, and no way to AMD's hosts."""
    for name in list(os.environ):
        if name.startswith(("ROCM_", "HSA_", "GITHUB_", "NOX")) or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)
    (tmp_path / "sysroot").mkdir()
    monkeypatch.setenv("ROCM_MATRIX_SYSROOT", str(tmp_path / "sysroot"))
    monkeypatch.setenv("ROCM_MATRIX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ROCM_MATRIX_MIRROR", (tmp_path / "no-mirror").as_uri())
    monkeypatch.chdir(tmp_path)
