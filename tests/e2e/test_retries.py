"""`--retries`, and what a project's commands report."""

import json
import subprocess
from pathlib import Path

from support import checks, cli, hosts, on_linux, only_cell, statuses
from support.scenario import faults, publish

pytestmark = on_linux
MATRIX = '[matrix]\nrocm = 7.14\ngfx = "gfx942"\n[run]\nchecks = {checks}\nretries = 1\n{rest}'
TESTS = """
import os, pathlib, pytest
def test_flaky():
    first_time = not pathlib.Path("seen").exists()
    pathlib.Path("seen").touch()
    assert not first_time
def test_rate():
    pathlib.Path(os.environ["ROCM_MATRIX_RATES"]).write_text("decode 41.5 tokens/s")
def test_later():
    pytest.skip()
"""
PROJECT = """
[project]
requirements = ["pytest"]
commands = [
  ["pytest", "-q"],
  { run = ["python", "-c", "import torch; assert torch.cuda.device_count() == {gpus}"], gpus = 2 },
  { run = ["true"], gpus = 4 },
]
"""


def first_time(name, fault):
    marker = str(Path(name).absolute())
    return f"if not os.path.exists({marker!r}):\n    os.mkdir({marker!r})\n    {fault}"


def test_a_crash_that_goes_away_is_flaky_and_a_wrong_value_that_does_still_fails(replica, gpus):
    gpus("gfx942")
    publish(replica, "gfx942")
    hosts.put(".", "m.toml", MATRIX.format(checks='["numpy", "train", "batchnorm"]', rest=""))
    planted = {
        "numpy": first_time("crashed", "os.abort()"),
        "train": first_time("was-wrong", "raise Wrong('wrong values')"),
        "batchnorm": "raise RuntimeError('always')",
    }
    assert cli("run", "--matrix", "m.toml", env=faults(planted)).returncode == 1
    made = checks(only_cell())
    assert made["numpy"]["status"] == "passed"
    assert made["numpy"]["flaky"]
    assert "SIGABRT" in made["numpy"]["message"]
    assert made["train"]["status"] == "failed"
    assert made["batchnorm"]["status"] == "failed"


def test_a_project_reports_its_counts_rates_commit_and_settings(replica, gpus):
    gpus("gfx942", "gfx942", "gfx942")
    publish(replica, "gfx942")
    matrix = MATRIX.format(checks='"numpy"', rest=PROJECT)
    hosts.put("tiny", "m.toml", matrix.replace("[run]", 'env = { HF_TOKEN = "hunter2", MODE = "fast" }\n[run]'))
    hosts.put("tiny", "test_tiny.py", TESTS)
    git = ["git", "-C", "tiny", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *arguments], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], encoding="utf-8").strip()

    ended = cli("run", "--matrix", "tiny/m.toml", env={"TORCH_BLAS_PREFER_HIPBLASLT": "0"})
    assert ended.returncode == 0, ended.stdout
    cell = only_cell()
    made = checks(cell)
    assert "2 passed, 0 failed, 1 skipped, 1 flaky" in made["project[pytest]"]["message"]
    assert made["project[pytest:test_tiny.test_flaky]"]["flaky"]
    assert made["bench[project:decode]"]["benchmark"]["median"] == 41.5
    assert statuses(cell)["project[python]"] == "passed"
    assert made["project[true]"]["skip_reason"] == "missing-hardware"
    assert statuses(cell)["project[gpu-use]"] == "warning"
    assert cell["project"]["commit"] == commit
    assert cell["settings"]["TORCH_BLAS_PREFER_HIPBLASLT"] == "0"
    assert cell["settings"]["MODE"] == "fast"
    assert cell["settings"]["HF_TOKEN"] == "***"
    assert "TRITON_CACHE_DIR" not in cell["settings"]
    assert "hunter2" not in json.dumps(cell)
    for report in ("summary.md", "junit.xml", "index.html"):
        assert "TORCH_BLAS_PREFER_HIPBLASLT" in Path("reports", report).read_text(encoding="utf-8")
