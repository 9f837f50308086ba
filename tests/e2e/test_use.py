"""`use`: which set it takes, what it says first, what it hands over, and the way back."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import on_linux, only_cell, standins
from support.environments import InProcess, install, installed, make_venv, site_packages, snapshot, start_python
from support.hosts import put
from support.replica import NEXT_NIGHTLY, USER_INDEX
from support.scenario import SELECTED, publish

pytestmark = [on_linux, pytest.mark.slow]
NEW_TORCH = "2.12.0+rocm7.14.0"
FEW_CHECKS = ("--checks", "train")
DEVICE_0 = "import torch; print(torch.cuda.get_device_properties(0).gcnArchName)"
CUDA_TORCH = [
    standins.torch("2.7.0", hip=None, cuda="12.6", requires=["nvidia-cublas-cu12"]),
    standins.wheel("nvidia-cublas-cu12", "12.6"),
    standins.wheel("pytorch-triton", "3.3.0", {"triton/__init__.py": "", "triton/cuda.py": ""}),
    standins.wheel("xformers", "0.0.30", requires=["torch==2.7.0"]),
    standins.wheel("flash-attn", "2.8", {"flash_attn_2_cuda.so": ""}, requires=["torch"]),
]


@pytest.fixture(autouse=True)
def one_gpu(gpus, replica, monkeypatch, tmp_path):
    gpus("gfx1151")
    monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


def lock(*options, out="reports"):
    assert InProcess("lock", *SELECTED, "--out", out, *(options or ("--gfx", "host"))).code == 0
    return only_cell(out)


def test_it_asks_fetches_first_and_leaves_the_rest(replica):
    publish(replica)
    others = [standins.wheel("rocm-helper", "1"), standins.wheel("numpy", "1.26")]
    make_venv("env", [*standins.family_set("7.13.0"), *others])
    before = snapshot()
    cell = lock(out="somewhere else")

    declined = InProcess("use", cell["id"], "--env", "env")
    assert declined.code == 3
    assert "- torch 2.11.0+rocm7.13.0" in declined.text
    assert "NOT passed" in declined.text
    assert snapshot() == before

    replica.fail("rocm_sdk_device", 404)
    failed = InProcess("use", cell["id"], "--env", "env", "--yes")
    assert failed.code == 3
    assert "as it was" in failed.text
    assert snapshot() == before

    replica.clear_faults()
    switched = InProcess("use", cell["id"], "--env", "env", answer="y\n")
    assert switched.code == 0, switched.output
    assert "tag passed" in switched.text
    assert "use --forget --env env" in switched.text
    assert installed() == cell["packages"] | {"rocm-helper": "1", "numpy": "1.26"}


def test_a_set_that_does_not_import_rightly_is_rolled_back_and_one_that_cannot_fit_is_refused(replica):
    publish(replica, hip=None)
    publish(replica, os="windows")
    make_venv("env", CUDA_TORCH)
    before = snapshot()
    for_windows = lock("--gfx", "host", "--os", "windows")
    assert InProcess("use", for_windows["id"], "--env", "env", "-y").code == 2
    cell = lock()
    assert cell["id"] in InProcess("use", "rocm7_14-multi_arch-gfx1151", "--env", "env").text
    wrong_build = InProcess("use", cell["id"], "--env", "env", "-y")
    assert wrong_build.code == 1
    assert "rolled back" in wrong_build.text
    assert snapshot() == before
    assert InProcess("use", cell["id"], "--env", sys._base_executable, "-y").code == 2


def test_it_names_what_breaks_what_is_left_over_and_another_gpus_kernels(replica):
    publish(replica, "gfx1100")
    make_venv("env", CUDA_TORCH)
    ended = InProcess("use", lock("--gfx", "gfx1100")["id"], "--env", "env", "-y")
    assert ended.code == 0, ended.output
    warnings = ended.text.partition("Switched")[0]
    assert "this set has kernels for gfx1100, but this host has gfx1151" in warnings
    assert f"xformers 0.0.30 will break: it requires torch==2.7.0, not {NEW_TORCH}" in warnings
    assert "flash-attn 2.8 has compiled code" in warnings
    assert "left over from a CUDA torch, and can be uninstalled: nvidia-cublas-cu12" in warnings
    assert "pytorch-triton 3.3.0 will be removed" in warnings
    assert not (site_packages() / "triton/cuda.py").exists()


def test_a_dependency_with_files_missing_is_installed_again(replica):
    publish(replica)
    make_venv("env", [standins.wheel("numpy", "1.26", {"numpy/__init__.py": "", "numpy/core.py": ""})])
    (site_packages() / "numpy/core.py").unlink()
    assert InProcess("use", lock()["id"], "--env", "env", "-y").code == 0
    assert installed()["numpy"] == "2.0"


def test_undo_restores_a_self_built_torch_byte_for_byte_without_the_network(replica):
    publish(replica)
    make_venv("env", [standins.wheel("numpy", "1.26")])
    site = site_packages()
    put(site, "torch/__init__.py", "built = 'by hand'")
    put(site, "torchgen/__init__.py")
    put(site, "torch-2.7.0a0+git1-py3.egg-info/PKG-INFO", "Name: torch\nVersion: 2.7.0a0+git1\n")
    put(site, "torch-2.7.0a0+git1-py3.egg-info/top_level.txt", "torch\ntorchgen\n")
    put("env", "pip.conf", "# mine\n[global]\ntimeout = 5\n")
    before = snapshot()
    cell = lock()
    for _ in range(2):  # Repeating the command must not bury the way back.
        assert InProcess("use", cell["id"], "--env", "env", "-y").code == 0
    assert not (site / "torchgen").exists()
    assert "timeout = 5" in Path("env/pip.conf").read_text(encoding="utf-8")
    subprocess.run(["env/bin/python", "-c", "import torch"], check=True)

    shutil.rmtree("cache")
    replica.requests.clear()
    undone = InProcess("use", "--undo", "--env", "env")
    assert undone.code == 0, undone.output
    assert "torch 2.7.0a0+git1 again" in undone.text
    assert snapshot() == before
    assert replica.requests == []
    assert InProcess("use", "--undo", "--env", "env").code == 2


def test_best_is_handed_over_with_its_gpu_choice_and_settings(replica, gpus, monkeypatch):
    gpus("gfx1036", "gfx1100")
    publish(replica, "gfx1100")
    with monkeypatch.context() as shell:
        shell.setenv("TORCH_BLAS_PREFER_HIPBLASLT", "0")
        shell.setenv("LD_LIBRARY_PATH", "/opt/mine")
        assert InProcess("run", *SELECTED, "--gfx", "gfx1100", *FEW_CHECKS).code == 0
    make_venv()
    ended = InProcess("use", "best", "--env", "env", "-y")
    assert ended.code == 0, ended.output
    assert "which passed" in ended.text
    assert "LD_LIBRARY_PATH=/opt/mine, which a venv cannot hold" in ended.text
    for line in ("export HIP_VISIBLE_DEVICES=1", "$env:HIP_VISIBLE_DEVICES = '1'", "set HIP_VISIBLE_DEVICES=1&"):
        assert line in ended.output
    assert start_python(DEVICE_0).startswith("gfx1100")
    assert start_python("import os; print(os.environ['TORCH_BLAS_PREFER_HIPBLASLT'])") == "0"
    assert start_python(DEVICE_0, CUDA_VISIBLE_DEVICES="0").startswith("gfx1036")

    assert InProcess("check", "--env", "env", *FEW_CHECKS, "--out", "checked").code == 0
    checked = only_cell("checked")
    assert checked["device"]["gfx"] == "gfx1100"
    assert checked["settings"]["TORCH_BLAS_PREFER_HIPBLASLT"] == "0"
    assert "warning" not in [check["status"] for check in checked["checks"]]


def test_a_set_that_best_rejects_is_not_called_passed(replica, monkeypatch):
    publish(replica)
    monkeypatch.setenv("STANDIN_FAULTS", '{"train": "raise Wrong(\'did not learn\')"}')
    assert InProcess("run", *SELECTED, "--gfx", "host", "--checks", "train").code == 1
    assert InProcess("run", *SELECTED, "--gfx", "host", "--checks", "numpy").code == 0
    make_venv()
    assert InProcess("best").code == 1
    assert "NOT passed: it failed train" in InProcess("use", only_cell()["id"], "--env", "env").text
    assert InProcess("use", "best", "--env", "env", "-y").code == 1
    assert installed() == {}


def test_the_use_line_of_best_installs_the_set_that_passed_and_leaves_shared_constraints(replica):
    for day, hip in ((1, "7"), (2, None)):
        replica.publish(NEXT_NIGHTLY, standins.multi_arch_set(f"10.2.0a2026090{day}", hip=hip))
        InProcess("run", "--channel", "nightly", "--gfx", "host", *FEW_CHECKS, "--out", f"day {day}")
    assert InProcess("best").code == 1
    line = next(line for line in InProcess("best", "day 1").output.splitlines() if "rocm-matrix use" in line)
    make_venv("PATH")
    shared = put(Path.cwd(), "rocm-constraints.txt", "torch==2.9.1")
    put("PATH", "pip.conf", f"[install]\nconstraint = {shared.as_uri()}\n")
    assert InProcess(*shlex.split(line.partition("rocm-matrix ")[2]), "--yes").code == 0
    assert installed("PATH")["torch"] == "2.12.0+rocm10.2.0a20260901"
    assert shared.read_text(encoding="utf-8") == "torch==2.9.1"
    assert shared.as_uri() not in Path("PATH/pip.conf").read_text(encoding="utf-8")


def test_pip_and_an_activated_uv_keep_the_set(replica, monkeypatch):
    publish(replica)
    replica.publish(USER_INDEX, [standins.wheel("greedy", "1", requires=["torch>=99"]), standins.wheel("modest", "1")])
    venv = make_venv("with space/env")
    assert InProcess("use", lock()["id"], "--env", venv, "-y").code == 0
    pip = [sys.executable, "-m", "pip", "--python", venv, "install", "greedy"]
    assert subprocess.run(pip, check=False, capture_output=True).returncode != 0
    script = (
        '. "$1/bin/activate"; "$2" pip install greedy; "$2" pip install modest; deactivate; echo "[$UV_CONSTRAINT]"'
    )
    output = subprocess.check_output(["sh", "-c", script, "sh", venv, find_uv_bin()], encoding="utf-8")
    assert output.strip() == "[]"
    packages = installed(venv)
    assert packages["torch"] == NEW_TORCH
    assert "modest" in packages


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python reads a ._pth file on Linux from 3.11 on")
def test_an_embedded_python_gets_the_set_and_keeps_its_settings_when_moved(replica, monkeypatch):
    publish(replica)
    folder = Path("portable/python_embeded").absolute()
    folder.mkdir(parents=True)
    shutil.copy(Path(sys._base_executable).resolve(), folder / "python3")
    standard = Path(os.__file__).parent
    put(folder, "python3._pth", f"{standard}\n{standard / 'lib-dynload'}\n#import site\n")
    if subprocess.run([folder / "python3", "-c", "import json"], check=False).returncode:
        pytest.skip("this Python does not run as a copy")
    with monkeypatch.context() as shell:
        shell.setenv("MIOPEN_FIND_MODE", "FAST")
        assert InProcess("run", *SELECTED, "--gfx", "host", *FEW_CHECKS).code == 0
    ended = InProcess("use", "best", "--env", folder / "python3", "-y")
    assert ended.code == 0, ended.output
    Path("portable").rename("moved")
    code = "import os, torch; print(torch.__version__, os.environ['MIOPEN_FIND_MODE'])"
    assert start_python(code, "moved/python_embeded/python3") == f"{NEW_TORCH} FAST"


def test_forget_drops_the_kept_copy_and_keeps_the_environment(replica):
    publish(replica)
    make_venv("env", CUDA_TORCH)
    assert InProcess("use", lock()["id"], "--env", "env", "-y").code == 0
    install("env", [standins.wheel("later", "1")])
    after = snapshot(without=(".rocm-matrix",))
    assert "torch 2.7.0" in InProcess("use", "--forget", "--env", "env").text
    assert Path("env/.rocm-matrix").exists()
    assert InProcess("use", "--forget", "--env", "env", "-y").code == 0
    assert snapshot(without=()) == after
