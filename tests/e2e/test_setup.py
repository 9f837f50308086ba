"""`setup`: from a path to a verified environment in one command."""

import os
import shutil
from pathlib import Path

import pytest

from rocm_matrix.environment.find import read_environment
from support import cells, hosts, on_linux, only_cell, standins
from support.environments import InProcess, installed, make_venv, site_packages, snapshot, start_python
from support.replica import MULTI_ARCH, NEXT_NIGHTLY
from support.scenario import SELECTED, publish

pytestmark = on_linux
FEW_CHECKS = ("--checks", "train")
BOTH_RELEASES = ("--rocm", "7.14.1,7.14", "--channel", "multi-arch")
CANNOT_TRAIN = "FAULTS['train'] = 'raise Wrong(\"did not learn\")'"
CUDA_TORCH = [standins.torch("2.7.0", hip=None, cuda="12.6"), standins.wheel("xformers", "1", requires=["torch<2.8"])]
DEVICE_0 = "import torch; print(torch.cuda.get_device_properties(0).gcnArchName)"


@pytest.mark.slow
def test_an_empty_path_on_a_mixed_host_with_the_first_set_broken(replica, gpus, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    gpus("gfx1036", "gfx1100")
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.1", targets=["gfx1100", "gfx1036"], code=CANNOT_TRAIN))
    publish(replica, "gfx1100", "gfx1036")
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set("10.2.0a20260901", targets=["gfx1100"]))
    monkeypatch.setenv("ROCM_MATRIX_DATA", "cifar10")
    ended = InProcess("setup", "--env", "new env", *FEW_CHECKS, answer="y\n")
    assert ended.code == 0, ended.output

    tried = [cell for cell in cells().values() if cell["status"] in ("passed", "failed")]
    assert [cell["status"] for cell in tried] == ["failed", "passed"]
    assert {cell["gfx"] for cell in cells().values()} == {"gfx1100"}
    assert not [path for _, path, _ in replica.requests if "cifar" in path or "nightly" in path]
    assert installed("new env")["torch"] == "2.12.0+rocm7.14.0"
    assert "pip" in installed("new env")
    assert start_python(DEVICE_0, "new env").startswith("gfx1100")
    assert only_cell("reports/after")["status"] == "passed"
    assert "to download" in ended.output.partition("Go on?")[0]
    prose = ended.output.replace("Go on? [y/N] ", "").partition("by hand:")[0]  # Commands are never wrapped.
    lines = prose.splitlines()
    too_wide = [line for line in lines if len(line) > 80 and " " in line.strip()]  # Nor is an address.
    assert too_wide == []
    assert len(lines) <= 30, ended.output

    replica.requests.clear()
    again = InProcess("setup", "--env", "new env", *FEW_CHECKS)
    assert again.code == 0
    assert "already works" in again.text
    assert replica.requests == []


