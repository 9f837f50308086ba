"""A new run into a folder keeps the runs before it, and their failures stay in the evidence."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_matrix.results import earlier_runs as earlier
from rocm_matrix.results import storage
from rocm_matrix.results.reading import read_evidence, read_results
from rocm_matrix.results.types import Results
from rocm_matrix.run.execute import RunOptions, make_job
from rocm_matrix.run.executors import local
from rocm_matrix.run.output import Run
from rocm_matrix.run.selection import CellOptions, select
from rocm_matrix.util.errors import UsageError

OUT = Path("reports")


def begin(**options):
    selection = select(CellOptions(channel=("reference",)))
    job = make_job("test-set", RunOptions(**options), selection)
    return Run(job, local.plan(job, selection.cells))


def run_with(status, **options):
    """Run the reference cell to this status, or for None leave it unreached."""
    run = begin(**options)
    for planned in run.pending if status else ():
        result = replace(planned, status=status, finished=True, incomplete=None, started=run.plan.started)
        storage.write_json(storage.cell_folder(OUT, planned.id) / storage.RESULT, result)
    run.save()
    return run


def evidence(path):
    found = read_evidence([path])
    return replace(found, cells=(*found.earlier_failures, *found.cells))


def statuses(results):
    return sorted(cell.status for cell in results.cells)


def test_a_failure_stays_in_the_evidence_until_its_folder_is_removed():
    run_with("failed")
    second = run_with("passed")
    assert statuses(read_results([OUT])) == ["passed"]
    assert statuses(evidence(Path())) == ["failed", "passed"]
    assert statuses(read_results([second.earlier_run])) == ["failed"]
    shutil.rmtree(second.earlier_run)
    assert statuses(evidence(OUT)) == ["passed"]


def test_an_earlier_pass_does_not_stand_in_for_a_cell_that_was_not_reached():
    run_with("passed")
    run_with(None)
    assert statuses(evidence(OUT)) == ["skipped"]


def test_the_failure_of_a_run_that_was_killed_is_kept():
    run_with("failed")
    (OUT / storage.RESULTS).unlink()
    run_with("passed")
    assert "failed" in statuses(evidence(OUT))


def test_old_runs_are_removed_unless_they_have_a_failure(monkeypatch):
    monkeypatch.setattr(earlier, "_MOST_KEPT", 1)
    runs = [run_with(status).job.run for status in ("failed", "passed", "passed", "passed")]
    assert sorted(folder.name for folder in (OUT / storage.EARLIER_RUNS).iterdir()) == [runs[0], runs[2]]


def test_locks_in_the_folder_stay_for_the_run_that_installs_them():
    (cell,) = run_with("failed").plan.cells
    lock = storage.cell_folder(OUT, cell.id) / storage.LOCK
    lock.touch()
    run_with("passed", locks=str(OUT))
    assert lock.exists()
    assert "failed" in statuses(evidence(OUT))


def test_resuming_under_other_settings_runs_the_cell_again_and_keeps_its_failure(monkeypatch, capsys):
    run_with("failed")
    run_with("passed", resume=True)
    assert statuses(read_results([OUT])) == ["failed"]
    monkeypatch.setenv("TORCH_BLAS_PREFER_HIPBLASLT", "0")
    run_with("passed", resume=True)
    assert "runs again: TORCH_BLAS_PREFER_HIPBLASLT unset -> 0" in capsys.readouterr().err
    assert statuses(read_results([OUT])) == ["passed"]
    assert "failed" in statuses(evidence(OUT))


def test_another_command_cannot_resume_a_run_or_cost_its_results():
    run_with("passed")
    with pytest.raises(UsageError, match="--resume"):
        begin(resume=True, arguments=("--suite", "full"))
    assert statuses(read_results([OUT])) == ["passed"]


def test_a_results_file_of_gigabytes_is_refused_unread():
    huge = Path(storage.RESULTS)
    with huge.open("wb") as file:
        file.truncate(2 * 10**9)
    with pytest.raises(UsageError, match=r"results.json: too large .*2.0 GB"):
        storage.read_json(huge, Results)
    assert statuses(read_results([huge])) == ["error"]
    huge.unlink()


def test_the_checks_of_an_earlier_setup_move_with_its_run_and_those_of_this_one_stay():
    for name, run in ((storage.AFTER, "2000"), (storage.BEFORE, "9999")):
        storage.write_json(OUT / name / storage.PLAN, Results(schema=1, cells=(), action="check", run=run))
    run_with("passed")
    assert [path.name for path in OUT.glob(f"{storage.EARLIER_RUNS}/*/*")] == [storage.AFTER]
    assert (OUT / storage.BEFORE).is_dir()
