"""`[settings.NAME]` tables and the `settings` axis."""

from pathlib import Path

import pytest

from rocm_matrix.results.types import result_for
from rocm_matrix.run.selection import CellOptions, select

GRID = '[matrix]\nrocm = 7.14\ngfx = "gfx1151"\nos = "linux"\n'
TABLES = '[settings.no-lt]\nLT = 0\n[settings.Tuned]\nenv = { TUNE = "1" }\n'
BOTH_WAYS = f'{GRID}settings = ["none", "NO_LT"]\n{TABLES}'
ID = "rocm7_14-multi_arch-gfx1151-linux-py3_12"


def selection(text, **options):
    Path("m.toml").write_text(text, encoding="utf-8")
    return select(CellOptions(matrix="m.toml", **options))


def variables(text, **options):
    """Give each cell's variables, by what its id has after the usual parts."""
    return {cell.id.removeprefix(ID): cell.env for cell in selection(text, **options).cells}


def test_only_a_cell_that_names_settings_gets_a_longer_id():
    assert variables(GRID + TABLES) == {"": {}}
    assert variables(BOTH_WAYS) == {"": {}, "-no_lt": {"LT": "0"}}


def test_the_option_replaces_the_axis():
    assert variables(BOTH_WAYS, settings=("tuned",)) == {"-tuned": {"TUNE": "1"}}
    assert list(variables(BOTH_WAYS, settings=("all",), rocm=("7.14",))) == ["-no_lt", "-tuned"]


def test_list_shows_the_name_but_no_value(listed):
    plain, named = listed(BOTH_WAYS.replace("LT = 0", 'LT = "private"'))
    assert "settings" not in plain
    assert named["settings"] == "no-lt"
    assert "no_lt" in named["tags"]
    assert "private" not in str(named)


@pytest.mark.parametrize(("excluded", "left"), [("none", "-no_lt"), ("no-lt", "")])
def test_an_exclude_can_name_settings(excluded, left):
    assert list(variables(f'{BOTH_WAYS}[[exclude]]\nsettings = "{excluded}"')) == [left]


def test_only_an_override_that_names_the_settings_changes_their_variables():
    general = BOTH_WAYS + "[[override]]\nenv = { LT = 1, OTHER = 1 }\n"
    assert variables(general)["-no_lt"] == {"LT": "0", "OTHER": "1"}
    assert variables(general + '[[override]]\nsettings = "no-lt"\nenv = { LT = 2 }')["-no_lt"]["LT"] == "2"


def test_a_policy_can_name_the_settings_of_a_result():
    chosen = selection(BOTH_WAYS + '[[policy.require]]\nsettings = "no-lt"')
    plain, named = (result_for(cell, "passed", "") for cell in chosen.cells)
    (requirement,) = chosen.matrix.file.policy.require
    assert requirement.matches(named)
    assert not requirement.matches(plain)


def test_an_include_can_name_settings_and_the_option_narrows_them():
    text = f'{GRID}{TABLES}[[include]]\nsettings = "tuned"\npins = {{ numpy = "2.0" }}'
    assert list(variables(text)) == ["", "-tuned"]
    assert list(variables(text, settings=("no-lt",))) == ["-no_lt"]


def test_includes_that_differ_only_in_env_all_make_their_cells():
    includes = "".join(f"[[include]]\nenv = {{ LT = {value} }}\n" for value in (0, 1, 2, 2))
    assert variables(GRID + includes) == {"": {"LT": "2"}, "-include0": {"LT": "0"}, "-include1": {"LT": "1"}}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f'{GRID}settings = "no-tl"\n{TABLES}', "matrix.settings: unknown settings 'no-tl'. Did you mean 'no-lt'?"),
        ('[[exclude]]\nsettings = "fast"', "exclude[0].settings"),
        ("[settings.a-b]\n[settings.A_B]", "same cell ids"),
        ('[settings."a b"]', "settings.a b"),
        ('[settings.a]\n"A B" = 1', "no variable name"),
        ("[settings]\nLT = 0", "settings.LT: expected a table"),
        (BOTH_WAYS + "[[include]]\nenv = { A = 0 }\n[[include]]\nenv = { A = 1 }", "include[0] and include[1]"),
    ],
)
def test_bad_settings_are_refused(refusal, text, said):
    assert said in refusal(text)
