"""Who is blamed when torch does not see the GPU, and what is tried under WSL."""

import pytest

from support import cells, checks, hosts, on_linux, only_cell, standins
from support.gpu_runs import ONE_CHECK, run
from support.replica import MULTI_ARCH, RADEON
from support.scenario import SELECTED, publish, trace

pytestmark = on_linux
BLIND = "os.environ['STANDIN_GPUS'] = ''"
NEEDS_THE_VARIABLES = f"""
if "HSA_ENABLE_DXG_DETECTION" not in os.environ:
    {BLIND}
elif "ROCPROFILER_REGISTER_ENABLED" not in os.environ:
    os.abort()
"""
RUNTIME = "torch/lib/libhsa-runtime64.so.1"
NEEDS_THE_REMOVAL = f"if os.path.exists(os.path.dirname(__path__[0]) + '/{RUNTIME}'): {BLIND}"


def statuses_by_release():
    return {cell["rocm"]: cell["status"] for cell in cells().values()}


@pytest.mark.parametrize(
    ("blind", "sound"), [("7.14.1", "7.14.2"), pytest.param("7.14.2", "7.14.1", marks=pytest.mark.slow)]
)
def test_a_set_fails_if_another_sees_the_gpu_whichever_runs_first(replica, gpus, blind, sound):
    gpus("gfx1151")
    replica.publish(MULTI_ARCH, standins.multi_arch_set(blind, code=BLIND) + standins.multi_arch_set(sound))
    run("--rocm", "7.14.1,7.14.2", "--channel", "multi-arch", "--gfx", "host", *ONE_CHECK, exit_code=1)
    assert statuses_by_release() == {blind: "failed", sound: "passed"}


@pytest.mark.slow
def test_wheels_that_passed_here_before_point_to_the_host(replica, gpus):
    gpus("gfx1036", "gfx1151")
    publish(replica)
    run(*SELECTED, "--gfx", "gfx1151", *ONE_CHECK)
    checks_before = len(trace())
    run(*SELECTED, "--gfx", "gfx1151", *ONE_CHECK, env={"STANDIN_GPUS": "gfx1036"}, exit_code=3)
    assert only_cell()["status"] == "error"
    assert "The same wheels have seen this GPU" in checks(only_cell())["device"]["diagnosis"]["cause"]
    assert len(trace()) == checks_before


@pytest.mark.parametrize(
    ("code", "variable", "removed"),
    [(NEEDS_THE_VARIABLES, "1", []), (NEEDS_THE_REMOVAL, None, [RUNTIME])],
)
def test_under_wsl_the_remedy_that_helps_is_applied_and_recorded(replica, tmp_path, code, variable, removed):
    hosts.wsl_sysroot(tmp_path / "sysroot")
    wheels = standins.plain_set(
        "2.6.0+rocm6.4.2", "0.21.0+rocm6.4.2", "2.6.0+rocm6.4.2", code=code, files={RUNTIME: ""}
    )
    replica.publish(RADEON.format("6.4.2"), wheels)
    selected = ["--rocm", "6.4.2", "--channel", "stable", "--gfx", "gfx1100"]
    run(*selected, *ONE_CHECK, env={"STANDIN_GPUS": "gfx1100"})
    assert only_cell()["settings"].get("HSA_ENABLE_DXG_DETECTION") == variable
    assert only_cell()["removed_files"] == removed
    assert trace()[-1]["env"].get("HSA_ENABLE_DXG_DETECTION") == variable
    assert any("Under WSL" in note for note in only_cell()["notes"])
