"""Print a bug report of a failed cell, ready to paste: what fails, a repro, the install line and the settings.

Its first line names the tracker to post it to. It holds no user or host name, but read it before you post it.

examples:
  rocm-matrix bug-report
  rocm-matrix bug-report reports --cell env-gfx1151-linux-py3_12 > bug.md
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.report.wording import some
from rocm_matrix.tasks.bug_report import report_all, report_failure

PARAMETERS = (
    Positional("results", "the output folder of a run or a check (default: reports)", metavar="DIR", count="?"),
    options.CELL.but(help="the cell to report (default: the first that failed)", group=None),
    Option("--any", "describe every cell, whatever its status, with its warnings and rates", kind="switch"),
)


def main(args: argparse.Namespace) -> int:
    results = Path(args.results or options.OUT.default)
    if args.any:
        print(report_all(results, args.cell), end="")
        return 0
    report, others = report_failure(results, args.cell)
    print(report, end="")
    if others:
        print(f"\nOther failed cells, which --cell chooses: {some(others, 8)}", file=sys.stderr)
    return 0
