"""Neither a merge nor a mistyped command may leave a pass where the gate would give none."""

import shutil
from pathlib import Path

import pytest

from rocm_matrix.cli.main import main
from rocm_matrix.results import storage
from support import cli
from support.environments import snapshot
from support.results import LATER, RUN, cell, lock, results


def write_run(folder, result):
    folder.mkdir(parents=True)
    storage.write_json(folder / storage.RESULTS, results(result))


@pytest.fixture
def replaced_failure():
    """Make a folder in which a run passed after one had failed, and give the failed run's folder."""
    write_run(Path("host"), cell(run=LATER))
    earlier = Path("host", storage.EARLIER_RUNS, RUN)
    write_run(earlier, cell("failed"))
    return earlier


def test_a_merge_carries_a_replaced_failure_to_the_gate(replaced_failure):
    assert main(["report", "host", "--out", "merged"]) == 0
    assert "The gate still counts that" in Path("merged/summary.md").read_text(encoding="utf-8")
    assert main(["report", "merged", "--out", "again"]) == 0
    assert Path("again/results.json").read_bytes() == Path("merged/results.json").read_bytes()
    assert main(["qualify", "again"]) == 1
    assert f"does not undo the failure of run {RUN}" in Path("again/signoff.md").read_text(encoding="utf-8")

    shutil.rmtree(replaced_failure)
    main(["report", "host", "--out", "merged"])
    assert main(["qualify", "merged"]) == 0


def test_naming_the_results_file_does_not_hide_a_replaced_failure(replaced_failure):
    assert main(["qualify", "host/results.json"]) == 1


WAIVING = """
[matrix]
rocm = "7.2"
gfx = "gfx1151"
os = "linux"
[policy]
waive = { check = "gemm", reason = "Known.", link = "ticket-1", expires = 2999-01-01 }
"""


@pytest.mark.parametrize(
    ("latest", "exit_code", "said"),
    [
        pytest.param(cell("failed", run=LATER, lock=lock(sha256="b" * 64)), 0, "Waived: 1", id="the next build"),
        pytest.param(cell(run=LATER), 0, "Waived: 1", id="a pass of the same wheels"),
        pytest.param(cell("skipped", run=LATER), 1, "planted skipped", id="no later run"),
    ],
)
def test_a_replaced_failure_that_is_waived_neither_blocks_nor_stands_in(latest, exit_code, said, capsys):
    write_run(Path("host"), latest)
    write_run(Path("host", storage.EARLIER_RUNS, RUN), cell("failed"))
    Path("gate.toml").write_text(WAIVING, encoding="utf-8")
    assert main(["qualify", "host", "--matrix", "gate.toml"]) == exit_code
    assert said in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("words", ["signoff wheelhouse", "signoff", "signoff --matrix release", "signoff --verfy x"])
def test_a_command_that_lacks_verify_leaves_the_sign_off_as_it_is(words):
    write_run(Path("host"), cell())
    assert main(["qualify", "host", "--out", "signoff"]) == 0
    signed = snapshot("signoff")
    assert cli("qualify", *words.split()).returncode == 2
    assert snapshot("signoff") == signed


@pytest.mark.parametrize(("options", "exit_code"), [("--matrix absent.toml", 2), ("--gfx gfx942", 1)])
def test_an_earlier_pass_is_kept_but_never_stands_for_the_next_verdict(options, exit_code):
    write_run(Path("host"), cell())
    assert main(["qualify", "host"]) == 0
    signed = Path("host/signoff.json").read_bytes()
    assert main(["qualify", "host", *options.split()]) == exit_code
    assert [path.read_bytes() for path in Path("host").glob("earlier-signoffs/*/signoff.json")] == [signed]
    assert not Path("host/signoff.json").exists() or not storage.read_signoff(Path("host")).passed
