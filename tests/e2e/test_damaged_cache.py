"""A damaged cache, an edited venv or a hotel's network must not change a verdict."""

import datetime
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import PYTHON, checks, cli, on_linux, only_cell
from support import replica as at
from support import standins as make
from support.channels import one_cell

pytestmark = [on_linux, pytest.mark.slow]
BAD_GEMM = "FAULTS['gemm[float16]'] = 'raise Wrong(\"wrong values\")'"


@pytest.fixture(autouse=True)
def host(replica, gpus):
    gpus("gfx1151")


def run(*more, exit_code=0):
    return one_cell("run", "7.14", "multi-arch", *more, exit_code=exit_code)


def append(path, line):
    with path.open("a", encoding="utf-8") as file:
        file.write(f"\n{line}\n")


def cut(paths):
    files = [path for path in paths if path.is_file()]
    assert files
    for path in files:
        os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("option", ["--keep-venvs", "--reuse-venvs"])
def test_an_edit_in_a_kept_venv_does_not_make_a_bad_build_pass(replica, option):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0", code=BAD_GEMM))
    run(option, exit_code=1)
    (kept,) = Path("cache/venvs").glob("*/lib/*/site-packages/torch/__init__.py")
    append(kept, "FAULTS.clear()")
    cell = run(option, exit_code=1)
    assert "wrong values" in cell["reason"]
    assert any("unpacking again" in note for note in cell["notes"])


def link_a_folder(venv):
    Path("elsewhere").mkdir()
    (venv / f"lib/python{PYTHON}/site-packages/sitecustomize").symlink_to(Path("elsewhere").absolute())


def admit_system_packages(venv):
    append(venv / "pyvenv.cfg", "include-system-site-packages = true")


def add_a_library(venv):
    (venv / "lib/libamdhip64.so").touch()


@pytest.mark.parametrize("change", [link_a_folder, admit_system_packages, add_a_library])
def test_a_kept_venv_that_could_load_other_code_is_made_again(replica, change):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    venv = Path(run("--reuse-venvs")["notes"][-1].removeprefix("The venv is kept at "))
    change(venv)
    assert checks(run("--reuse-venvs"))["install"]["message"].endswith(" packages")
    assert checks(run("--reuse-venvs"))["install"]["message"] == "the venv already holds this lock"


def test_use_does_not_hand_over_an_edit_from_a_kept_venv(replica):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    cell = run("--keep-venvs")
    (kept,) = Path("cache/venvs").glob("*/lib/*/site-packages/torch/__init__.py")
    original = kept.read_bytes()
    append(kept, "EDITED = True")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "mine"], check=True)
    ended = cli("use", cell["id"], "--env", "mine", "--yes")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert Path(f"mine/lib/python{PYTHON}/site-packages/torch/__init__.py").read_bytes() == original


def test_sound_wheels_pass_whatever_part_of_the_cache_is_cut(replica):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    first = run()
    cut(Path("cache/bytecode").rglob("*.pyc"))
    cut(Path("cache/unpacked-by-uv").rglob("*"))
    cut(Path("cache/store").glob("*/torch-*"))
    assert run()["lock"] == first["lock"]


def test_a_portal_page_in_place_of_a_wheel_is_an_error_that_resume_gets_past(replica):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    replica.fail("/rocm_sdk_core", at.PORTAL)
    assert "a web page arrived" in run(exit_code=3)["reason"]
    replica.clear_faults()
    assert run("--resume")["status"] == "passed"


@pytest.mark.exhaustive
def test_bisect_names_the_same_nightly_with_a_portal_page_and_a_damaged_cache_on_its_way(replica):
    days = [datetime.date(2026, 9, day) for day in range(1, 6)]
    for day in days:
        code = BAD_GEMM if day >= days[3] else ""
        replica.publish(at.NEXT_NIGHTLY, make.multi_arch_set(f"10.2.0a{day:%Y%m%d}", code=code))
    bisect = ["bisect", "--good", days[0], "--bad", days[-1], "--checks", "gemm[float16]", "--json"]

    replica.fail("/torch-.*20260903", at.PORTAL)  # A good build, which must not be taken for the first bad one.
    stopped = cli(*bisect)
    assert stopped.returncode == 3
    assert "a web page arrived" in stopped.stderr
    assert not Path("bisect/bug-report.md").exists()

    replica.clear_faults()
    cut(Path("cache/unpacked-by-uv").rglob("*.py"))  # numpy's too, which every nightly shares.
    cut(Path("cache/bytecode").rglob("*.pyc"))
    cut(Path("cache/store").glob("*/numpy-*"))
    ended = cli(*bisect)
    found = json.loads(ended.stdout)
    assert found["last_good"].endswith("20260903")
    assert found["first_bad"].endswith("20260904")
    assert found["untested"] == []
    assert not any("20260901" in line for line in ended.stderr.splitlines() if line.startswith("trying"))


def test_a_projects_requirements_are_not_taken_from_a_damaged_cache(replica):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    replica.publish(at.USER_INDEX, [make.wheel("helper", "1.0")])
    matrix = """
        [matrix]
        rocm = "7.14"
        [run]
        checks = ["project"]
        [project]
        requirements = ["helper"]
        commands = [["python", "-c", "import helper"]]
    """
    Path("m.toml").write_text(matrix, encoding="utf-8")
    assert cli("run", "--matrix", "m.toml", "--keep-venvs").returncode == 0
    cut(Path("cache").rglob("helper/__init__.py"))
    cli("run", "--matrix", "m.toml")
    assert only_cell()["status"] == "passed"
