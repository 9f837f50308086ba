from rocm_matrix.cell.recorder import Recorder
from rocm_matrix.records.results import CellResult
from rocm_matrix.records.storage import RESULT, read_json
from support.results import cell, check


def saved_after(folder, *checks):
    recorder = Recorder(cell("skipped"), folder)
    for each in checks:
        recorder.append(each)
    recorder.save("the log")
    return read_json(folder / RESULT, CellResult)


def test_a_cell_that_is_killed_after_passing_checks_reads_as_interrupted(tmp_path):
    saved = saved_after(tmp_path, check("device"), check("train"))
    assert saved.status == "error"
    assert saved.incomplete == "interrupted"
    assert not saved.finished
    assert [each.name for each in saved.checks] == ["device", "train"]


def test_a_failure_is_on_disk_before_the_cell_ends(tmp_path):
    assert saved_after(tmp_path, check("train", "failed")).status == "failed"
