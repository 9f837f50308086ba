"""A failed check carries the link of its build's known bug into every report."""

from pathlib import Path

import pytest

from support import checks, cli, on_linux, only_cell
from support.gpu_runs import run
from support.scenario import SELECTED, publish

pytestmark = [on_linux, pytest.mark.slow]
CHECK = "limits[linalg-float64]"
LINK = "https://github.com/pytorch/pytorch/issues/196745"


def test_the_link_is_in_every_report_and_the_cell_still_fails(replica, gpus):
    gpus("gfx1201")
    publish(replica, "gfx1201")
    planted = {CHECK: "raise Wrong('wrong values: solve')"}
    ended = run(*SELECTED, "--gfx", "host", "--checks", CHECK, planted=planted, exit_code=1)
    assert checks(only_cell())[CHECK]["diagnosis"]["known_bug"]["url"] == LINK
    assert LINK in ended.stdout
    assert LINK in cli("bug-report").stdout
    for name in ("junit.xml", "summary.md", "index.html"):
        assert LINK in Path("reports", name).read_text("utf-8").replace("\\:", ":"), name  # Markdown escapes it.
