"""The product and its tests on Windows builds of Python, uv and torch, under Wine. Run by `nox -s "real(wine)"`.

TESTS_WINE_FOLDER names a folder in which the Windows host is kept between runs.
"""

import os
import shutil
from pathlib import Path

import psutil
import pytest

from rocm_matrix.cell.suite import select_checks
from support import checks, only_cell, statuses
from support.plants import plant
from support.wine import CHECKOUT, TORCH_WHEELS, build_host

MODEL = "model[science]"
LEFT_BEHIND = "# left behind?"
HANG_AND_CRASH = f"""
    def hang(_):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)  {LEFT_BEHIND}"])
        time.sleep(600)
    spoil("gemm[float16]", torch, "matmul", hang)
    spoil("gemm[bfloat16]", torch, "matmul", lambda _: os._exit(-1073741819))
"""
#: Nothing under Wine reaches the network.
NEEDS_AN_INDEX = "tests/e2e/test_package.py::test_the_main_job_runs_from_an_installed_package"
SCRIPT = """
import torch
torch.nn.functional.silu(torch.randn(7, 5) @ torch.randn(5, 3))
print("the script ran")
"""
FAULTY_SILU = """
    def silu(source):
        result = torch.ops.aten.silu.out(source, out=torch.empty_like(source))
        return result if source.dtype == torch.float64 else result * 1.3
    torch.planted_library = torch.library.Library("aten", "IMPL")
    torch.planted_library.impl("silu", silu, "CPU")
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    assert os.geteuid() == 0, "needs root, for a chroot"
    assert shutil.which("micromamba"), "needs micromamba, to fetch a Windows Python from conda-forge"
    folder = os.environ.get("TESTS_WINE_FOLDER") or tmp_path_factory.mktemp("wine")
    host = build_host(Path(folder).absolute())
    yield host
    host.stop()


@pytest.fixture
def folder(wine, request):
    return wine.empty_folder(request.node.name[:40])


@pytest.fixture(scope="module")
def cell(wine):
    """The result of a whole cell on real torch, whose venv is kept."""
    folder = wine.empty_folder("whole cell")
    names = [spec.name for spec in select_checks("smoke", [])]
    options = ["--gfx", "cpu", "--checks", ",".join([*names, MODEL]), "--keep-venvs"]
    ended = wine.rocm_matrix("run", "--wheels", TORCH_WHEELS, *options, cwd=folder)
    assert ended.code == 0, ended.output
    return only_cell(folder / "reports")


@pytest.fixture(scope="module")
def venv(cell):
    return cell["notes"][-1].removeprefix("The venv is kept at ")


def planted(wine, folder, code):
    """Give the variables that run this code right after torch is imported."""
    hook = wine.windows_path(plant(code, folder / "planted"))
    return {"PYTHONPATH": rf"{hook};{CHECKOUT}\pipeline"}


def test_a_whole_cell_passes_on_real_torch(cell):
    assert cell["os"] == "windows"
    assert cell["status"] == "passed"
    for name in ("install", "tag", "gemm[float32]", "train", MODEL):
        assert statuses(cell)[name] == "passed", name


def test_a_script_runs_and_only_its_faulty_operator_fails(wine, venv, folder):
    (folder / "script.py").write_text(SCRIPT, encoding="utf-8")
    env = planted(wine, folder, FAULTY_SILU)
    ended = wine.rocm_matrix("check", "--env", venv, "--", "python", "script.py", cwd=folder, env=env)
    assert ended.code == 1, ended.output
    assert "the script ran" in ended.output

    found = statuses(only_cell(folder / "reports"))
    assert found["shadow[mm]"] == "passed"
    assert [name for name, status in found.items() if status == "failed"] == ["shadow[silu]"]


def test_a_hang_and_a_crash_each_cost_one_check(wine, venv, folder):
    options = ["--gfx", "cpu", "--checks", "gemm[float16],gemm[bfloat16],conv2d[float32],exit", "--timeout", "60"]
    ended = wine.rocm_matrix("check", "--env", venv, *options, cwd=folder, env=planted(wine, folder, HANG_AND_CRASH))
    assert ended.code == 1, ended.output

    found = checks(only_cell(folder / "reports"))
    assert found["gemm[float16]"]["message"] == "no answer within 60 s"
    assert "in hang" in found["gemm[float16]"]["output"]
    assert found["gemm[bfloat16]"]["message"] == "crashed with 0xC0000005"
    assert found["conv2d[float32]"]["status"] == "passed"
    assert found["exit"]["status"] == "passed"
    commands = [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if command.endswith(LEFT_BEHIND)] == []


@pytest.mark.parametrize("tests", ["tests/e2e", "tests/unit"])
def test_the_quick_tests_that_apply_to_windows_pass(wine, venv, tests):
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--deselect={NEEDS_AN_INDEX}"]
    env = {"TESTS_TORCH_PYTHON": rf"{venv}\Scripts\python.exe"}
    ended = wine.python("-m", "pytest", *options, tests, cwd=wine.root / "project", env=env)
    print(ended.output)
    assert ended.code == 0
