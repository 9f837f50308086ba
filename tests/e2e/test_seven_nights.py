"""A week of the nightly workflow, played through its own commands on stand-in wheels and pretended hosts."""

import re
import shlex
from pathlib import Path

import pytest

from support import PYTHON, cells, hosts, on_linux, standins
from support.fleet import WRONG, on_host, reporting_rate
from support.replica import NEXT_NIGHTLY
from support.workflow import WorkflowRun

BENCH = "bench[gemm-float16]"
MATRIX = f"""
[matrix]
channel = "nightly"
gfx = "gfx1151"
os = "linux"
python = "{PYTHON}"

[run]
checks = ["batchnorm", "train", "numpy", "gemm[float16]", "{BENCH}"]
retries = 1

[runners]
gfx1151 = "gpu"

[[policy.waive]]
check = "batchnorm"
reason = "A planted fault."
link = "ticket-7"
expires = 2999-01-01
"""
FAST = {BENCH: reporting_rate(100)}
FLAKE = {"train": "if not os.path.exists({0!r}): open({0!r}, 'w').close(); raise RuntimeError('a planted flake')"}
WAIVED = FAST | {"batchnorm": WRONG}
SLOW = WAIVED | {BENCH: reporting_rate(50)}
BROKEN = SLOW | {"gemm[float16]": WRONG}


def publish(replica, day, faults):
    """Publish the nightly of a day in November, with these faults in its wheels."""
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set(f"10.3.0a202611{day:02}", code=f"FAULTS = {faults!r}"))


def play(name, gpus=("gfx1151",), **options):
    """Play one run of the workflow, on a runner that no earlier run has used."""
    workflow = WorkflowRun(name, "nightly.toml", **options)
    (entry,) = workflow.plan()["matrix"]
    workflow.run(f"runner-{name}", entry, gpus)
    workflow.report(f"runner-{name}")
    return workflow


def first_lines(workflow):
    """The summary's first lines below its title, without Markdown's escapes."""
    lines = [line for line in workflow.read("summary.md").splitlines() if line and not line.startswith("#")]
    return [line.replace("\\", "").replace("**", "") for line in lines[:5]]


def is_green(workflow):
    return workflow.exit_codes["run"] == 0 and workflow.exit_codes["qualify"] == 0


@on_linux
@pytest.mark.slow
def test_each_summary_begins_with_that_nights_story(replica):
    hosts.put(".", "nightly.toml", MATRIX)
    publish(replica, 1, FAST)
    first = play("first")
    assert is_green(first)
    assert "holds no earlier night" in first_lines(first)[2]

    publish(replica, 2, FAST)
    quiet = play("quiet")
    gate, news, *_ = first_lines(quiet)
    assert is_green(quiet)
    assert gate.startswith("Qualified.")
    assert news.startswith("Nothing changed since")

    publish(replica, 3, FAST | {"train": FLAKE["train"].format(str(Path("flaked").absolute()))})
    flake = play("flake")
    _, news, item, *_ = first_lines(flake)
    assert is_green(flake)
    assert news.endswith(": 1 flaky.")
    assert "a planted flake" in item

    publish(replica, 4, WAIVED)
    waived = play("waived")
    gate, news, item, *_ = first_lines(waived)
    assert is_green(waived)
    assert "Waived: 1." in gate
    assert news.endswith(": 1 known.")
    assert "waived until 2999-01-01: A planted fault. ticket-7" in item

    publish(replica, 5, WAIVED)
    sick = play("sick", gpus=())
    gate, news, item, *_ = first_lines(sick)
    assert not is_green(sick)
    assert gate.startswith("Not qualified")
    assert news.endswith(": 1 no verdict.")
    assert item.startswith("- No verdict")

    publish(replica, 6, SLOW)
    _, news, item, *_ = first_lines(play("slowdown"))
    assert news.endswith(": 1 slower, 1 known.")
    assert "(-50.0%)" in item
    assert "Last good: torch 2.12.0+rocm10.3.0a20261104" in item

    publish(replica, 7, SLOW)
    publish(replica, 8, BROKEN)
    publish(replica, 9, BROKEN)
    regression = play("regression")
    gate, news, item, _, bisect = first_lines(regression)
    assert not is_green(regression)
    assert gate.startswith("Not qualified")
    assert news.endswith(": 1 newly broken, 1 still slower, 1 known.")
    assert re.search(r"gemm\[float16\].*Last good: \S+ \S+20261106\. First bad: \S+ \S+20261109\.", item)

    searched = on_host("bisecting", *shlex.split(bisect)[1:], "--json")
    assert '"first_bad": "2.12.0+rocm10.3.0a20261108"' in searched.stdout, searched.stderr

    pull_request = play("pull-request", green_locks=True)
    assert is_green(pull_request)
    (tested,) = cells(pull_request.folder / "report/reports").values()
    assert tested["lock"]["date"] == "2026-11-06"

    publish(replica, 10, SLOW)
    fix = play("fix")
    _, news, item, *_ = first_lines(fix)
    assert is_green(fix)
    assert news.endswith(": 1 fixed, 1 still slower, 1 known.")
    assert "gemm[float16]" in item
    assert "8 nights" in fix.read("index.html")
