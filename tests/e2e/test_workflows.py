"""The shipped workflows: their form, and their own commands run as separate hosts would run them."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support import ROOT, cells, cli, hosts, on_linux, standins
from support.replica import NEXT, NEXT_NIGHTLY

WORKFLOWS = {
    path.stem: yaml.safe_load(path.read_text(encoding="utf-8")) for path in ROOT.glob(".github/workflows/*.yml")
}
TARGETS = ("gfx1151", "gfx1201", "gfx1100")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint():
    paths = ROOT.glob(".github/workflows/*.yml")
    ended = subprocess.run(["actionlint", *paths], cwd=ROOT, capture_output=True, encoding="utf-8", check=False)
    assert ended.returncode == 0, ended.stdout


@pytest.mark.parametrize("name", WORKFLOWS)
def test_least_permissions_timeouts_and_no_input_in_a_shell_line(name):
    assert WORKFLOWS[name]["permissions"] == {"contents": "read"}
    for job in WORKFLOWS[name]["jobs"].values():
        assert "uses" in job or "timeout-minutes" in job
        assert not [step for step in job.get("steps", []) if "${{" in step.get("run", "")]


def test_an_empty_job_matrix_is_flagged():
    ended = cli("list", "--format", "github", "--rocm", "7.14", "--gfx", "gfx942", env={"GITHUB_OUTPUT": "outputs"})
    assert json.loads(ended.stdout) == {"include": []}
    assert "enabled=false\n" in Path("outputs").read_text(encoding="utf-8")


def on_host(folder, job, *gpus, entry=None):
    """The exit codes of a job's rocm-matrix steps, on a host of its own."""
    home = Path(folder).absolute()
    env = {
        "ROCM_MATRIX_MATRIX": ROOT / "matrices/ci.toml",
        "ROCM_MATRIX_SYSROOT": hosts.sysroot(home / "sysroot", *gpus),
        "ROCM_MATRIX_CACHE": home / "cache",
        "STANDIN_GPUS": ",".join(gpus),
        "GITHUB_OUTPUT": home / "outputs",
    }
    exit_codes = []
    for step in WORKFLOWS["matrix"]["jobs"][job]["steps"]:
        if step.get("run", "").startswith("rocm-matrix "):
            own = {
                k: re.sub(r"\$\{\{ matrix\.(\w+) }}", lambda m: entry[m[1]], v) for k, v in step.get("env", {}).items()
            }
            exit_codes.append(cli(*shlex.split(step["run"])[1:], cwd=home, env=env | own).returncode)
    return exit_codes


@on_linux
def test_plan_run_and_merge_with_a_runner_that_is_silent_then_without_its_gpu_then_well(replica):
    replica.publish(NEXT, standins.multi_arch_set("10.0.0", targets=TARGETS))
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set("10.3.0a20261101", targets=TARGETS))
    assert on_host("plan", "plan") == [0, 0, 0]
    outputs = dict(line.split("=", 1) for line in Path("plan/outputs").read_text(encoding="utf-8").splitlines())
    first, second = json.loads(outputs["matrix"])["include"]
    assert (outputs["enabled"], first["runs-on"][-1], second["runs-on"]) == ("true", "gfx1151", ["gfx1201-scale-set"])
    # The runners must install what was planned, not what has appeared since.
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set("10.3.0a20261102", targets=TARGETS))

    def run(folder, entry, *gpus):
        shutil.copytree("plan/build/locks", f"{folder}/build/locks")
        return on_host(folder, "run", *gpus, entry=entry)[-1]

    def merge(folder, *reporting):
        for host in reporting:
            shutil.copytree(f"{host}/build/results", f"{folder}/build/results/rocm-results-{host}")
        gate = on_host(folder, "report")[-1]
        merged = json.loads(Path(folder, "reports/results.json").read_text(encoding="utf-8"))["cells"]
        return gate, {gfx: {cell["status"] for cell in merged if cell["gfx"] == gfx} for gfx in TARGETS}

    assert run("one", first, "gfx1151") == 0
    assert {cell["lock"]["date"] for cell in cells("one/build/results").values()} == {None, "2026-11-01"}
    assert merge("silent", "plan", "one") == (1, {"gfx1151": {"passed"}, "gfx1201": {"error"}, "gfx1100": {"resolved"}})
    assert "never reported" in Path("silent/reports/summary.md").read_text(encoding="utf-8")
    assert (run("vanished", second), merge("without", "plan", "one", "vanished")[0]) == (3, 1)
    assert (run("two", second, "gfx1201"), merge("whole", "plan", "one", "two")[0]) == (0, 0)
