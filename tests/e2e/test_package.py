"""The installed package, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from uv import find_uv_bin

from support import ROOT, cells, child_env, cli, only_cell, standins

FOLDERS = ("pipeline", "matrices")
FILES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore")


def call(*command, **options):
    subprocess.run(command, check=True, **options)


def as_wheel(source):
    call(find_uv_bin(), "build", "-q", "--out-dir=dist", source)  # By way of the sdist.
    return next(Path("dist").glob("*.whl"))


def as_git_url(source):
    call("git", "init", "-q", cwd=source)
    call("git", "add", ".", cwd=source)
    call("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm.", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(
    "publish", [as_wheel, pytest.param(as_git_url, marks=[pytest.mark.slow, pytest.mark.exhaustive])]
)
def test_the_main_job_runs_from_an_installed_package(tmp_path, publish):
    source = tmp_path / "source"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in FILES:
        shutil.copy(ROOT / name, source)
    call(find_uv_bin(), "venv", "-q", f"--python={sys.executable}", "env")
    call(find_uv_bin(), "pip", "install", "-q", "--python=env", publish(source))
    source.rename(tmp_path / "gone")

    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["UV_FIND_LINKS"] = str(standins.write("links", [standins.torch("2.13.0+cpu", hip=None, tag="py3-none-any")]))
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    call(scripts / "rocm-matrix", "run", "--suite=smoke", env=env)
    assert [cell["channel"] for cell in cells().values() if cell["status"] == "passed"] == ["reference"]
    assert Path("reports/index.html").stat().st_size > 1000


def test_the_orchestrator_never_imports_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('the orchestrator imported torch')", encoding="utf-8")
    assert cli("run", "--rocm", "7.14", "--channel", "stable", "--gfx", "gfx942").returncode == 3
    assert only_cell()["status"] == "skipped"


def test_listing_loads_nothing_that_runs_a_cell():
    code = "import sys, rocm_matrix.sessions, rocm_matrix.commands.list, rocm_matrix.commands.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=child_env(), encoding="utf-8").split()
    assert not {"rocm_matrix.cell", "rocm_matrix.wheels", "requests", "psutil", "jinja2", "rich"}.intersection(loaded)


def test_child_processes_start_only_through_one_module():
    package = ROOT / "pipeline" / "rocm_matrix"
    starting = set()
    for path in package.rglob("*.py"):
        if "import subprocess" in path.read_text(encoding="utf-8"):
            starting.add(path.relative_to(package).as_posix())
    in_another_python = ("probe/", "environment/at_start/", "environment/startup_hook.py")
    # `orphans` is the watchdog of `process`.
    assert {path for path in starting if not path.startswith(in_another_python)} == {
        "util/process.py",
        "util/orphans.py",
    }


def test_the_noxfile_needs_what_the_package_needs():
    header = (ROOT / "noxfile.py").read_text(encoding="utf-8").split("# ///")[1].removeprefix(" script")
    project = tomli.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert tomli.loads(header.replace("\n# ", "\n"))["dependencies"] == project["dependencies"]
