"""On any history of runs, the commands that judge results never contradict each other."""

import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rocm_matrix.cell.status import conclude
from rocm_matrix.cli.main import main
from rocm_matrix.commands import use
from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.results import storage
from rocm_matrix.results.earlier_runs import keep_run
from rocm_matrix.results.lock import LockedFile
from rocm_matrix.results.verdict import verdict
from support import PYTHON
from support.results import cell, check, lock, results

CHECKS = ("gemm[float16]", "attention[default]", "train")
GPU = "gfx1151"


class Try(NamedTuple):
    """One run of one set."""

    release: str
    #: A rebuilt set has other bytes under the same names.
    build: int
    filelock: int
    #: How each check that ran ended, or the status of a cell that ran none.
    endings: dict[str, str] | str

    @property
    def wheels(self):
        return f"{self.release}-{self.build}"


ENDINGS = st.dictionaries(st.sampled_from(CHECKS), st.sampled_from(["passed"] * 4 + ["wrong", "crashed"]), min_size=1)
TRIES = st.builds(
    Try,
    release=st.sampled_from(["7.14", "10.0"]),
    build=st.sampled_from([0, 0, 0, 1]),
    filelock=st.integers(0, 1),
    endings=st.one_of(ENDINGS, ENDINGS, ENDINGS, st.sampled_from(["skipped", "error"])),
)
RUNS = st.tuples(st.lists(TRIES, min_size=1, max_size=2, unique_by=lambda each: each.release), st.booleans())


def as_result(tried, run):
    place = {"rocm": tried.release, "run": run, "os": host_os(), "python": PYTHON, "settings": {}}
    if isinstance(tried.endings, str):
        return cell(tried.endings, **place, host=None if tried.endings == "skipped" else "alpha")
    of_set = lock(sha256=tried.wheels)
    filelock = LockedFile(name="filelock", version="3", filename="f", url=f"u{tried.filelock}", role="dependency")
    checks = [
        check(name) if ending == "passed" else check(name, "failed", failure=ending)
        for name, ending in tried.endings.items()
    ]
    made = cell(**place, release=tried.release, lock=replace(of_set, files=(*of_set.files, filelock)), checks=checks)
    return conclude(made, (), "passed", "")


def is_clean(wheels, history):
    """The rule, written another way: no wrong value ever, and each crash passed since."""
    last = {}
    for tried in (each for tries, _ in history for each in tries):
        if tried.wheels == wheels and not isinstance(tried.endings, str):
            last |= {name: ending for name, ending in tried.endings.items() if last.get(name) != "wrong"}
    return set(last.values()) == {"passed"}


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()):
        return main([str(word) for word in words]), stdout.getvalue()


def best(*words):
    exit_code, printed = command("best", "--json", *words)
    return exit_code, json.loads(printed)[0]["cell"] if exit_code == 0 else None


def use_best(*words):
    """Run `use best` up to the switch itself, and say which result it would install."""
    environment = mock.Mock(python=PYTHON)
    with (
        mock.patch.object(use, "read_environment", return_value=environment),
        mock.patch.object(use, "_use_set") as switch,
    ):
        exit_code, _ = command("use", "best", "--env", "env", *words)
    return exit_code, switch.call_args.args[0].result if switch.called else None


def store(history, out, cache):
    """Store each run as `run` does: in one output folder, and among the host's recent runs."""
    runs = []
    for number, (tries, with_cpu) in enumerate(history):
        run = f"20260101T{number:06}-000000"
        cells = [as_result(each, run) for each in tries]
        cells += [cell(rocm="none", channel="reference", gfx="cpu", run=run, os=host_os(), python=PYTHON)] * with_cpu
        if runs:
            keep_run(out, runs[-1].run, (), new_run=run, leave_locks=False)
        runs.append(results(*cells, wanted=(GPU,)))
        storage.write_json(out / storage.RESULTS, runs[-1])
        storage.remember(cache, runs[-1])
    return runs


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(RUNS, min_size=1, max_size=4))
def test_the_commands_agree(history):
    folder = Path(tempfile.mkdtemp())
    out, merged, cache = folder / "out", folder / "merged", ["--cache", folder / "cache"]
    runs = store(history, out, folder / "cache")
    of_run = verdict(runs[-1]).exit_code
    of_report, report = command("report", out, "--out", merged)
    of_gate, _ = command("qualify", out)
    assert of_report == of_run
    assert command("qualify", merged)[0] == of_gate

    of_folder = best(out)
    assert best(merged) == of_folder
    for answer, source in ((of_folder, ["--from", out]), (best(*cache), [])):
        exit_code, installed = use_best(*source, *cache)
        assert (exit_code, installed and installed.id) == answer
        if installed:
            assert installed.gfx == GPU
            assert is_clean(installed.lock.files[0].sha256, history)

    last_tries, _ = history[-1]
    has_clean_set = any(is_clean(each.wheels, history) for each in last_tries if not isinstance(each.endings, str))
    assert (of_folder[0] == 0) == has_clean_set
    if has_clean_set:
        assert f"Best for {GPU} on alpha: {of_folder[1]}" in report
        assert best(*cache)[0] == 0
    if of_gate == 0:
        assert of_run == 0
    if of_run == 0 and not has_clean_set:
        assert of_gate == 1
        assert "cannot be relied on" in report

    if len(runs) > 1:
        exit_code, printed = command("compare", "--json", *cache)
        changes = json.loads(printed)["changes"]
        told = {(each["cell"], each["check"]) for each in changes if each["kind"] in ("newly-broken", "still-broken")}
        assert told == {(each.id, failed.name) for each in runs[-1].cells for failed in each.failures}
        assert exit_code != 1 or of_run == 1
        assert exit_code != 0 or of_run != 3
        bytes_of = [{each.id: each.lock and each.lock.set_digest for each in run.cells} for run in runs[-2:]]
        for change in changes:
            if change["kind"] == "fixed":
                assert bytes_of[0].get(change["cell"]) != bytes_of[1][change["cell"]]
