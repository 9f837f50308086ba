"""The options, variables, cells and session names of each release are all still there.

tests/formats/N/interface/commands.json was written by that release's own code. Never edit it.
"""

import importlib
import json

import pytest

from rocm_matrix.cli.main import main
from rocm_matrix.cli.parsing import Option
from support import ROOT

RELEASED = json.loads((ROOT / "tests/formats/1/interface/commands.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("command", RELEASED["options"])
def test_each_option_keeps_its_kind_its_choices_and_its_variable(command):
    parameters = importlib.import_module(f"rocm_matrix.commands.{command}").PARAMETERS
    options = [parameter for parameter in parameters if isinstance(parameter, Option)]
    by_flag = {flag: option for option in options for flag in (option.flag, *option.aliases)}
    for flag, takes in RELEASED["options"][command].items():
        option = by_flag[flag]
        if takes == "switch":
            assert option.kind == "switch", flag
        else:
            assert option.kind != "switch", flag
        if takes not in ("switch", "value"):
            assert set(takes.split("|")) <= set(option.choices)
        if flag.startswith("--"):
            assert "ROCM_MATRIX_" + flag[2:].upper().replace("-", "_") in option.variables


@pytest.mark.parametrize("options", RELEASED["cells"])
def test_the_cells_keep_their_ids_which_name_their_sessions(options, capsys):
    assert main(["list", *options.split()]) == 0
    assert capsys.readouterr().out.split() == RELEASED["cells"][options]
