import contextlib

from rocm_matrix.cell.job import Job
from rocm_matrix.cell.state import CellRun, RunContext
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.load import no_matrix
from rocm_matrix.results.storage import RESULT, read_json
from rocm_matrix.results.types import CellResult
from support.results import RUN, cell, check


def saved_after(folder, *checks):
    job = Job(mode="test-set", run=RUN, matrix=no_matrix(), out=folder, cache=folder / "cache", quiet=True)
    point = Cell(id="cell", rocm="7.2", channel="stable", gfx="gfx1151", os="linux", python="3.12")
    with contextlib.closing(RunContext(job)) as context:
        run = CellRun(point, cell("skipped"), context)
        for each in checks:
            run.add(each)
        run.save()
    return read_json(run.folder / RESULT, CellResult)


def test_a_cell_that_is_killed_after_passing_checks_reads_as_interrupted(tmp_path):
    saved = saved_after(tmp_path, check("device"), check("train"))
    assert saved.status == "error"
    assert saved.incomplete == "interrupted"
    assert not saved.finished
    assert [each.name for each in saved.checks] == ["device", "train"]


def test_a_failure_is_on_disk_before_the_cell_ends(tmp_path):
    assert saved_after(tmp_path, check("train", "failed")).status == "failed"
