"""Find the first bad nightly between two dates, judged by the checks or by your own command.

If both dates pass and the later one is slower, the search is for that slowdown.
The command runs in each nightly's venv, with the exit codes of `git bisect run`: 0 good, 125 untestable,
1 to 127 bad; anything else stops the search. After an interruption, the same command goes on where it stopped.

examples:
  rocm-matrix bisect --good 2026-10-01 --bad 2026-11-10 --checks attention
  rocm-matrix bisect --good 2026-10-01 --bad 2026-11-10 --matrix ci.toml --checks project
  rocm-matrix bisect --good 2026-10-01 --bad 2026-11-10 --checks bench --threshold 20
  rocm-matrix bisect --good 20261001 --bad 20261110 --torch 2.14 -- python repro.py
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import json
import re
import sys

from rocm_matrix.analysis.rates import DEFAULT_THRESHOLD
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.report.wording import one_line
from rocm_matrix.tasks.bisect import BisectOptions, bisect
from rocm_matrix.tasks.bisect.search import Regression


def _date(text: str) -> datetime.date:
    found = re.fullmatch(r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)", text)
    with contextlib.suppress(ValueError):
        if found:
            return datetime.date(*map(int, found.groups()))
    raise ValueError(f"{text!r} is no date. Write it like 2026-11-10.")


PARAMETERS = (
    Option("--good", "a day whose nightly works", metavar="DATE", read=_date, required=True),
    Option("--bad", "a later day whose nightly does not", metavar="DATE", read=_date, required=True),
    options.THRESHOLD.but(default=DEFAULT_THRESHOLD),
    options.JSON.but(help="print the two torch versions as JSON"),
    Option("--restart", "forget the verdicts of an interrupted search", kind="switch"),
    UserCommand("judges each nightly, instead of the checks", needs_dashes=False),
    *options.CHOOSING_CELLS,
    *options.CHOOSING_CHECKS,
    options.OUT.but(help="where the reports go (default: bisect)", default="bisect"),
    options.CACHE,
    options.VERBOSE,
)


def main(args: argparse.Namespace) -> int:
    asked = BisectOptions(args.good, args.bad, args.threshold, args.restart)
    result = bisect(asked, options.cell_options(args), options.run_options(args), _say)
    _say(f"{result.regression.installs} nightlies were tried. The report is also in {result.report_file}")
    print(_as_json(result.regression) if args.json else result.report)
    return 0


def _say(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


def _as_json(found: Regression) -> str:
    ends = {"last_good": found.last_good.version, "first_bad": found.first_bad.version}
    return json.dumps({**ends, "untested": found.untested, "installs": found.installs})
