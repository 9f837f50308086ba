"""Where a cell's venv and bytecode go, and what happens when the old ones are in the way."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from rocm_matrix.cell.checksums import guarded_bytecode
from rocm_matrix.cell.stages.install import Venv
from rocm_matrix.util import files
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.wheels.net.user_config import Network
from rocm_matrix.wheels.uv import Uv
from support import PYTHON


@pytest.fixture
def new_venv(tmp_path):
    """Claim a cell's folder and make a venv in it. The folder is released when the block ends."""

    @contextlib.contextmanager
    def created(python=PYTHON):
        venv = Venv(tmp_path / "cache", "cell")
        try:
            venv.empty()
            Uv(Network(), tmp_path / "uv").make_venv(venv.folder, python)
            yield venv
        finally:
            venv.release()

    return created


def test_a_cell_keeps_its_folder_unless_another_run_has_it(new_venv):
    with new_venv() as first, new_venv() as second:
        assert second.folder != first.folder
    with new_venv() as third:
        assert third.folder == first.folder


def test_an_old_venv_with_a_file_that_cannot_be_deleted_is_stepped_over(new_venv, monkeypatch):
    with new_venv() as old:
        (old.folder / "held.dll").touch()
    unlink = os.unlink

    def refuse_the_held_file(path, **options):
        if Path(path).name == "held.dll":
            raise PermissionError(13, "The file is being used by another process", str(path))
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", refuse_the_held_file)
    monkeypatch.setattr(Path, "unlink", lambda path, missing_ok=False: os.unlink(path))  # noqa: PTH108
    with new_venv() as venv:
        assert venv.interpreter.exists()
        assert venv.stuck == [old.folder]


def test_only_a_missing_python_is_called_one(new_venv, tmp_path):
    with pytest.raises(NoVerdict, match=r"no Python 3\.99 was found"), new_venv("3.99"):
        pass
    files.remove_tree(tmp_path / "uv")
    (tmp_path / "blocker").touch()
    venv = Venv(tmp_path / "cache", "cell")
    with pytest.raises(NoVerdict, match="the venv cannot be made"):
        Uv(Network(), tmp_path / "blocker" / "uv").make_venv(venv.folder, PYTHON)
    venv.release()


def test_uvs_errors_are_understood_on_a_narrow_terminal(new_venv, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    with pytest.raises(NoVerdict, match=r"no Python 3\.99 was found"), new_venv("3.99"):
        pass


def test_the_microsoft_stores_python_keeps_the_cache_out_of_appdata(monkeypatch):
    monkeypatch.delenv("ROCM_MATRIX_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("AppData/Local").absolute()))
    store = r"C:\Program Files\WindowsApps\PythonSoftwareFoundation.Python.3.12_3.12.2800.0_x64__qbz5n2kfra8p0"
    monkeypatch.setattr(sys, "base_prefix", store)
    assert files.cache_root() == Path.home() / ".cache" / "rocm-matrix"


def test_only_bytecode_that_is_as_python_left_it_is_used_again(tmp_path):
    folder = tmp_path / "bytecode"
    with guarded_bytecode(folder):
        (folder / "torch").mkdir()
        for name in ("sound", "cut", "changed"):
            (folder / "torch" / f"{name}.pyc").write_bytes(b"bytecode")
    os.truncate(folder / "torch/cut.pyc", 4)
    (folder / "torch/changed.pyc").write_bytes(b"BYTECODE")
    (folder / "torch/unrecorded.pyc").write_bytes(b"bytecode")
    with guarded_bytecode(folder):
        assert [path.name for path in folder.rglob("*.pyc")] == ["sound.pyc"]
