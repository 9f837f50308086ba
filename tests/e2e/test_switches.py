"""Whole cells on the stand-in torch: paths behind a switch, cliffs, and GPUs without bfloat16."""

import pytest

from support import checks, cli, on_linux, only_cell, statuses
from support.scenario import SELECTED, faults, publish, trace

pytestmark = on_linux

WRONG = "raise Wrong('wrong values: planted')"
GATE = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"


@pytest.fixture
def run(replica, gpus):
    def run_on(gfx, *options, planted, env=None, exit_code=0):
        gpus(gfx)
        publish(replica, gfx)
        ended = cli("run", *SELECTED, "--gfx", "host", *options, env=faults(planted) | (env or {}))
        assert ended.returncode == exit_code, ended.stdout + ended.stderr
        return only_cell()

    return run_on


def test_faults_behind_unused_switches_and_cliffs_warn_and_leave_the_cell_green(run):
    planted = {
        "attention[experimental]": "os.abort() if os.environ.get('" + GATE + "') else None",
        "allocator[expandable-segments]": WRONG,
        "cliff[conv3d]": "raise TooSlow('slow: planted')",
    }
    cell = run("gfx1151", planted=planted)
    crashed = checks(cell)["attention[experimental]"]
    assert crashed["status"] == "warning"
    assert crashed["message"].startswith(f"avoid {GATE}=1")
    wrong = checks(cell)["allocator[expandable-segments]"]
    assert wrong["status"] == "warning"
    assert wrong["settings"] == {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert wrong["diagnosis"]["kind"] == "harmful-setting"
    assert cell["uses"]["text"] == "works"
    assert cell["uses"]["video"] == "slow"

    # No worker was started for a switch that does not apply, and none of the switches reached another check.
    assert checks(cell)["conv2d[miopen-channels-last]"]["skip_reason"] == "missing-hardware"
    # The gate goes by this when a policy requires `conv2d`.
    assert checks(cell)["conv2d[miopen-channels-last]"]["settings"] == {"PYTORCH_MIOPEN_SUGGEST_NHWC": "1"}
    assert not any("PYTORCH_MIOPEN_SUGGEST_NHWC" in line["env"] for line in trace())
    assert {line["check"] for line in trace() if GATE in line["env"]} == {"device"}


def test_a_fault_behind_a_switch_that_the_cell_has_on_fails_it(run):
    name = "allocator[expandable-segments]"
    env = {"PYTORCH_HIP_ALLOC_CONF": "expandable_segments:True"}
    cell = run("gfx1151", "--checks", name, planted={name: WRONG}, env=env, exit_code=1)
    assert statuses(cell)[name] == "failed"
    assert cell["uses"]["text"] == "broken"


def test_without_native_bfloat16_a_crash_in_it_warns_and_a_wrong_value_fails(run):
    planted = {"gemm[bfloat16]": "os.abort()", "conv2d[bfloat16]": WRONG}
    cell = run("gfx1030", "--checks", ",".join(planted), planted=planted, exit_code=1)
    assert statuses(cell)["gemm[bfloat16]"] == "warning"
    assert checks(cell)["gemm[bfloat16]"]["diagnosis"]["kind"] == "no-native-bfloat16"
    assert statuses(cell)["conv2d[bfloat16]"] == "failed"
    assert trace()[-1]["context"]["native_bfloat16"] is False
