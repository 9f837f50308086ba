from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_matrix.commands.setup.trials import in_order, select_for
from rocm_matrix.results import storage
from rocm_matrix.results.reading import recent_cells
from rocm_matrix.results.types import SCHEMA, Results, result_for
from rocm_matrix.run.execute import RunOptions, make_job
from rocm_matrix.run.selection import CellOptions
from rocm_matrix.util.errors import UsageError
from rocm_matrix.wheels.installed import Environment
from support import on_linux

pytestmark = on_linux
PYTHON_3_13 = Environment(interpreter=Path("python"), python="3.13", search_path=(), scheme={})


def ordered(environment=None, **chosen):
    selection = select_for(CellOptions(**chosen), environment)
    return in_order(selection.cells, make_job("test-set", RunOptions(), selection), recent_cells(Path("cache")))


def test_only_the_discrete_gpus_cells_for_the_environments_python_with_nightlies_last(gpus):
    gpus("gfx1151", "gfx1201")
    cells = ordered(PYTHON_3_13, matrix="default")
    assert {cell.gfx for cell in cells} == {"gfx1201"}
    assert {cell.python for cell in cells} == {"3.13"}
    assert [cell.channel == "nightly" for cell in cells] == [False, False, True]


def test_every_named_target_is_served_and_the_first_leads(gpus):
    gpus("gfx1151", "gfx1201")
    assert select_for(CellOptions(gfx=("gfx1151", "gfx1201")), PYTHON_3_13).named == ("gfx1151", "gfx1201")


def test_what_served_here_goes_first_and_what_failed_here_goes_last(gpus):
    gpus("gfx1151")
    first, second, nightly = ordered()
    earlier = [result_for(first, "failed", ""), result_for(nightly, "passed", "")]
    cells = tuple(replace(result, run="20260101T0-000000") for result in earlier)
    storage.remember(Path("cache"), Results(schema=SCHEMA, cells=cells, run=cells[0].run))
    assert ordered() == [nightly, second, first]


def test_another_python_than_the_environments_is_refused(gpus):
    gpus("gfx1151")
    with pytest.raises(UsageError, match=r"is Python 3\.13"):
        ordered(PYTHON_3_13, python=("3.12",))
