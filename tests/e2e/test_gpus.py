"""Which device a cell runs on, and what happens when it is absent, hidden or dead."""

import os
from pathlib import Path

import pytest

from support import ROOT, cells, checks, cli, hosts, on_linux, only_cell, standins, statuses
from support.binaries import fat_library
from support.replica import RADEON
from support.scenario import SELECTED, faults, publish, trace, two_releases

pytestmark = on_linux


def run(*options, planted=None, env=None, exit_code=0):
    ended = cli("run", *options, env=faults(planted) | (env or {}))
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
    return ended


def test_absent_gpus_and_other_systems_are_skipped_with_no_network_and_no_venv(replica, gpus):
    gpus("gfx1100")
    run(*SELECTED, "--gfx", "gfx1151", exit_code=3)
    assert (only_cell()["status"], only_cell()["reason"]) == ("skipped", "this host has only gfx1100")
    run(*SELECTED, "--gfx", "gfx1100", "--os", "windows", exit_code=3)
    assert (only_cell()["status"], replica.requests, Path("cache/venvs").exists()) == ("skipped", [], False)


def test_the_cpu_cell_cannot_turn_an_untested_gpu_green(replica, gpus):
    assert "No ROCm cell ran" in run("--suite", "smoke").stdout
    assert "no cell ran on gfx1151" in run("--suite", "smoke", "--gfx", "gfx1151", exit_code=3).stdout
    gpus("gfx1151")  # Its cells are unavailable: the replica is empty.
    run("--suite", "smoke", exit_code=3)
    assert {cell["status"] for cell in cells().values()} == {"skipped", "unavailable", "passed"}


@pytest.mark.parametrize(
    ("visibility", "expected"),
    [
        ({}, 1),
        ({"HIP_VISIBLE_DEVICES": "0,2"}, 2),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, 2),
        ({"ROCR_VISIBLE_DEVICES": "0,2"}, 2),
    ],
)
def test_the_integrated_gpu_at_index_0_is_hidden_within_the_visibility_that_is_set(replica, gpus, visibility, expected):
    gpus("gfx1036", "gfx1100", "gfx1100")
    publish(replica, "gfx1100")
    run(*SELECTED, "--gfx", "host", "--suite", "smoke", env=visibility)
    assert {tuple(line["gpus"]) for line in trace()} == {(expected,)}
    assert (only_cell()["device"]["name"], len({line["pid"] for line in trace()})) == (f"Stand-in {expected}", 1)


@pytest.mark.parametrize(
    ("env", "status"),
    [
        ({"STANDIN_GPUS": "gfx1036"}, "failed"),
        ({"STANDIN_GPUS": ""}, "failed"),
        ({"HIP_VISIBLE_DEVICES": "0"}, "error"),
    ],
)
def test_nothing_runs_on_another_device(replica, gpus, env, status):
    gpus("gfx1036", "gfx1151")
    publish(replica)
    run(*SELECTED, "--gfx", "gfx1151", env=env, exit_code={"failed": 1, "error": 3}[status])
    assert (only_cell()["status"], statuses(only_cell())["device"], trace()) == (status, status, [])


def test_under_an_override_the_real_gpu_runs_with_the_other_targets_wheels(replica, gpus):
    gpus("gfx1036", "gfx1031")
    publish(replica, "gfx1030")
    ended = run(*SELECTED, "--gfx", "host", "--suite", "smoke", env={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})
    assert ("gfx1031 as gfx1030" in ended.stdout, "amd-torch-device-gfx1030" in only_cell()["packages"]) == (True, True)
    assert {tuple(line["gpus"]) for line in trace()} == {(1,)}


def test_an_unknown_gpu_has_no_verdict_until_it_is_named(replica, tmp_path):
    hosts.wsl_sysroot(tmp_path / "sysroot")
    publish(replica)
    assert "Name it with --gfx" in run("--suite", "smoke", exit_code=3).stdout
    run(*SELECTED, "--gfx", "gfx1151", "--suite", "smoke", env={"STANDIN_GPUS": "gfx1151"})


def test_no_access_to_kfd_stops_a_cell_before_any_download(replica, tmp_path):
    hosts.sysroot(tmp_path / "sysroot", "gfx1151", kfd=False)
    run(*SELECTED, "--gfx", "host", exit_code=3)
    assert (checks(only_cell())["host"]["diagnosis"]["fix"] != "", replica.requests) == (True, [])


def test_a_missing_python_is_a_recorded_error(replica, gpus):
    gpus("gfx1151")
    replica.publish(
        RADEON.format("7.2"),
        standins.plain_set("2.9.1+rocm7.2.0", "0.24.0+rocm7.2.0", "2.9.0+rocm7.2.0", tag="py3-none-any"),
    )
    run("--rocm", "7.2", "--channel", "stable", "--gfx", "host", "--python", "3.39", exit_code=3)
    assert "no Python 3.39" in only_cell()["reason"]


