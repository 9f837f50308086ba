"""Writing every report into a folder."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rocm_matrix.results import junit_folder, storage
from rocm_matrix.results.standing import with_earlier
from rocm_matrix.results.storage import JUNIT, PAGE, SUMMARY
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.util.files import write_atomically
from rocm_matrix.util.text import printable

if TYPE_CHECKING:
    from rocm_matrix.report.night import Night


def write_reports(
    results: Results, out: Path, night: Night | None = None, *, replaced: Iterable[CellResult] = ()
) -> None:
    """Write every report. results.json goes first, since the others can be made again from it.

    The `replaced` results of earlier runs count in the answers. They stay in their own folders, and are not stored.
    """
    # These imports are slow, and a process that only runs a cell does without them.
    from rocm_matrix.report.html import render_page
    from rocm_matrix.report.junit import render_junit
    from rocm_matrix.report.summary import render_markdown

    storage.write_json(out / storage.RESULTS, results)
    results = with_earlier(results, replaced)
    write_atomically(out / JUNIT, render_junit(results, night))
    write_atomically(out / SUMMARY, render_markdown(results, night))
    write_atomically(out / PAGE, render_page(results, night))
    _write_junit_folder(results, out, night)


def _write_junit_folder(results: Results, out: Path, night: Night | None) -> None:
    """Replace the files of an earlier report with one for each result, and leave all other files alone."""
    from rocm_matrix.report.junit import render_junit_files

    folder = out / junit_folder.FOLDER
    if os.path.lexists(folder) and not folder.is_dir():
        print(printable(f"Note: {folder} is not a folder, so only {JUNIT} was written as JUnit."), file=sys.stderr)
        return
    junit_folder.remove_own_files(out)
    for name, text in render_junit_files(results, [path.name for path in folder.glob("*")], night):
        write_atomically(folder / name, text)
