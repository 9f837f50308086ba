"""The Slurm executor's own side, with scripts in place of Slurm's tools. tests/real has the tests on a real Slurm."""

import os
from pathlib import Path

from rocm_matrix.cli.main import main
from rocm_matrix.run.executors import slurm
from support import cells, on_linux

pytestmark = on_linux
TOOLS = {"sbatch": "echo Submitted batch job 7", "srun": "exit 1", "squeue": "echo 7 CANCELLED"}


def test_a_cancelled_job_is_an_error_and_a_target_without_a_place_is_skipped(monkeypatch, tmp_path):
    for name, script in TOOLS.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "_POLL_SECONDS", 0)
    text = '[matrix]\nrocm = 7.14\ngfx = ["gfx942", "gfx950"]\n[slurm.gfx.gfx942]\ngres = "gpu:1"'
    Path("m.toml").write_text(text, encoding="utf-8")
    assert main(["run", "--matrix", "m.toml", "--executor", "slurm"]) == 3
    cancelled, unplaced = cells().values()
    assert cancelled["status"] == "error"
    assert "CANCELLED" in cancelled["reason"]
    assert unplaced["status"] == "skipped"
