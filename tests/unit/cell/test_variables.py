"""The variables of a cell's processes, and finding an environment's programs."""

import os
import sys
from pathlib import Path

from rocm_matrix.cell.stages.program import resolve_command
from rocm_matrix.cell.variables import activated_path, in_existing, in_venv
from rocm_matrix.environment.find import read_environment
from support import hosts, on_linux


def test_a_windows_conda_environments_program_comes_before_another_pythons(tmp_path, monkeypatch):
    interpreter = hosts.put(tmp_path / "conda", "python.exe")
    own = hosts.program(tmp_path / "conda/Scripts", "accelerate", "")
    hosts.program(tmp_path / "other", "accelerate", "")
    monkeypatch.setenv("PATH", str(tmp_path / "other"))

    assert Path(resolve_command(["accelerate", "launch"], interpreter, os.environ)[0]) == own
    assert activated_path(interpreter, "rest").split(os.pathsep) == [str(interpreter.parent), str(own.parent), "rest"]


@on_linux
def test_a_relative_python_path_works_below_a_folder_with_a_colon(tmp_path, monkeypatch):
    source = hosts.put(tmp_path / "12:30", "src/torch.py").parent
    monkeypatch.chdir(source.parent)
    monkeypatch.setenv("PYTHONPATH", "src")

    python = in_existing(read_environment(Path(sys.executable)), os.environ, None)

    (entry,) = python.env["PYTHONPATH"].split(os.pathsep)
    assert source.samefile(entry)


def test_only_the_matrix_file_can_turn_off_the_asserts_in_a_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    interpreter = tmp_path / "venv/bin/python"
    assert "PYTHONOPTIMIZE" not in in_venv(interpreter, os.environ, {}, tmp_path).env
    assert in_venv(interpreter, os.environ, {"PYTHONOPTIMIZE": "2"}, tmp_path).env["PYTHONOPTIMIZE"] == "2"
