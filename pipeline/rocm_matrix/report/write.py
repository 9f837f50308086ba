"""Writing every report into a folder."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rocm_matrix.results import storage
from rocm_matrix.results.standing import with_earlier
from rocm_matrix.results.storage import JUNIT, PAGE, SUMMARY
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.util.files import write_atomically

if TYPE_CHECKING:
    from rocm_matrix.report.night import Night


def write_reports(
    results: Results, out: Path, night: Night | None = None, *, replaced: Iterable[CellResult] = ()
) -> None:
    """Write the four files. results.json goes first, since the others can be made again from it.

    The `replaced` results of earlier runs count in the answers. They stay in their own folders, and are not stored.
    """
    # These imports are slow, and a process that only runs a cell does without them.
    from rocm_matrix.report.html import render_page
    from rocm_matrix.report.junit import render_junit
    from rocm_matrix.report.summary import render_markdown

    storage.write_json(out / storage.RESULTS, results)
    results = with_earlier(results, replaced)
    write_atomically(out / JUNIT, render_junit(results))
    write_atomically(out / SUMMARY, render_markdown(results, night))
    write_atomically(out / PAGE, render_page(results, night))
