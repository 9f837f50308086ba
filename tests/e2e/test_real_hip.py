"""Whole cells whose stand-in torch lists its devices through the real HIP runtime, on virtual GPUs."""

import pytest

from support import checks, cli, on_linux, only_cell, virtual_gpus
from support.gpu_runs import ONE_CHECK, gpus_used, run
from support.scenario import SELECTED, publish, trace

pytestmark = [on_linux, pytest.mark.slow]
HIP = "HIP_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
ASK_HIP = f"""
import runpy
cuda = SimpleNamespace(**vars(cuda) | runpy.run_path({str(virtual_gpus.HERE / "hip_devices.py")!r}))
def _visible():
    devices = [cuda.get_device_properties(index) for index in range(cuda.device_count())]
    return [(device.pci_bus_id - 1, device.gcnArchName) for device in devices]
"""


@pytest.fixture
def hip(hip_runtime, replica, tmp_path):
    """The variables of a host with an integrated GPU, a gfx1031 and a gfx1030, in that order."""
    host = virtual_gpus.make_host(tmp_path / "sysroot", "gfx1036", "gfx1031", "gfx1030")
    publish(replica, "gfx1030", "gfx1031", code=ASK_HIP)
    return hip_runtime | {"FAKE_KFD": str(host)}


@pytest.mark.parametrize(
    ("gfx", "shell", "position", "runs_as"),
    [
        ("gfx1030", {HIP: "1,1,2", "GPU_DEVICE_ORDINAL": "1,1,2"}, 2, None),
        ("gfx1030", {ROCR: "0,2", "CUDA_VISIBLE_DEVICES": f"0,{virtual_gpus.uuid(3)}"}, 2, None),
        ("gfx1030", {OVERRIDE: "10.3.0"}, 2, None),
        ("gfx1031", {f"{OVERRIDE}_2": "10.3.0"}, 1, "gfx1030"),
    ],
)
def test_the_cell_runs_on_its_own_gpu_and_its_choice_gives_the_user_that_gpu(hip, gfx, shell, position, runs_as):
    run(*SELECTED, "--gfx", gfx, *ONE_CHECK, env=hip | shell)
    assert gpus_used() == {(position,)}
    assert only_cell()["runs_as"] == runs_as
    bus, _ = virtual_gpus.hip_devices(hip | only_cell()["gpu_choice"])[0]
    assert bus == position + 1


def test_a_conflict_of_variables_is_an_error_whose_fix_works(hip):
    shell = {ROCR: "2", HIP: "2"}
    run(*SELECTED, "--gfx", "gfx1030", *ONE_CHECK, env=hip | shell, exit_code=3)
    diagnosis = checks(only_cell())["device"]["diagnosis"]
    assert diagnosis["kind"] == "visibility-conflict"
    assert diagnosis["fix"] == f"Set {HIP}=0."
    assert virtual_gpus.hip_devices(hip | shell | {HIP: "0"}) == [(3, "gfx1030")]
    assert trace() == []


def test_a_missing_render_node_costs_only_its_own_gpu(hip, tmp_path):
    (tmp_path / "sysroot/dev/dri/renderD129").unlink()
    run(*SELECTED, "--gfx", "gfx1031", *ONE_CHECK, env=hip, exit_code=3)
    assert "--device /dev/dri/renderD129" in checks(only_cell())["device"]["diagnosis"]["fix"]
    run(*SELECTED, "--gfx", "gfx1030", *ONE_CHECK, env=hip)
    assert only_cell()["gpu_choice"] == {HIP: "1"}


def test_check_says_what_a_plain_import_gets(hip):
    run(*SELECTED, "--gfx", "gfx1030", *ONE_CHECK, "--keep-venvs", env=hip)
    venv = only_cell()["notes"][-1].removeprefix("The venv is kept at ")
    ended = cli("check", "--env", venv, "--gfx", "gfx1030", *ONE_CHECK, "--out", "checked", env=hip)
    assert ended.returncode == 0
    warning = checks(only_cell("checked"))["device[default]"]
    assert warning["status"] == "warning"
    assert f"(gfx1036) as device 0; set {HIP}=2" in warning["message"]
