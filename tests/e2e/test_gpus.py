"""Which device a cell runs on, and what becomes of a cell that this host cannot run."""

from pathlib import Path

import pytest

from support import cells, checks, hosts, on_linux, only_cell, standins, statuses
from support.binaries import fat_library
from support.gpu_runs import ONE_CHECK, gpus_used, run
from support.replica import RADEON
from support.scenario import SELECTED, publish, trace

pytestmark = [on_linux, pytest.mark.slow]
FLAT = ["--rocm", "7.2", "--channel", "stable", "--gfx", "host"]


def publish_flat(replica, local="rocm7.2.0", **options):
    wheels = standins.plain_set(f"2.9.1+{local}", f"0.24.0+{local}", f"2.9.0+{local}", **options)
    replica.publish(RADEON.format("7.2"), wheels)


def test_absent_gpus_and_other_systems_are_skipped_with_no_network_and_no_venv(replica, gpus):
    gpus("gfx1100")
    run(*SELECTED, "--gfx", "gfx1151", exit_code=3)
    assert only_cell()["status"] == "skipped"
    assert only_cell()["reason"] == "this host has only gfx1100"
    run(*SELECTED, "--gfx", "gfx1100", "--os", "windows", exit_code=3)
    assert only_cell()["status"] == "skipped"
    assert replica.requests == []
    assert not Path("cache/venvs").exists()


def test_the_cpu_cell_cannot_turn_an_untested_gpu_green(replica, gpus):
    assert "No ROCm cell ran" in run("--suite", "smoke").stdout
    assert "no cell ran on gfx1151" in run("--suite", "smoke", "--gfx", "gfx1151", exit_code=3).stdout
    gpus("gfx1151")  # Its cells are unavailable: the replica is empty.
    run("--suite", "smoke", exit_code=3)
    assert {cell["status"] for cell in cells().values()} == {"skipped", "unavailable", "passed"}
    (needs_rocm,) = [cell for cell in cells().values() if cell["rocm"] == "7.2" and cell["gfx"] == "gfx1151"]
    assert needs_rocm["status"] == "skipped"
    assert "need a system ROCm" in needs_rocm["reason"]


def test_the_integrated_gpu_is_hidden_and_the_choice_is_recorded(replica, gpus):
    gpus("gfx1036", "gfx1100", "gfx1100")
    publish(replica, "gfx1100")
    shell = {"CUDA_VISIBLE_DEVICES": "0,2", "GPU_DEVICE_ORDINAL": "0,2", "ROCM_SDK_TARGET_FAMILY": "gfx94X-dcgpu"}
    run(*SELECTED, "--gfx", "host", "--suite", "smoke", env=shell)
    assert gpus_used() == {(2,)}
    assert len({line["pid"] for line in trace()}) == 1
    assert only_cell()["device"]["name"] == "Stand-in 2"
    assert only_cell()["gpu_choice"] == {"CUDA_VISIBLE_DEVICES": "2", "GPU_DEVICE_ORDINAL": "2"}
    assert only_cell()["gpu_count"] == {"on_host": 2, "expected": 1, "seen": 1}
    assert trace()[0]["env"]["GPU_DEVICE_ORDINAL"] == "2"
    assert "ROCM_SDK_TARGET_FAMILY" not in trace()[0]["env"]


def test_gpus_that_torch_misses_are_counted(replica, gpus):
    gpus(*["gfx942"] * 8)
    publish(replica, "gfx942")
    run(*SELECTED, "--gfx", "host", *ONE_CHECK, env={"STANDIN_GPUS": ",".join(["gfx942"] * 5)})
    assert only_cell()["gpu_count"] == {"on_host": 8, "expected": 8, "seen": 5}
    assert statuses(only_cell())["device[count]"] == "warning"
    assert only_cell()["gpu_choice"] == {}


def test_under_an_override_the_real_gpu_runs_with_the_other_targets_wheels(replica, gpus):
    gpus("gfx1036", "gfx1031")
    publish(replica, "gfx1030")
    ended = run(*SELECTED, "--gfx", "host", *ONE_CHECK, env={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})
    assert "gfx1031 as gfx1030" in ended.stdout
    assert "amd-torch-device-gfx1030" in only_cell()["packages"]
    assert gpus_used() == {(1,)}


def test_an_unknown_gpu_has_no_verdict_until_it_is_named(replica, tmp_path):
    hosts.wsl_sysroot(tmp_path / "sysroot")
    publish(replica)
    assert "Name it with --gfx" in run("--suite", "smoke", exit_code=3).stdout
    run(*SELECTED, "--gfx", "gfx1151", *ONE_CHECK, env={"STANDIN_GPUS": "gfx1151"})


@pytest.mark.parametrize(
    ("has_kfd", "env", "advice"),
    [(False, {}, "modprobe amdgpu"), (True, {"HSA_OVERRIDE_GFX_VERSION": ""}, "Unset HSA_OVERRIDE_GFX_VERSION")],
)
def test_a_host_fault_stops_a_cell_before_any_download(replica, tmp_path, has_kfd, env, advice):
    hosts.sysroot(tmp_path / "sysroot", "gfx1151", kfd=has_kfd)
    run(*SELECTED, "--gfx", "host", env=env, exit_code=3)
    assert only_cell()["status"] == "error"
    assert advice in checks(only_cell())["host"]["diagnosis"]["fix"]
    assert replica.requests == []


def test_wheels_that_need_a_system_rocm_are_an_error_when_named_and_run_once_it_is_there(replica, gpus):
    gpus("gfx1151")
    publish_flat(replica, "rocm7.2.0.lw.git7e1940d4")
    run(*FLAT, *ONE_CHECK, exit_code=3)
    assert only_cell()["status"] == "error"
    assert "Install ROCm 7.2.0" in checks(only_cell())["host"]["diagnosis"]["fix"]
    assert statuses(only_cell())["install"] == "skipped"
    hosts.put("sysroot", "opt/rocm/.info/version", "7.2.0")
    run(*FLAT, *ONE_CHECK)


def test_a_missing_python_is_a_recorded_error(replica, gpus):
    gpus("gfx1151")
    publish_flat(replica, tag="py3-none-any")
    run(*FLAT, "--python", "3.39", exit_code=3)
    assert "no Python 3.39" in only_cell()["reason"]


def test_the_audit_explains_a_missing_kernel(replica, gpus):
    gpus("gfx1102")
    publish_flat(replica, files={"torch/lib/libtorch_hip.so": fat_library("gfx1100")})
    run(*FLAT, planted={"device": "raise RuntimeError('HIP error: device kernel image is invalid')"}, exit_code=1)
    recorded = checks(only_cell())
    assert recorded["device"]["diagnosis"]["kind"] == "arch-not-in-build"
    assert "0 of 1" in recorded["device-code"]["message"]
