"""Writing every report into a folder."""

from __future__ import annotations

from pathlib import Path

from rocm_matrix.files import write_atomically
from rocm_matrix.records import storage
from rocm_matrix.records.results import Results

REPORT_FILES = (storage.RESULTS, "junit.xml", "summary.md", "index.html")


def write_reports(results: Results, out: Path) -> None:
    """results.json goes first: the others can be made again from it."""
    from rocm_matrix.report.html import render_page
    from rocm_matrix.report.junit import render_junit
    from rocm_matrix.report.markdown import render_markdown

    storage.write_json(out / storage.RESULTS, results)
    for name, render in zip(REPORT_FILES[1:], (render_junit, render_markdown, render_page), strict=True):
        write_atomically(out / name, render(results))
