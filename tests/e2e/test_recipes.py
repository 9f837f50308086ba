"""The commands that `best` prints, pasted into real shells."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from uv import find_uv_bin

from support import on_linux, only_cell, standins
from support.environments import InProcess, installed, make_venv, uv
from support.replica import FAMILY, NEXT_NIGHTLY, USER_INDEX

pytestmark = [on_linux, pytest.mark.slow]
NOT_OF_THE_SET = {"pip", "setuptools", "numpy", "filelock"}


@pytest.fixture(autouse=True)
def indexes(replica, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def passing_set(replica, gpus, monkeypatch):
    """The versions of a set that passed behind an integrated GPU, with one more setting."""
    gpus("gfx1036", "gfx1151")
    replica.publish(FAMILY.format("gfx1151"), standins.family_set("7.13.0"))
    with monkeypatch.context() as shell:
        shell.setenv("MIOPEN_FIND_MODE", "it's $FAST")
        ended = InProcess("run", "--rocm", "7.13", "--channel", "stable", "--gfx", "gfx1151", "--checks", "train")
    assert ended.code == 0, ended.output
    return {file["name"]: file["version"] for file in only_cell()["lock"]["files"] if file["role"] == "set"}


@pytest.mark.parametrize("shell", ["bash", "powershell"])
@pytest.mark.parametrize("form", [pytest.param("text", marks=pytest.mark.exhaustive), "uv"])
def test_the_commands_install_the_set_keep_it_and_apply_its_settings(replica, passing_set, monkeypatch, form, shell):
    if shell == "powershell" and not shutil.which("pwsh"):
        pytest.skip("needs PowerShell")
    output = InProcess("best", "--format", form, "--shell", shell).output
    recipe = output[output.index("# Or by hand") :] if form == "text" else output
    venv = Path("with space/env").absolute()
    if form == "uv":
        make_venv(venv)
    else:
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    replica.publish(USER_INDEX, [standins.wheel("greedy", "1", requires=["torch>=99"])])
    program = "uv pip" if form == "uv" else "python -m pip"
    later = [
        f"{program} install greedy",
        f"{program} install --upgrade torch torchvision",
        "python -c \"import os; print(os.environ['HIP_VISIBLE_DEVICES'], os.environ['MIOPEN_FIND_MODE'])\"",
    ]
    Path("install.ps1").write_text("\n".join([recipe, *later]), encoding="utf-8")
    monkeypatch.delenv("PIP_CONFIG_FILE")  # Its null value would also turn off the venv's own settings.
    path = os.pathsep.join([str(venv / "bin"), str(Path(find_uv_bin()).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "VIRTUAL_ENV": str(venv)}
    command = ["bash" if shell == "bash" else "pwsh", "install.ps1"]
    ended = subprocess.run(command, env=env, stdout=subprocess.PIPE, encoding="utf-8", check=False)

    assert {name: version for name, version in installed(venv).items() if name not in NOT_OF_THE_SET} == passing_set
    assert ended.stdout.splitlines()[-1] == "1 it's $FAST"
    assert (venv / "rocm-constraints.txt").exists()
    assert not Path("rocm-constraints.txt").exists()


def test_the_pyproject_snippet_installs_the_set(passing_set):
    snippet = InProcess("best", "--format", "pyproject").output
    assert tomli.loads(snippet)["project"]["dependencies"]
    assert "HIP_VISIBLE_DEVICES=1" in snippet
    Path("app").mkdir()
    named = snippet.replace("[project]", '[project]\nname = "a"\nversion = "1"')
    Path("app/pyproject.toml").write_text(named, encoding="utf-8")
    uv("sync", f"--python={sys.executable}", cwd="app", env={**os.environ, "UV_NO_CONFIG": "0"})
    assert installed("app/.venv").items() >= passing_set.items()


def test_the_answer_and_its_recipe_fit_one_screen_for_the_largest_kind_of_set(replica, gpus, monkeypatch):
    gpus("gfx1036", "gfx1151")
    monkeypatch.setenv("COLUMNS", "80")
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set("10.2.0a20260901", shared="gfx115x"))
    assert InProcess("run", "--channel", "nightly", "--gfx", "gfx1151", "--checks", "train").code == 0
    output = InProcess("best", "reports").output
    rows = sum(max(1, math.ceil(len(line) / 80)) for line in output.splitlines())
    assert rows <= 40, output
