"""The shipped workflows: their form, and their own commands run as separate hosts would run them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import PYTHON, ROOT, cells, child_env, cli, environments, hosts, on_linux, standins
from support.replica import NEXT, NEXT_NIGHTLY, USER_INDEX
from support.scenario import SELECTED, publish
from support.workflow import WORKFLOWS, WorkflowRun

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
        for step in job.get("steps", []):
            assert "${{" not in step.get("run", "")


def cache_steps(action):
    """The `with` of each step that restores or saves a cache, by the cached path."""
    steps = [step for job in WORKFLOWS["matrix"]["jobs"].values() for step in job["steps"]]
    return {step["with"]["path"]: step for step in steps if step.get("uses", "").startswith(f"actions/cache/{action}")}


@pytest.mark.parametrize("path", ["build/history", "build/locks"])
def test_each_cache_is_restored_under_the_key_that_saves_it(path):
    restore = cache_steps("restore")[path]
    save = cache_steps("save")[path]
    assert save["with"]["key"].startswith(restore["with"]["restore-keys"])
    assert restore["continue-on-error"]
    assert save["continue-on-error"]


def test_pull_requests_use_the_nightly_matrix_file():
    pull_request = WORKFLOWS["pull-request"]["jobs"]["matrix"]["with"]
    assert pull_request["green-locks"]
    assert pull_request["matrix"] == WORKFLOWS["nightly"]["jobs"]["matrix"]["with"]["matrix"]


def test_an_empty_job_matrix_is_flagged():
    ended = cli("list", "--format", "github", "--rocm", "7.14", "--gfx", "gfx942", env={"GITHUB_OUTPUT": "outputs"})
    assert json.loads(ended.stdout) == {"include": []}
    assert "enabled=false\n" in Path("outputs").read_text(encoding="utf-8")


def statuses_of(workflow, gfx, report_job):
    merged = json.loads(workflow.read("results.json", report_job))["cells"]
    return {cell["status"] for cell in merged if cell["gfx"] == gfx}


@on_linux
@pytest.mark.slow
def test_the_shipped_matrix_with_a_runner_that_is_silent_then_without_its_gpu_then_well(replica, monkeypatch):
    monkeypatch.setenv("ROCM_MATRIX_SUITE", "smoke")
    replica.publish(NEXT, standins.multi_arch_set("10.0.0", targets=TARGETS))
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set("10.3.0a20261101", targets=TARGETS))
    workflow = WorkflowRun(".", ROOT / "matrices/ci.toml")
    outputs = workflow.plan()
    assert workflow.exit_codes == {"list": 0, "lock": 0, "audit": 0}
    assert outputs["enabled"] == "true"
    first, second = outputs["matrix"]
    assert first["runs-on"][-1] == "gfx1151"
    assert second["runs-on"] == ["gfx1201-scale-set"]

    # The runners must install what was planned, not what has appeared since.
    replica.publish(NEXT_NIGHTLY, standins.multi_arch_set("10.3.0a20261102", targets=TARGETS))
    assert workflow.run("one", first, ["gfx1151"]) == 0
    assert {cell["lock"]["date"] for cell in cells("one/build/results").values()} == {None, "2026-11-01"}

    assert workflow.report("one", name="silent") == 1
    assert statuses_of(workflow, "gfx1151", "silent") == {"passed"}
    assert statuses_of(workflow, "gfx1201", "silent") == {"error"}
    assert statuses_of(workflow, "gfx1100", "silent") == {"resolved"}
    assert "never reported" in workflow.read("summary.md", "silent")

    assert workflow.run("vanished", second, []) == 3
    assert workflow.report("one", "vanished", name="without") == 1
    assert workflow.run("two", second, ["gfx1201"]) == 0
    assert workflow.report("one", "two", name="whole") == 0


def steps_with(text):
    return [step for job in WORKFLOWS["matrix"]["jobs"].values() for step in job["steps"] if text in str(step)]


def test_the_tools_version_must_be_named_and_every_job_gets_the_submodules():
    inputs = WORKFLOWS["matrix"][True]["workflow_call"]["inputs"]  # YAML reads the key `on` as true.
    assert inputs["tool-ref"]["required"]
    assert len(steps_with("inputs.submodules")) == len(WORKFLOWS["matrix"]["jobs"])
    assert "inputs.container" in WORKFLOWS["matrix"]["jobs"]["run"]["container"]["image"]


@pytest.mark.slow
def test_the_tool_is_installed_whatever_the_callers_uv_settings_are(replica):
    replica.publish(USER_INDEX, [standins.wheel("helper", "1.0")])
    hosts.put(".", "pyproject.toml", '[tool.uv]\nexclude-newer = "2001-01-01"\nconstraint-dependencies = ["helper<1"]')
    tool = '[project]\nname = "tool"\nversion = "1"\ndependencies = ["helper"]\nscripts = { tool = "tool:main" }'
    hosts.put(".rocm-matrix", "pyproject.toml", tool)
    (command,) = {step["run"] for step in steps_with(" install ")}
    arguments = command.replace("3.12", PYTHON).split()[1:]
    folders = {name: Path(name).absolute() for name in ("UV_TOOL_DIR", "UV_TOOL_BIN_DIR", "UV_CACHE_DIR")}
    env = child_env(folders | {"UV_DEFAULT_INDEX": f"{replica.url}/{USER_INDEX}"})
    del env["UV_NO_CONFIG"]
    environments.uv(*arguments, env=env)
    assert list(Path("UV_TOOL_BIN_DIR").glob("tool*"))


def export_secrets(lines):
    env = child_env({"SECRET_VARIABLES": lines, "GITHUB_ENV": "exported"})
    script = [sys.executable, ROOT / ".github/export_secrets.py"]
    return subprocess.run(script, env=env, capture_output=True, encoding="utf-8", check=False)


@on_linux
@pytest.mark.slow
def test_a_secret_of_any_name_reaches_the_commands_and_no_report(replica, one_gpu):
    publish(replica)
    assert export_secrets("\nLICENCE=k=7f3a91c2\nUNSET=\n").stdout == "::add-mask::k=7f3a91c2\n"
    variables = dict(line.split("=", 1) for line in Path("exported").read_text(encoding="utf-8").splitlines())
    command = """["python", "-c", "import os; exit('denied ' + os.environ['LICENCE'])"]"""
    hosts.put(".", "m.toml", f"[project]\ncommands = [{command}]")
    cli("run", "--matrix", "m.toml", *SELECTED, "--checks", "project", env=variables)
    stored = b"".join(path.read_bytes() for path in Path("reports").rglob("*") if path.is_file())
    assert b"denied ***" in stored
    assert b"7f3a91c2" not in stored


def test_a_malformed_secret_is_refused_without_being_shown():
    ended = export_secrets("A=1\n7f3a91c2")
    assert "Line 2" in ended.stderr
    assert "7f3a91c2" not in ended.stdout + ended.stderr
    assert not Path("exported").exists()


@on_linux
def test_the_guides_file_with_runners_has_a_job_for_each_or_says_why_not():
    guide = (ROOT / "docs/ci.md").read_text(encoding="utf-8").split("```toml")[1].partition("```")[0]
    hosts.put(".", "rocm.toml", f'{guide}\n[runners]\ngfx1151 = "halo"\ngfx1201-windows = "desk"\n')
    ended = cli("list", "--matrix", "rocm.toml", "--format", "github")
    assert [job["gfx"] for job in json.loads(ended.stdout)["include"]] == ["gfx1151", "cpu"]
    assert ended.stderr.startswith("warning: runners.gfx1201-windows gets no job")
    assert "gfx1151" not in cli("list", "--matrix", "rocm.toml", "--gfx", "host").stdout
