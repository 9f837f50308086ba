"""Folders with characters that mean something in a URL, or that the locale cannot spell."""

import os
from pathlib import Path

import pytest

from support import cli, on_linux, only_cell
from support import replica as at
from support import standins as make
from support.environments import InProcess, make_venv

pytestmark = on_linux
C_LOCALE = {"LC_ALL": "C"}
ASCII_ONLY = {"LC_ALL": "C", "PYTHONUTF8": "0"}


@pytest.mark.parametrize(
    ("name", "locale"),
    [
        ("build #1: 50%41 a,b?", {}),
        pytest.param("größe 日本", C_LOCALE, marks=pytest.mark.slow),
        pytest.param("größe #日本", ASCII_ONLY, marks=pytest.mark.slow),
    ],
)
def test_every_folder_may_have_such_a_name(replica, gpus, name, locale):
    gpus("gfx1151")
    folder = Path(name).absolute()
    make.write(folder / "wheels", make.multi_arch_set("7.14.0"))
    links = make.write(folder / "links", [make.wheel("numpy", "2.5")])
    temporary = Path(f"tmp {name}".replace(":", "")).absolute()
    temporary.mkdir()
    replica.publish(at.USER_INDEX, [make.wheel("helper", "1.0")])
    matrix = """
        [local.mine]
        wheels = "wheels"
        [run]
        suite = "smoke"
        [project]
        requirements = ["helper"]
        commands = [["sh", "-c", "python -c 'import helper, torch'"]]
    """
    (folder / "m.toml").write_text(matrix, encoding="utf-8")
    env = {"ROCM_MATRIX_CACHE": folder / "cache", "TMPDIR": temporary, "PIP_FIND_LINKS": links, **locale}

    locked = cli("lock", "--matrix", "m.toml", "--download", "house", env=env, cwd=folder, errors="replace")
    assert locked.returncode == 0, locked.stdout + locked.stderr
    ended = cli("run", "--matrix", "m.toml", "--locks", "house", env=env, cwd=folder, errors="replace")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    cell = only_cell(folder / "reports")
    assert cell["status"] == "passed"
    assert cell["packages"]["numpy"] == "2.5"


def test_a_name_that_is_not_utf_8_costs_no_report(gpus, monkeypatch):
    gpus("gfx1151")
    folder = Path(os.fsdecode(b"caf\xe9"))
    make_venv("env", make.multi_arch_set("7.14.0"))
    folder.mkdir()
    Path("env").rename(folder / "env")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder.absolute()))

    ended = InProcess("check", "--env", folder / "env", "--checks", "numpy", "--out", folder / "reports")

    assert ended.code == 0, ended.output
    assert only_cell(folder / "reports")["settings"]["LD_LIBRARY_PATH"].endswith("caf\\udce9")


def test_a_cache_that_uv_cannot_use_is_refused():
    ended = InProcess("run", "--cache", os.fsdecode(b"caf\xe9"))
    assert ended.code == 2
    assert "not valid UTF-8" in ended.text
