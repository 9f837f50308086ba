"""Writing every report into a folder."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rocm_matrix.files import write_atomically
from rocm_matrix.records import storage
from rocm_matrix.records.results import Results

if TYPE_CHECKING:
    from rocm_matrix.analysis.morning import Morning

_JUNIT = "junit.xml"
_SUMMARY = "summary.md"
_PAGE = "index.html"
REPORT_FILES = (storage.RESULTS, _JUNIT, _SUMMARY, _PAGE)


def write_reports(results: Results, out: Path, morning: Morning | None = None) -> None:
    """Write the four files. results.json goes first, since the others can be made again from it."""
    # These imports are slow, and a process that only runs a cell does without them.
    from rocm_matrix.report.html import render_page
    from rocm_matrix.report.junit import render_junit
    from rocm_matrix.report.summary import render_markdown

    storage.write_json(out / storage.RESULTS, results)
    write_atomically(out / _JUNIT, render_junit(results))
    write_atomically(out / _SUMMARY, render_markdown(results, morning))
    write_atomically(out / _PAGE, render_page(results, morning))
