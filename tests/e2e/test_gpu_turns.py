"""How cells and checks take turns on the GPUs, and what happens when one stops answering."""

import os
from pathlib import Path

import pytest

from support import ROOT, cells, checks, cli, hosts, on_linux, only_cell, statuses
from support.gpu_runs import ONE_CHECK, run
from support.scenario import SELECTED, publish, trace, two_releases

pytestmark = [on_linux, pytest.mark.slow]
KERNEL_CACHES = (
    "MIOPEN_USER_DB_PATH",
    "MIOPEN_CUSTOM_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "AMD_COMGR_CACHE_DIR",
)
SLOW_SYSCONFIG = """
import sysconfig, time
fill = sysconfig._init_posix
sysconfig._CONFIG_VARS = None
sysconfig._init_posix = lambda found: (time.sleep(2), fill(found))
"""
WAIT_FOR_THE_OTHERS = """
import glob
os.mkdir({marker!r} + str(os.getpid()))
while len(glob.glob({marker!r} + "*")) < {count}:
    time.sleep(0.05)
time.sleep(1)
"""


def test_a_gpu_that_stops_answering_is_not_used_again(replica, gpus):
    gpus("gfx1151")
    dead = str(Path("dead").absolute())
    planted = {"gemm[float16]": f"os.mkdir({dead!r}); os.abort()", "device": f"assert not os.path.exists({dead!r})"}
    run(*two_releases(replica), "--gfx", "host", "--suite", "smoke", planted=planted, exit_code=1)
    first, second = cells().values()
    assert statuses(first)["gemm[float16]"] == "failed"
    assert statuses(first)["device[recovery]"] == "error"
    assert statuses(first)["train"] == "skipped"
    assert second["status"] == "error"
    assert "stopped answering earlier" in second["reason"]


def test_an_advisory_check_warns_but_its_wrong_value_fails(replica, gpus):
    gpus("gfx1151")
    publish(replica)
    planted = {
        "exit[unsynchronized]": "import atexit; atexit.register(os.abort)",
        "triton": "raise NotClaimed('no')",
        "attention[flash]": "os.abort()",
    }
    selected = [*SELECTED, "--gfx", "host", "--checks", "attention[flash],triton,compile,exit"]
    run(*selected, planted=planted)
    cell = only_cell()
    assert statuses(cell)["exit[unsynchronized]"] == "warning"
    assert statuses(cell)["triton"] == "skipped"
    assert cell["capabilities"]["flash-attention"] == "broken"
    assert cell["capabilities"]["triton"] == "no"
    assert cell["capabilities"]["compile"] == "yes"
    run(*selected, planted={"attention[flash]": "raise Wrong('wrong values: planted')"}, exit_code=1)


def test_parallel_cells_do_not_race_for_pythons_settings(replica, gpus):
    gpus("gfx1151")
    slow = hosts.put("slow", "sitecustomize.py", SLOW_SYSCONFIG).parent.absolute()
    path = os.pathsep.join([str(slow), str(ROOT / "pipeline")])
    chosen = [*two_releases(replica), "--gfx", "host"]
    cli("lock", *chosen, "--out", "locks")
    run(*chosen, "--locks", "locks", "--checks", "numpy", "-j", "2", env={"PYTHONPATH": path})
    assert [cell["status"] for cell in cells().values()] == ["passed", "passed"]


@pytest.mark.parametrize("count", [1, 2])
def test_parallel_cells_never_share_a_gpu_or_a_kernel_cache(replica, gpus, count):
    gpus(*["gfx1151"] * count)
    # With two GPUs, each cell waits here for the other, so they can only pass side by side.
    planted = {"train": WAIT_FOR_THE_OTHERS.format(marker=str(Path("met").absolute()), count=count)}
    run(*two_releases(replica), "--gfx", "host", *ONE_CHECK, "-j", "2", "--timeout", "60", planted=planted)
    trainings = [line for line in trace() if line["check"] == "train"]
    first, second = sorted(trainings, key=lambda line: line["span"])
    if count == 2:
        assert first["gpus"] != second["gpus"]
    else:
        assert first["span"][1] <= second["span"][0]
    for name in KERNEL_CACHES:
        assert first["env"][name] != second["env"][name]
        assert not os.path.lexists(first["env"][name])


def test_all_reduce_gets_two_gpus_and_the_rest_one(replica, gpus):
    gpus("gfx1036", "gfx942", "gfx942")
    publish(replica, "gfx942")
    run(*SELECTED, "--gfx", "gfx942", "--checks", "train,all-reduce,exit")
    seen = {line["check"]: line["gpus"] for line in trace()}
    assert seen["train"] == [1]
    assert seen["all-reduce"] == [1, 2]
    assert seen["exit"] == [1]
    assert trace()[-1]["check"] == "exit[unsynchronized]"


def test_each_gpu_names_the_odd_one_out(replica, gpus):
    gpus("gfx942", "gfx942", "gfx942")
    publish(replica, "gfx942")
    rate = "metrics['benchmark'] = dict(unit='TFLOPS', work='w', samples=[{0}] * 3, median={0}, spread=0)"
    planted = {
        "train@[1]": "raise Wrong('wrong values')",
        "bench[conv2d]": rate.format(10),
        "bench[conv2d]@[2]": rate.format(5),
    }
    run(*SELECTED, "--gfx", "host", "--checks", "train,bench[conv2d]", "--each-gpu", planted=planted, exit_code=1)
    assert [statuses(only_cell())[f"train[gpu{index}]"] for index in range(3)] == ["passed", "failed", "passed"]
    message = checks(only_cell())["odd-one-out"]["message"]
    assert "gpu1 does not pass train" in message
    assert "gpu2 is 50% slower" in message
