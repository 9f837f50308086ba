"""What is downloaded while a cell does something else: the next cell's files, and CIFAR-10."""

import json
import os
import sys
from pathlib import Path

import pytest

from support import cells, command, on_linux, start, wait_for
from support import replica as at
from support import standins as make

pytestmark = [on_linux, pytest.mark.slow]


def test_the_next_cells_files_arrive_while_a_check_runs_and_only_once(replica, gpus):
    gpus("gfx1151")
    for release in ("7.14.0", "7.14.1"):
        replica.publish(at.MULTI_ARCH, make.multi_arch_set(release))
    go_on = Path("go-on").absolute()
    waiting = {"gemm[float16]": f"while not os.path.exists({str(go_on)!r}): time.sleep(0.02)"}
    arguments = command(
        "run", "--rocm", "7.14,7.14.1", "--channel", "stable", "--gfx", "host", "--checks", "gemm[float16]"
    )

    with start(arguments, env={"STANDIN_FAULTS": json.dumps(waiting)}) as process:
        try:
            wait_for(lambda: list(Path("cache/store").glob("*/rocm_sdk_core-7.14.1-*")), seconds=60)
        finally:
            go_on.touch()
        process.communicate()
    assert [cell["status"] for cell in cells().values()] == ["passed", "passed"]
    core = replica.path_of("/rocm_sdk_core-7.14.1")
    assert len([path for _, path, asked in replica.requests if path == core and asked == "bytes=0-262143"]) == 1


def test_a_slow_cifar10_holds_up_no_cell_and_its_part_is_kept(replica, gpus):
    gpus("gfx1151")
    for release in ("7.14.0", "7.14.1"):
        replica.publish(at.MULTI_ARCH, make.multi_arch_set(release))
    replica.files[at.CIFAR10] = os.urandom(5_000_000)
    replica.fail(at.CIFAR10, "drip")
    replica.fail("/rocm_sdk_core-7.14.0", 500, times=2)  # The first cell's download takes a second.
    # The command line, with a shorter wait.
    impatient = "from rocm_matrix.cell.stages import training_data as stage; stage.WAIT_SECONDS = 0.5"
    program = [sys.executable, "-c", f"{impatient}; import runpy; runpy.run_module('rocm_matrix')"]
    options = [
        "--rocm",
        "7.14,7.14.1",
        "--channel",
        "stable",
        "--gfx",
        "host",
        "--checks",
        "train",
        "--data",
        "cifar10",
    ]

    with start([*program, "run", *options]) as process:
        output, _ = process.communicate(timeout=120)
    assert process.returncode == 0, output
    for cell in cells().values():
        assert any("CIFAR-10 is still downloading" in note for note in cell["notes"])
    paths = [path for _, path, _ in replica.requests]
    after_cifar10 = paths[paths.index(at.CIFAR10) :]
    assert replica.path_of("/rocm_sdk_core-7.14.0") in after_cifar10, "it must start beside the wheels"
    (record,) = Path("cache/store").glob("*/partial.json")
    assert json.loads(record.read_bytes())["pieces"][0]["have"] > 0
