"""Finding an environment's programs."""

import os
from pathlib import Path

from rocm_matrix.cell.program.launch import resolve_command
from rocm_matrix.cell.variables import activated_path
from support import hosts


def test_a_windows_conda_environments_program_comes_before_another_pythons(tmp_path, monkeypatch):
    interpreter = hosts.put(tmp_path / "conda", "python.exe")
    own = hosts.program(tmp_path / "conda/Scripts", "accelerate", "")
    hosts.program(tmp_path / "other", "accelerate", "")
    monkeypatch.setenv("PATH", str(tmp_path / "other"))

    assert Path(resolve_command(["accelerate", "launch"], interpreter)[0]) == own
    assert activated_path(interpreter, "rest").split(os.pathsep) == [str(interpreter.parent), str(own.parent), "rest"]
