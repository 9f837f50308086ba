"""The installed package, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from rocm_matrix.cli.main import COMMANDS
from support import ROOT, cells, cli, only_cell, standins

PARTS = ("pipeline", "matrices", "pyproject.toml", "README.md", "LICENSE", ".gitignore")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_from_an_installed_package(tmp_path, source):
    def call(*command, **options):
        subprocess.run(command, check=True, **options)

    (copy := tmp_path / "source").mkdir()
    for name in PARTS:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    if source == "wheel":
        call(find_uv_bin(), "build", "-q", "--out-dir=dist", copy)  # By way of the sdist.
        requirement = next(Path("dist").glob("*.whl"))
    else:
        for step in (
            ["init", "-q"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm."],
        ):
            call("git", *step, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    call(find_uv_bin(), "venv", "-q", f"--python={sys.executable}", "env")
    call(find_uv_bin(), "pip", "install", "-q", "--python=env", requirement)
    copy.rename(tmp_path / "gone")
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["UV_FIND_LINKS"] = str(standins.write("links", [standins.torch("2.13.0+cpu", hip=None, tag="py3-none-any")]))
    call(
        tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin") / "rocm-matrix",
        "run",
        "--suite=smoke",
        env=env,
    )
    assert [cell["channel"] for cell in cells().values() if cell["status"] == "passed"] == ["reference"]
    assert Path("reports/index.html").stat().st_size > 1000


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_examples(name):
    assert f"  rocm-matrix {name}" in cli(name, "--help").stdout.partition("examples:")[2]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["rnu"], "'run'"),
        (["run", "--checks", "gem"], "'gemm'"),
        (["run", "--timeout", "soon"], "--timeout"),
        (["run", "--wheels", "nowhere"], "--wheels"),
        (["run", "--locks", "."], "--locks"),
        (["run", "--cell", "reference"], "--cell"),
        (["run", "--matrix", "ful"], "'full'"),
        (["check", "--env", "nowhere"], "--env"),
        (["best"], "rocm-matrix run"),
    ],
)
def test_bad_usage_exits_2_before_anything_is_written(arguments, said):
    ended = cli(*arguments)
    assert ended.returncode == 2, ended.stderr
    assert said in ended.stderr
    assert not (Path("reports").exists())


def test_the_orchestrator_never_imports_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('the orchestrator imported torch')", encoding="utf-8")
    assert cli("run", "--rocm", "7.14", "--channel", "stable", "--gfx", "gfx942").returncode == 3
    assert only_cell()["status"] == "skipped"
