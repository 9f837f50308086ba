"""Writing every report into a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rocm_matrix.files import write_atomically
from rocm_matrix.records import storage
from rocm_matrix.records.results import CellResult, Results

if TYPE_CHECKING:
    from rocm_matrix.analysis.morning import Morning

_JUNIT = "junit.xml"
_SUMMARY = "summary.md"
_PAGE = "index.html"
REPORT_FILES = (storage.RESULTS, _JUNIT, _SUMMARY, _PAGE)


def write_reports(
    results: Results, out: Path, morning: Morning | None = None, *, replaced_failures: Sequence[CellResult] = ()
) -> None:
    """Write the four files. results.json goes first, since the others can be made again from it.

    `replaced_failures` count in the choice of the best set. They stay in their own runs' folders, and are not stored.
    """
    # These imports are slow, and a process that only runs a cell does without them.
    from rocm_matrix.report.html import render_page
    from rocm_matrix.report.junit import render_junit
    from rocm_matrix.report.summary import render_markdown

    storage.write_json(out / storage.RESULTS, results)
    results = replace(results, earlier_failures=(*results.earlier_failures, *replaced_failures))
    write_atomically(out / _JUNIT, render_junit(results))
    write_atomically(out / _SUMMARY, render_markdown(results, morning))
    write_atomically(out / _PAGE, render_page(results, morning))