def test_a_gpu_that_stops_answering_is_not_used_again(replica, gpus):
    gpus("gfx1151")
    dead = str(Path("dead").absolute())
    planted = {"gemm[float16]": f"os.mkdir({dead!r}); os.abort()", "device": f"assert not os.path.exists({dead!r})"}
    run(*two_releases(replica), "--gfx", "host", "--suite", "smoke", planted=planted, exit_code=1)
    first, second = cells().values()
    assert [statuses(first)[name] for name in ("gemm[float16]", "device[recovery]", "train")] == [
        "failed",
        "error",
        "skipped",
    ]
    assert (second["status"], "stopped answering earlier" in second["reason"]) == ("error", True)


def test_an_advisory_check_warns_but_its_wrong_value_fails(replica, gpus):
    gpus("gfx1151")
    publish(replica)
    planted = {"exit[unsynchronized]": "import atexit; atexit.register(os.abort)", "triton": "raise NotClaimed('no')"}
    run(*SELECTED, "--gfx", "host", planted=planted | {"attention[flash]": "os.abort()"})
    cell = only_cell()
    assert [statuses(cell)[name] for name in planted] == ["warning", "skipped"]
    assert [cell["capabilities"][name] for name in ("flash-attention", "triton", "compile")] == ["broken", "no", "yes"]
    run(*SELECTED, "--gfx", "host", planted={"attention[flash]": "raise Wrong('wrong values: planted')"}, exit_code=1)


def test_parallel_cells_do_not_race_for_pythons_settings(replica, gpus):
    gpus("gfx1151")
    slow = "import sysconfig as s, time\nfill = s._init_posix\n"
    slow += "s._CONFIG_VARS, s._init_posix = None, lambda found: (time.sleep(2), fill(found))\n"
    path = os.pathsep.join([str(hosts.put("slow", "sitecustomize.py", slow).parent.absolute()), str(ROOT / "pipeline")])
    chosen = [*two_releases(replica), "--gfx", "host"]
    cli("lock", *chosen, "--out", "locks")
    ended = cli("run", *chosen, "--locks", "locks", "--checks", "numpy", "-j", "2", env={"PYTHONPATH": path})
    assert (ended.returncode, [cell["status"] for cell in cells().values()]) == (0, ["passed"] * 2), ended.stderr


@pytest.mark.parametrize("count", [1, 2])
def test_parallel_cells_never_share_a_gpu_or_a_kernel_cache(replica, gpus, count):
    gpus(*["gfx1151"] * count)
    # With two GPUs, each cell waits here for the other, so they can only pass side by side.
    meet = f"os.mkdir('{Path('met').absolute()}' + str(os.getpid()))\nwhile len(__import__('glob').glob('{Path('met').absolute()}*')) < {count}: time.sleep(0.05)\ntime.sleep(1)"  # noqa: E501
    run(
        *two_releases(replica),
        "--gfx",
        "host",
        "--checks",
        "train",
        "-j",
        "2",
        "--timeout",
        "60",
        planted={"train": meet},
    )
    first, second = sorted((line for line in trace() if line["check"] == "train"), key=lambda line: line["span"])
    assert first["gpus"] != second["gpus"] if count == 2 else first["span"][1] <= second["span"][0]
    for name in ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        assert (first["env"][name] != second["env"][name], os.path.lexists(first["env"][name])) == (True, False)


def test_all_reduce_gets_two_gpus_and_the_rest_one(replica, gpus):
    gpus("gfx1036", "gfx942", "gfx942")
    publish(replica, "gfx942")
    run(*SELECTED, "--gfx", "gfx942", "--checks", "train,all-reduce,exit")
    seen = {line["check"]: line["gpus"] for line in trace()}
    assert (seen["train"], seen["all-reduce"], seen["exit"], trace()[-1]["check"]) == (
        [1],
        [1, 2],
        [1],
        "exit[unsynchronized]",
    )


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
    assert [statuses(only_cell())[f"train[gpu{n}]"] for n in range(3)] == ["passed", "failed", "passed"]
    said = checks(only_cell())["odd-one-out"]["message"]
    assert ("gpu1 does not pass train" in said, "gpu2 is 50% slower" in said) == (True, True)


def test_the_audit_explains_a_missing_kernel(replica, gpus):
    gpus("gfx1102")
    library = {"torch/lib/libtorch_hip.so": fat_library("gfx1100")}
    replica.publish(
        RADEON.format("7.2"),
        standins.plain_set("2.9.1+rocm7.2.0", "0.24.0+rocm7.2.0", "2.9.0+rocm7.2.0", files=library),
    )
    planted = {"device": "raise RuntimeError('HIP error: device kernel image is invalid')"}
    run("--rocm", "7.2", "--channel", "stable", "--gfx", "host", planted=planted, exit_code=1)
    made = checks(only_cell())
    assert (made["device"]["diagnosis"]["kind"], "0 of 1" in made["device-code"]["message"]) == (
        "arch-not-in-build",
        True,
    )
