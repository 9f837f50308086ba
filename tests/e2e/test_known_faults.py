"""From a red first night to a green job, and back to red on a new fault. The workflow's own commands are played."""

import re
import shlex
from pathlib import Path

import pytest

from support import PYTHON, hosts, on_linux, only_cell, standins
from support.fleet import WRONG, on_host
from support.replica import NEXT_NIGHTLY
from support.workflow import WorkflowRun

pytestmark = [on_linux, pytest.mark.slow]

MATRIX = f"""
[matrix]
channel = "nightly"
gfx = "gfx1151"
os = "linux"
python = "{PYTHON}"

[run]
checks = ["batchnorm", "train", "numpy"]

[runners]
gfx1151 = "gpu"

[policy]
waivers = "waivers.toml"
"""
RAISES = "raise NotImplementedError('a planted gap')"
LASTING = {"batchnorm": RAISES, "numpy": WRONG}
OF_ANY_KIND = '[[policy.waive]]\ncheck = "batchnorm"\nreason = "Known."\nlink = "ticket-1"\nexpires = 2999-01-01\n'


def night(replica, day, faults):
    """Publish a nightly with these faults, and play the workflow on it."""
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set(f"10.3.0a202611{day:02}", code=f"FAULTS = {faults!r}"))
    workflow = WorkflowRun(f"night{day}", "nightly.toml")
    (entry,) = workflow.plan()["matrix"]
    workflow.run("runner", entry, ["gfx1151"])
    workflow.report("runner")
    return workflow


def first_line(workflow):
    lines = [line for line in workflow.read("summary.md").splitlines() if line and not line.startswith("#")]
    return lines[0].replace("\\", "").strip("*")


def test_the_command_in_the_first_red_summary_leaves_only_new_faults_to_block(replica):
    hosts.put(".", "nightly.toml", MATRIX)
    first = night(replica, 1, LASTING)
    assert first.exit_codes["qualify"] == 1
    (command,) = re.findall(r"^rocm-matrix (.*--propose-waivers) >> (.*)$", first.read("summary.md"), re.MULTILINE)
    ended = on_host(first.folder / "report", *shlex.split(command[0]))
    assert ended.returncode == 0, ended.stderr
    Path(*shlex.split(command[1])).write_text(ended.stdout, encoding="utf-8")

    second = night(replica, 2, LASTING)
    assert (second.exit_codes["run"], second.exit_codes["qualify"]) == (0, 0)
    assert "Since" in second.read("summary.md")
    before, after = (only_cell(each.folder / "report/reports") for each in (first, second))
    assert before["matrix_sha256"] == after["matrix_sha256"]

    third = night(replica, 3, LASTING | {"train": WRONG})
    assert third.exit_codes["qualify"] == 1
    assert re.match(r"Not qualified: newly broken in \S+ on runner: train: .*a planted wrong value", first_line(third))
    page = third.read("index.html")
    assert re.search(r"<h1>Not qualified</h1>\s*<p>Newly broken in \S+ on runner: train: ", page)
    assert re.search(r"<pre[^>]*>rocm-matrix qualify .* --propose-waivers &gt;&gt; ", page)


def test_three_commands_make_a_job_that_is_red_only_on_a_new_fault(replica):
    hosts.put(".", "nightly.toml", MATRIX)
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set("10.3.0a20261101"))
    run = ("run", "--matrix", "nightly.toml", "--waivers")
    first = on_host(".", *run, faults=LASTING)
    assert first.returncode == 1
    command = re.search(r"rocm-matrix (qualify reports --matrix nightly.toml .*) >> waivers.toml", first.stdout)[1]
    for report in ("summary.md", "index.html"):
        assert command in Path("reports", report).read_text(encoding="utf-8")

    Path("waivers.toml").write_text(on_host(".", *command.split()).stdout, encoding="utf-8")
    second = on_host(".", *run, faults=LASTING)
    assert (second.returncode, command in second.stdout) == (0, False)

    assert on_host(".", *run, faults=LASTING | {"train": WRONG}).returncode == 1
    opening = Path("reports/summary.md").read_text(encoding="utf-8").splitlines()[2]
    assert re.match(r"\*\*1 cell failed. train failed in \S+: .*a planted wrong value", opening)


def test_a_waiver_of_no_kind_does_not_cover_a_failure_that_got_worse_on_any_later_night(replica):
    hosts.put(".", "nightly.toml", MATRIX)
    hosts.put(".", "waivers.toml", OF_ANY_KIND)
    assert night(replica, 1, {"batchnorm": RAISES}).exit_codes["qualify"] == 0

    worse = night(replica, 2, {"batchnorm": WRONG})
    assert worse.exit_codes["qualify"] == 1
    assert re.match(r"Not qualified: newly broken in \S+ on runner: batchnorm", first_line(worse))
    assert night(replica, 3, {"batchnorm": WRONG}).exit_codes["qualify"] == 1


def test_a_run_applies_the_same_rule_to_the_run_before_it(replica):
    hosts.put(".", "nightly.toml", MATRIX)
    hosts.put(".", "waivers.toml", OF_ANY_KIND)
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set("10.3.0a20261101"))
    run = ("run", "--matrix", "nightly.toml", "--waivers")
    assert [on_host(".", *run, faults={"batchnorm": fault}).returncode for fault in (RAISES, WRONG)] == [0, 1]
