"""The sessions, as Nox users drive them."""

import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from rocm_matrix.util.interrupt import try_lock
from support import PY, ROOT, cells, checks, child_env, is_gone, on_linux, start, wait_for
from support.scenario import faults, hang, two_releases

pytestmark = on_linux
NOX = [sys.executable, "-m", "nox"]
FIRST, SECOND = (f"rocm{release}-multi_arch-gfx1151-linux-{PY}" for release in ("7_14", "7_14_1"))

# Nox itself goes on using the attribute, under its old name, but rocm-matrix no longer finds it.
LATER_NOX = """
import sys

from nox.manifest import Manifest
from nox.sessions import SessionRunner

import rocm_matrix

hidden = {hook}

def only_for_nox(self):
    if sys._getframe(1).f_globals["__name__"].startswith("rocm_matrix"):
        raise AttributeError
    return hidden(self)

{hook} = only_for_nox
rocm_matrix.register_sessions("m.toml")
{hook} = only_for_nox
"""


@pytest.fixture(autouse=True)
def project(replica, gpus):
    gpus("gfx1151")
    two_releases(replica)
    Path("noxfile.py").write_text('import rocm_matrix\n\nrocm_matrix.register_sessions("m.toml")\n', encoding="utf-8")
    matrix = '[matrix]\nrocm = ["7.14", "7.14.1"]\ngfx = ["gfx1151", "gfx942"]\n[run]\nsuite = "smoke"\n'
    Path("m.toml").write_text(matrix, encoding="utf-8")


def nox(*arguments, env=None, exit_code=0):
    ended = subprocess.run([*NOX, *arguments], env=child_env(env), capture_output=True, encoding="utf-8", check=False)
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
    assert "Traceback" not in ended.stderr
    return ended


def outcomes():
    return {name: cell["status"] for name, cell in cells().items() if "gfx1151" in name}


def test_listing_writes_nothing_and_the_projects_own_noxfile_loads(replica):
    listed = json.loads(nox("-l", "--json", "-k", "gfx1151 and not rocm7_14_1").stdout)
    assert [session["session"] for session in listed] == [f"matrix({FIRST})"]
    assert "multi-arch" in listed[0]["tags"]
    assert f"matrix(reference-cpu-linux-{PY})" in nox("-f", ROOT / "noxfile.py", "-l").stdout
    assert not Path("reports").exists()
    assert replica.requests == []


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_one_report_at_the_end_and_each_page_read_once(replica, jobs):
    ended = nox("-s", "matrix", "-j", jobs)
    assert outcomes() == {FIRST: "passed", SECOND: "passed"}
    assert len(cells()) == 4
    assert ended.stdout.count("Reports:") == 1
    assert "urllib3" not in ended.stdout + ended.stderr
    pages = Counter(path for _, path, _ in replica.requests if path.endswith("/") and "amd" in path)
    assert set(pages.values()) == {1}


def test_a_later_run_does_not_mix_in_an_earlier_one():
    nox("-t", "rocm7_14")
    nox("-s", f"matrix({SECOND})", "--", "--checks", "numpy")
    assert list(cells()) == [SECOND]
    assert [path.name for path in Path("reports/cells").iterdir()] == [SECOND]
    assert list(checks(cells()[SECOND]))[-1] == "numpy"


def test_only_skipped_sessions_are_no_verdict_and_bad_input_is_no_traceback():
    nox("-t", "gfx942", exit_code=3)
    assert "gfx1151" in nox("-s", "matrix", env={"ROCM_MATRIX_GFX": "gfx1511"}, exit_code=2).stderr
    assert "ROCM_MATRIX_GFX" in nox("-s", "matrix", "--", "--gfx", "gfx942", exit_code=2).stderr
    assert "makes no cell" in nox("-s", "matrix", env={"ROCM_MATRIX_GFX": "cuda"}, exit_code=2).stderr


def test_stopping_at_the_first_failure_leaves_the_rest_not_reached():
    nox("-s", "matrix", "-x", env=faults({"train": "raise Wrong('did not learn')"}), exit_code=1)
    assert outcomes() == {FIRST: "failed", SECOND: "skipped"}
    assert cells()[SECOND]["reason"] == "not reached"


def test_venvs_are_removed_unless_they_are_to_be_reused():
    def install(*options):
        nox("-s", f"matrix({FIRST})", *options)
        return checks(cells()[FIRST])["install"]["message"]

    assert "packages" in install("-r")
    assert "already holds" in install("-r")
    assert "packages" in install()
    assert not [path for path in Path("cache/venvs").iterdir() if path.is_dir()]


@pytest.mark.parametrize(
    ("jobs", "number"),
    [("1", signal.SIGINT), pytest.param("2", signal.SIGINT, marks=pytest.mark.slow), ("2", signal.SIGTERM)],
)
def test_an_interruption_still_reports_and_leaves_no_worker(jobs, number):
    with start([*NOX, "-s", "matrix", "-j", jobs], faults({"train": hang()})) as process:
        wait_for(Path("hanging").is_symlink)
        process.send_signal(number)
        output = process.communicate()[0]
    assert process.returncode == 3, output
    assert output.count("Reports:") == 1
    assert "passed" not in outcomes().values()
    assert is_gone(Path("hanging").readlink().name)


def test_the_workers_of_a_nox_that_is_killed_die_and_free_the_gpu():
    with start([*NOX, "-s", "matrix", "-j", "2"], faults({"train": hang()})) as process:
        wait_for(Path("hanging").is_symlink)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert wait_for(lambda: all(is_gone(member.pid) for member in family), seconds=20)
    (lock_file,) = Path("tmp/rocm-matrix-gpus").glob("*.lock")
    assert try_lock(lock_file)


def test_a_reader_that_leaves_early_costs_no_report():
    with start([*NOX, "-s", "matrix", "-t", "rocm7_14", "-j", "2"]) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert outcomes() == {FIRST: "passed"}


@pytest.mark.parametrize(
    "hook", ["Manifest.__iter__", "Manifest.list_all_sessions", "SessionRunner.reuse_existing_venv"]
)
def test_a_nox_without_one_of_its_private_hooks_says_so_once(hook):
    Path("noxfile.py").write_text(LATER_NOX.format(hook=hook), encoding="utf-8")
    ended = nox("-s", "matrix", exit_code=3)
    assert ended.stderr.count("lacks a private hook") == 1


def test_a_fault_while_reporting_is_no_success():
    breaks = "import rocm_matrix.run.output as output; output.write_reports = None"
    with Path("noxfile.py").open("a", encoding="utf-8") as noxfile:
        noxfile.write(breaks)
    assert subprocess.run([*NOX, "-t", "gfx942"], env=child_env(), capture_output=True, check=False).returncode == 3
