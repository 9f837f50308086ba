"""`best`, `use` and `bisect`."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from uv import find_uv_bin

from rocm_matrix.wheels.environment import read_environment
from support import cells, cli, on_linux, only_cell, standins
from support.replica import FAMILY, MULTI_ARCH, NEXT_NIGHTLY, USER_INDEX
from support.scenario import SELECTED, faults, publish

pytestmark = on_linux


@pytest.fixture(autouse=True)
def one_gpu(gpus, replica, monkeypatch, tmp_path):
    gpus("gfx1151")
    monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


def uv(*arguments, **options):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, **options)


def installed(venv="env"):
    return read_environment(Path(venv), isolated=True).packages()


def passing_set(replica):
    replica.publish(FAMILY.format("gfx1151"), standins.family_set("7.13.0"))
    assert cli("run", "--rocm", "7.13", "--channel", "stable", "--gfx", "host", "--suite", "smoke").returncode == 0
    return {file["name"]: file["version"] for file in only_cell()["lock"]["files"] if file["role"] == "set"}


@pytest.mark.parametrize("shell", ["bash", "powershell"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_printed_commands_install_the_set_and_keep_it(replica, monkeypatch, installer, shell):
    if shell == "powershell" and not shutil.which("pwsh"):
        pytest.skip("needs PowerShell")
    expected = passing_set(replica)
    script = cli("best", "--format", installer, "--shell", shell).stdout
    assert script.strip() in cli("best").stdout
    (work := Path("with space").absolute()).mkdir()
    subprocess.run([sys.executable, "-m", "venv", *["--without-pip"] * (installer == "uv"), work / "env"], check=True)
    replica.publish(USER_INDEX, [standins.wheel("greedy", "1", requires=["torch>=99"])])
    program = "python -m pip" if installer == "pip" else "uv pip"
    later = f"{program} install greedy\n{program} install --upgrade torch torchvision\n"
    monkeypatch.delenv("PIP_CONFIG_FILE")  # Its null value would also turn off the venv's own settings.
    path = os.pathsep.join([str(work / "env/bin"), str(Path(find_uv_bin()).parent), os.environ["PATH"]])
    (work / "install.ps1").write_text(script + later, encoding="utf-8")
    env = {**os.environ, "PATH": path, "VIRTUAL_ENV": str(work / "env")}
    subprocess.run(["bash" if shell == "bash" else "pwsh", "install.ps1"], cwd=work, env=env, check=False)
    packages = installed(work / "env")
    assert {name: packages[name] for name in packages.keys() - {"pip", "setuptools", "numpy", "filelock"}} == expected


def test_the_pyproject_snippet_installs_the_set(replica):
    expected = passing_set(replica)
    snippet = cli("best", "--format", "pyproject").stdout
    assert tomli.loads(snippet)["project"]["dependencies"]
    Path("app").mkdir()
    Path("app/pyproject.toml").write_text(
        snippet.replace("[project]", '[project]\nname = "a"\nversion = "1"'), encoding="utf-8"
    )
    uv("sync", f"--python={sys.executable}", cwd="app", env={**os.environ, "UV_NO_CONFIG": "0"})
    assert installed("app/.venv").items() >= expected.items()


def test_best_names_nothing_that_did_not_pass(replica):
    publish(replica, hip=None)
    cli("run", *SELECTED, "--gfx", "host")
    ended = cli("best")
    assert (ended.returncode, "No wheel set passed" in ended.stdout, "pip install" in ended.stdout) == (1, True, False)
    cli("lock", *SELECTED, "--gfx", "host")
    assert cli("best", "reports").returncode == 3


def test_use_asks_fetches_first_and_leaves_the_rest(replica):
    publish(replica)
    old = [*standins.family_set("7.13.0"), standins.wheel("rocm-helper", "1"), standins.wheel("numpy", "1.26")]
    uv("venv", f"--python={sys.executable}", "env")
    uv("pip", "install", "--python=env", "--no-deps", *standins.write("old", old).glob("*.whl"))
    before = installed()
    cli("lock", *SELECTED, "--gfx", "host")
    cell = only_cell()
    asked = cli("use", cell["id"], "--env", "env", input="")
    assert (asked.returncode, "- torch 2.11.0+rocm7.13.0" in asked.stdout, "NOT passed" in asked.stdout) == (
        3,
        True,
        True,
    )
    replica.fail("rocm_sdk_device", 500)
    failed = cli("use", cell["id"], "--env", "env", "--yes")
    assert (failed.returncode, "as it was" in failed.stderr, installed()) == (3, True, before)
    replica.mend()
    switched = cli("use", cell["id"], "--env", "env", input="y\n")
    assert (switched.returncode, "tag passed" in switched.stdout) == (0, True), switched.stderr
    assert installed() == cell["packages"] | {"rocm-helper": "1", "numpy": "1.26"}


def test_use_asserts_the_tag_and_refuses_what_cannot_fit(replica):
    publish(replica, hip=None)
    publish(replica, os="windows")
    uv("venv", f"--python={sys.executable}", "env")
    cli("lock", *SELECTED, "--gfx", "host", "--os", "windows")
    assert (cli("use", only_cell()["id"], "--env", "env", "-y").returncode, installed()) == (2, {})
    cli("lock", *SELECTED, "--gfx", "host")
    assert only_cell()["id"] in cli("use", "rocm7_14-multi_arch-gfx1151", "--env", "env").stderr
    assert cli("use", only_cell()["id"], "--env", "env", "-y").returncode == 1


def test_the_use_line_of_best_installs_the_set_that_passed_and_moves_its_constraints(replica):
    for day, hip in ((1, "7"), (2, None)):
        replica.publish(NEXT_NIGHTLY, standins.multi_arch_set(f"10.2.0a2026090{day}", hip=hip))
        cli("run", "--channel", "nightly", "--gfx", "host", "--suite", "smoke", "--out", f"day {day}")
    assert cli("best").returncode == 1
    line = next(line for line in cli("best", "day 1").stdout.splitlines() if "rocm-matrix use" in line)
    uv("venv", f"--python={sys.executable}", "PATH")
    (constraints := Path("rocm-constraints.txt").absolute()).write_text("torch==2.9.1", encoding="utf-8")
    Path("PATH/pip.conf").write_text(f"[install]\nconstraint = {constraints.as_uri()}\n", encoding="utf-8")
    assert cli(*shlex.split(line.partition("rocm-matrix ")[2]), "--yes").returncode == 0
    assert installed("PATH")["torch"] == "2.12.0+rocm10.2.0a20260901"
    assert constraints.read_text(encoding="utf-8").startswith("torch==2.12.0+rocm10.2.0a20260901\n")


def test_a_rerun_command_costs_neither_the_report_nor_the_other_cells_standing(replica):
    publish(replica)
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.1", hip=None))
    cli("run", "--rocm", "7.14,7.14.1", "--channel", "stable", "--gfx", "host", "--suite", "smoke")
    _, failed = cells().values()
    assert (cli(*failed["rerun"][1:]).returncode, only_cell("rerun")["id"], len(cells())) == (1, failed["id"], 2)
    assert "Best for gfx1151" in cli("best").stdout


def test_a_gate_and_a_comparison_do_not_take_less_for_more(replica):
    publish(replica)
    cli("run", *SELECTED, "--gfx", "host", "--checks", "tag", "--out", "gpu")
    assert cli("qualify", "gpu", "--gfx", "gfx1151", "--channel", "stable").returncode == 0
    assert "no result has gfx gfx942" in cli("qualify", "gpu", "--gfx", "gfx942").stdout
    Path("m.toml").write_text('[matrix]\nrocm = 7.14\n[run]\nsuite = "full"\n[policy]', encoding="utf-8")
    ended = cli("qualify", "gpu", "--matrix", "m.toml")
    assert (ended.returncode, "only tag ran" in " ".join(ended.stdout.split())) == (1, True)
    cli("run", "--channel", "reference", "--suite", "smoke", "--out", "cpu")
    cli("report", "cpu", "gpu", "--out", "both")
    assert cli("compare", "both", "cpu").returncode == 3


def test_a_pass_of_fewer_checks_does_not_make_a_failed_set_the_best(replica):
    publish(replica)
    fault = faults({"train": "raise Wrong('did not learn')"})
    exit_codes = []
    for names, env in (("train", fault), ("numpy", fault), ("train", None)):
        cli("run", *SELECTED, "--gfx", "host", "--checks", names, env=env)
        exit_codes.append(cli("best").returncode)
    assert exit_codes == [1, 1, 0]