def test_an_environments_own_python_serves_where_uv_can_get_no_other(replica, gpus, monkeypatch):
    gpus("gfx1151")
    publish(replica)
    make_venv("env")
    monkeypatch.setattr("rocm_matrix.wheels.uv.running_python", lambda: "another version")
    monkeypatch.setenv("PATH", str(Path("no programs").absolute()))
    monkeypatch.setenv("UV_NO_MANAGED_PYTHON", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    ended = InProcess("setup", "--env", "env", *SELECTED, *FEW_CHECKS, "--yes")
    assert ended.code == 0, ended.output
    assert "torch" in installed("env")


def test_a_cuda_torch_is_replaced_after_a_yes_and_undo_brings_it_back(replica, gpus, monkeypatch):
    gpus("gfx1151")
    publish(replica)
    make_venv("env", CUDA_TORCH)
    before = snapshot()
    monkeypatch.delenv("ROCM_MATRIX_PYTHON")
    declined = InProcess("setup", "--env", "env", *SELECTED, *FEW_CHECKS)
    assert declined.code == 3
    assert "not a ROCm build" in declined.text
    assert "xformers 1 will break" in declined.text
    assert list(Path("cache").rglob("*.whl")) == []
    assert snapshot() == before

    ended = InProcess("setup", "--env", "env", *SELECTED, *FEW_CHECKS, "--yes")
    assert ended.code == 0, ended.output
    assert installed()["torch"] == "2.12.0+rocm7.14.0"
    assert InProcess("use", "--undo", "--env", "env").code == 0
    assert snapshot() == before


def test_if_nothing_serves_nothing_is_touched_and_the_closest_is_named(replica, gpus):
    gpus("gfx1151")
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.1", hip=None))
    publish(replica, code=CANNOT_TRAIN)
    ended = InProcess("setup", "--env", "env", *BOTH_RELEASES, *FEW_CHECKS, "--yes")
    assert ended.code == 1
    assert not Path("env").exists()
    closest = ended.text.partition("Closest: ")[2]
    assert closest.startswith("rocm7_14-")
    assert "did not learn" in closest


@pytest.mark.slow
def test_a_set_that_fails_only_in_the_users_environment_is_rolled_back(replica, gpus):
    gpus("gfx1151")
    publish(replica, code=f"if os.path.exists(os.path.dirname(__file__) + '/../meddler'): {CANNOT_TRAIN}")
    make_venv("env", [standins.wheel("meddler", "1")])
    before = snapshot()
    ended = InProcess("setup", "--env", "env", *SELECTED, *FEW_CHECKS, "--yes")
    assert ended.code == 1
    assert "works in a fresh venv, but not in this one" in ended.text
    assert snapshot() == before


@pytest.mark.slow
def test_a_set_that_breaks_a_wanted_use_is_refused_with_the_ways_on(replica, gpus):
    gpus("gfx1151")
    publish(replica, code="FAULTS['fft[1d]'] = 'raise Wrong(\"wrong spectrum\")'")
    make_venv()
    for_science = InProcess("setup", "--env", "env", *SELECTED, "--for", "science", "--yes")
    assert for_science.code == 1, for_science.output
    assert "leave out --for" in for_science.text
    assert installed() == {}
    for_text = InProcess("setup", "--env", "env", *SELECTED, "--for", "text", "--yes")
    assert for_text.code == 0, for_text.output
    assert "works: text" in for_text.text


def test_a_working_torch_behind_an_integrated_gpu_gets_only_the_gpu_choice(replica, gpus):
    gpus("gfx1036", "gfx1100")
    make_venv("env", [standins.torch("2.12.0+rocm7.14.0")])
    ended = InProcess("setup", "--env", "env", *FEW_CHECKS, "--yes")
    assert ended.code == 0, ended.output
    assert start_python(DEVICE_0).startswith("gfx1100")
    assert replica.requests == []


def test_a_host_that_cannot_work_is_told_so_before_any_download(replica):
    assert "no AMD GPU" in InProcess("setup", "--env", "env", "--yes").text
    hosts.sysroot("sysroot", "gfx1151", kfd=False)
    ended = InProcess("setup", "--env", "env", "--yes")
    assert ended.code == 3
    assert "/dev/kfd" in ended.text
    assert replica.requests == []
    assert not Path("env").exists()


def test_a_folder_that_holds_other_things_is_refused(gpus):
    gpus("gfx1151")
    hosts.put("project", "main.py")
    ended = InProcess("setup", "--env", "project", "--yes")
    assert ended.code == 2
    assert "name a new or empty folder" in ended.text


@pytest.mark.slow
@pytest.mark.exhaustive
def test_real_cpu_torch_from_packed_wheels_to_a_verified_venv_with_identical_files(torch_env, monkeypatch):
    original = read_environment(torch_env)
    assert InProcess("pack", "--env", torch_env, "--out", "wheels").code == 0
    monkeypatch.setenv("UV_OFFLINE", "1")
    selection = ["--wheels", "wheels", "--gfx", "cpu", "--python", original.python]
    ended = InProcess("setup", "--env", "env", *selection, "--checks", "gemm[float32]", "--yes")
    assert ended.code == 0, ended.output
    assert installed()["torch"] == original.packages()["torch"]
    assert only_cell("reports/after")["status"] == "passed"
    site = site_packages()
    files = [file for file in original.installed()["torch"].files if file.parts[0] == "torch" and file.hash]
    assert len(files) > 1000
    for file in files:
        assert (site / file).read_bytes() == file.read_binary()
        assert os.access(site / file, os.X_OK) == os.access(file.locate(), os.X_OK)
    for folder in ("wheels", "env", "cache"):
        shutil.rmtree(folder)
