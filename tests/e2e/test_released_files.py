"""What the released commits stored, with their own code, opens whole in today's."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import msgspec
import pytest

from rocm_matrix.results.storage import read_json, read_signoff
from rocm_matrix.results.types import Results
from support import PYTHON, ROOT, cli, hosts, leaves, on_linux, standins
from support.environments import InProcess, append, installed, make_venv, pip, snapshot, start_python
from support.fleet import WRONG
from support.replica import MULTI_ARCH
from support.scenario import SELECTED, faults, publish

pytestmark = [on_linux, pytest.mark.slow]
MATRIX = f"""
[matrix]
rocm = "7.14"
channel = "multi-arch"
gfx = "gfx1151"
python = "{PYTHON}"

[run]
checks = ["gemm[float16]", "train"]

[[policy.waive]]
check = "train"
reason = "A planted fault."
link = "ticket-7"
expires = 2999-01-01
"""


def released(commit):
    """Unpack a commit beside the new code, and return a function that runs its command line."""
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit, "pipeline", "matrices"], capture_output=True, check=False
    )
    if archive.returncode:
        pytest.skip(f"needs commit {commit} in this clone")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(commit, filter="data")

    def run(*arguments, env=None):
        return cli(*arguments, env={"PYTHONPATH": Path(commit, "pipeline").absolute(), **(env or {})})

    return run


def opens_whole(path, record):
    return leaves(json.loads(Path(path).read_text(encoding="utf-8"))) <= leaves(msgspec.to_builtins(record))


def test_results_nights_sign_offs_and_wheelhouses(replica, one_gpu):
    old = released("429925f")
    publish(replica)
    hosts.put(".", "m.toml", MATRIX)
    file = ["--matrix", "m.toml"]
    old("lock", *file, "--download", "wheelhouse", "--out", "locks")
    old("run", *file, "--locks", "wheelhouse", "--out", "first", env=faults({"train": WRONG}))
    old("report", "first", "--history-dir", "history", "--out", "merged")
    assert old("qualify", "first", *file, "--out", "signoff").returncode == 0

    for path in (*Path("history").glob("*.json"), "first/results.json", "merged/results.json"):
        record = read_json(Path(path), Results)
        (failure,) = record.cells[0].failures
        assert failure.failure == "wrong"
        assert opens_whole(path, record)
    assert opens_whole("signoff/signoff.json", read_signoff(Path("signoff")))
    assert cli("qualify", "signoff", "--verify", "wheelhouse").returncode == 0
    assert cli("qualify", "merged", *file).returncode == 0

    assert cli("run", *file, "--locks", "wheelhouse", "--out", "second").returncode == 0
    assert "Intermittent in" in cli("report", "second", "--history-dir", "history", "--out", "merged").stdout
    assert "Intermittent" in cli("compare", "first", "second").stdout


def test_a_merge_that_names_a_gpu_which_no_cell_ran_on(replica, one_gpu):
    old = released("429925f")
    old("run", *SELECTED, "--gfx", "gfx1100")
    assert old("report", "reports", "--out", "merged").returncode == 3
    best = cli("best", "merged")
    assert best.returncode == 3
    assert "for gfx1100: none of its cells ran" in best.stdout


def test_a_change_to_an_environment_is_undone_also_below_a_new_one(replica, one_gpu):
    old = released("429925f")
    publish(replica)
    make_venv(wheels=[standins.torch("2.0.0", hip=None), standins.wheel("filelock", "3.0")])
    at_first = snapshot()
    old("run", *SELECTED, "--checks", "train", env={"MIOPEN_FIND_MODE": "2"})
    assert old("use", "best", "--env", "env", "--yes").returncode == 0
    by_the_old_code = snapshot()

    cli("run", *SELECTED, "--checks", "train", env={"MIOPEN_FIND_MODE": "3"})
    assert cli("use", "best", "--env", "env", "--yes").returncode == 0
    assert start_python("import os, torch; print(os.environ['MIOPEN_FIND_MODE'])") == "3"
    assert cli("use", "--undo", "--env", "env").returncode == 0
    assert snapshot() == by_the_old_code
    assert cli("use", "--undo", "--env", "env").returncode == 0
    assert snapshot() == at_first
    assert installed()["torch"] == "2.0.0"


def test_an_old_environment_that_was_edited_and_moved_is_taken_over_and_undone(replica, one_gpu, monkeypatch):
    old = released("429925f")
    publish(replica)
    make_venv(wheels=[standins.torch("2.0.0", hip=None), standins.wheel("filelock", "3.0")])
    hosts.put("env", "pip.conf", "# my comment\n[global]\ntimeout: 5\n")
    old("run", *SELECTED, "--checks", "train", env={"MIOPEN_FIND_MODE": "2"})
    assert old("use", "best", "--env", "env", "--yes").returncode == 0
    mine = {"rocm-settings.env": "MINE=1", "rocm-constraints.txt": "scipy<2", "bin/activate": "export MINE=2"}
    for name, line in mine.items():
        append(Path("env", name), line)
    Path("env").rename("moved")
    monkeypatch.delenv("PIP_CONFIG_FILE")

    def works_with(torch):
        assert start_python("import torch; print(torch.__version__)", "moved") == torch
        assert pip("moved", "install", "numpy").returncode == 0
        for name, line in mine.items():
            assert line in Path("moved", name).read_text(encoding="utf-8").splitlines()

    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.1"))
    newer = ["--rocm", "7.14.1", "--channel", "multi-arch", "--checks", "train"]
    assert InProcess("setup", "--env", "moved", *newer, "--yes").code == 0
    works_with("2.12.0+rocm7.14.1")
    assert start_python("import os; print(os.environ['MIOPEN_FIND_MODE'], os.environ['MINE'])", "moved") == "2 1"
    assert "7.14.0" not in Path("moved/rocm-constraints.txt").read_text(encoding="utf-8")

    assert InProcess("use", "--undo", "--env", "moved").code == 0
    works_with("2.12.0+rocm7.14.0")
    assert InProcess("use", "--undo", "--env", "moved", "--yes").code == 0
    works_with("2.0.0")
    assert Path("moved/rocm-constraints.txt").read_text(encoding="utf-8") == "scipy<2\n"
    assert Path("moved/pip.conf").read_text(encoding="utf-8") == "# my comment\n[global]\ntimeout: 5\n"
    assert "UV_CONSTRAINT" not in Path("moved/bin/activate").read_text(encoding="utf-8")


def test_the_first_releases_result_carries_the_choice_of_gpu(replica, gpus):
    old = released("71cff2e")
    gpus("gfx1036", "gfx1100")
    # That release's worker has other steps, and passes its checks other arguments.
    passing = "if worker: worker._STEPS['check'] = lambda **arguments: {}"
    publish(replica, "gfx1100", code=passing)
    assert old("run", *SELECTED, "--gfx", "gfx1100", "--checks", "train").returncode == 0

    assert "export HIP_VISIBLE_DEVICES=1" in cli("best", "reports", "--format", "pip").stdout
    make_venv()
    assert cli("use", "best", "--from", "reports", "--env", "env", "--yes").returncode == 0
    assert start_python("import torch; print(torch.cuda.get_device_properties(0).gcnArchName)").startswith("gfx1100")
