"""The sessions, as Nox users drive them."""

import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support import PY, ROOT, cells, checks, child_env, is_gone, on_linux, start, wait_for
from support.scenario import faults, hang, two_releases

pytestmark = on_linux
NOX = [sys.executable, "-m", "nox"]
FIRST, SECOND = (f"rocm{release}-multi_arch-gfx1151-linux-{PY}" for release in ("7_14", "7_14_1"))


@pytest.fixture(autouse=True)
def project(replica, gpus):
    gpus("gfx1151")
    two_releases(replica)
    Path("noxfile.py").write_text('import rocm_matrix\n\nrocm_matrix.register_sessions("m.toml")\n', encoding="utf-8")
    matrix = '[matrix]\nrocm = ["7.14", "7.14.1"]\ngfx = ["gfx1151", "gfx942"]\n[run]\nsuite = "smoke"\n'
    Path("m.toml").write_text(matrix, encoding="utf-8")


def nox(*arguments, env=None, exit_code=0):
    ended = subprocess.run([*NOX, *arguments], env=child_env(env), capture_output=True, encoding="utf-8", check=False)
    assert (ended.returncode, "Traceback" in ended.stderr) == (exit_code, False), ended.stdout + ended.stderr
    return ended


def outcomes():
    return {name: cell["status"] for name, cell in cells().items() if "gfx1151" in name}


def test_listing_writes_nothing_and_the_projects_own_noxfile_loads(replica):
    listed = json.loads(nox("-l", "--json", "-k", "gfx1151 and not rocm7_14_1").stdout)
    assert [(session["session"], "multi-arch" in session["tags"]) for session in listed] == [(f"matrix({FIRST})", True)]
    assert f"matrix(reference-cpu-linux-{PY})" in nox("-f", ROOT / "noxfile.py", "-l").stdout
    assert (Path("reports").exists(), replica.requests) == (False, [])


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_one_report_at_the_end_and_each_page_read_once(replica, jobs):
    ended = nox("-s", "matrix", "-j", jobs)
    assert (outcomes(), len(cells()), ended.stdout.count("Reports:")) == ({FIRST: "passed", SECOND: "passed"}, 4, 1)
    assert "urllib3" not in ended.stdout + ended.stderr
    assert set(Counter(path for _, path, _ in replica.requests if path.endswith("/") and "amd" in path).values()) == {1}


def test_a_later_run_does_not_mix_in_an_earlier_one():
    nox("-t", "rocm7_14")
    nox("-s", f"matrix({SECOND})", "--", "--checks", "numpy")
    assert (list(cells()), [path.name for path in Path("reports/cells").iterdir()]) == ([SECOND], [SECOND])
    assert list(checks(cells()[SECOND]))[-1] == "numpy"


def test_only_skipped_sessions_are_no_verdict_and_bad_input_is_no_traceback():
    nox("-t", "gfx942", exit_code=3)
    assert "gfx1151" in nox("-s", "matrix", env={"ROCM_MATRIX_GFX": "gfx1511"}, exit_code=2).stderr
    assert "ROCM_MATRIX_GFX" in nox("-s", "matrix", "--", "--gfx", "gfx942", exit_code=2).stderr
    assert "makes no cell" in nox("-s", "matrix", env={"ROCM_MATRIX_GFX": "cuda"}, exit_code=2).stderr


def test_stopping_at_the_first_failure_leaves_the_rest_not_reached():
    nox("-s", "matrix", "-x", env=faults({"train": "raise Wrong('did not learn')"}), exit_code=1)
    assert (outcomes(), cells()[SECOND]["reason"]) == ({FIRST: "failed", SECOND: "skipped"}, "not reached")


def test_venvs_are_removed_unless_they_are_to_be_reused():
    def install(*options):
        nox("-s", f"matrix({FIRST})", *options)
        return checks(cells()[FIRST])["install"]["message"]

    assert ("packages" in install("-r"), "already holds" in install("-r"), "packages" in install()) == (
        True,
        True,
        True,
    )
    assert not [path for path in Path("cache/venvs").iterdir() if path.is_dir()]


@pytest.mark.parametrize(("jobs", "number"), [("1", signal.SIGINT), ("2", signal.SIGINT), ("2", signal.SIGTERM)])
def test_an_interruption_still_reports_and_leaves_no_worker(jobs, number):
    with start([*NOX, "-s", "matrix", "-j", jobs], faults({"train": hang()})) as process:
        wait_for(Path("hanging").is_symlink)
        process.send_signal(number)
        output = process.communicate()[0]
    assert (process.returncode, output.count("Reports:"), "passed" in outcomes().values()) == (3, 1, False), output
    assert is_gone(Path("hanging").readlink().name)
