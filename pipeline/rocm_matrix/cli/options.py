"""The options that several commands take, each declared once. An option of one command alone is in its module."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from rocm_matrix.cli.parsing import Option, as_record, as_words
from rocm_matrix.matrix.load import no_matrix
from rocm_matrix.matrix.schema import MAX_SECONDS
from rocm_matrix.probe.registry import USES, Suite
from rocm_matrix.run.executors import EXECUTORS
from rocm_matrix.run.selection import CellOptions, Selection, named_targets, select
from rocm_matrix.util.files import cache_root

if TYPE_CHECKING:
    from rocm_matrix.results.reading import Known
    from rocm_matrix.run.execute import RunOptions


def count(text: str) -> int:
    """Read a whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a whole number from 1 up.")
    return int(text)


def count_from_zero(text: str) -> int:
    """Read a whole number from 0 up."""
    if not text.isdecimal():
        raise ValueError(f"{text!r} is not a whole number from 0 up.")
    return int(text)


def number(text: str) -> float:
    """Read a number. Anything else gives NaN, which lies in no range."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def seconds(text: str) -> float:
    if not 0 < number(text) <= MAX_SECONDS:
        raise ValueError(f"{text!r} is not a number of seconds between 0 and {MAX_SECONDS}.")
    return float(text)


def percent(text: str) -> float:
    value = number(text.removesuffix("%"))
    if not 0 <= value < 100:
        raise ValueError(f"{text!r} is no percentage from 0 to below 100. Write one like 10.")
    return value


_CELLS = "choosing cells (lists take commas; each replaces that axis of the matrix file)"


def _axis(flag: str, help_text: str) -> Option:
    return Option(flag, help_text, kind="list", metavar="LIST", group=_CELLS)


MATRIX = Option("--matrix", "a matrix file, or default, full, release or ci", metavar="FILE|NAME", group=_CELLS)
ROCM = _axis("--rocm", "ROCm releases, such as 7.2,7.14,latest")
CHANNEL = _axis("--channel", "stable, multi-arch, nightly, rc, pytorch, local or reference")
GFX = _axis("--gfx", "targets such as gfx1151; host for those detected; cpu or cuda for local wheels")
OS = _axis("--os", "linux or windows (default: this host's)")
PYTHON = _axis("--python", "Python versions, such as 3.12")
TORCH = _axis("--torch", "torch series, such as 2.9")
SETTINGS = _axis("--settings", "names of the matrix file's [settings.NAME] tables, or none")
WHEELS = Option("--wheels", "a folder of wheels, as the local channel", metavar="DIR", group=_CELLS)
CELL = Option("--cell", "only these of the cells", kind="list", metavar="IDS", group=_CELLS)
#: The options that choose cells. `selection(args)` applies them.
CHOOSING_CELLS = (MATRIX, ROCM, CHANNEL, GFX, OS, PYTHON, TORCH, SETTINGS, WHEELS, CELL)


def _run_setting(option: Option) -> Option:
    """Mark an option whose default is the field of that name in a matrix file's `RunSettings`."""
    return option.but(in_matrix_file=True, group="checks")


SUITE = _run_setting(Option("--suite", "how much to check", choices=get_args(Suite)))
FOR = _run_setting(
    Option(
        "--for",
        f"the basic checks, and those of these uses: {', '.join(USES)}",
        kind="list",
        metavar="USES",
        choices=USES,
        store_as="uses",
    )
)
CHECKS = _run_setting(
    Option("--checks", "only these, such as gemm,train", kind="list", metavar="LIST", overruled_by=("--suite", "--for"))
)
SKIP = _run_setting(Option("--skip", "leave these checks out, such as one that hangs", kind="list", metavar="LIST"))
TIMEOUT = _run_setting(Option("--timeout", "the deadline per check (default: 600)", metavar="SECONDS", read=seconds))
DATA = _run_setting(Option("--data", "what `train` learns from", metavar="DIR|cifar10|generated"))
PIN_MEMORY = _run_setting(Option("--pin-memory", "feed `train` from pinned host memory", kind="switch"))
EACH_GPU = _run_setting(Option("--each-gpu", "run on every GPU of a target, and name the odd one out", kind="switch"))
RETRIES = _run_setting(
    Option("--retries", "run a failed check or project test again, up to N times", metavar="N", read=count_from_zero)
)
#: The options that say what a cell checks, and how.
CHOOSING_CHECKS = (SUITE, FOR, CHECKS, SKIP, TIMEOUT, DATA, PIN_MEMORY, EACH_GPU, RETRIES)
EVERY_CALL = Option("--every-call", "compare every call of your program, however long that takes", kind="switch")

ENV = Option("--env", "a venv or conda folder, or its interpreter", metavar="PATH")
OUT = Option("--out", "where the reports go (default: reports)", metavar="DIR", default="reports")
CACHE = Option("--cache", "where downloads, venvs and the results of recent runs are kept", metavar="DIR")
JSON = Option("--json", "print JSON", kind="switch")
FORMAT = Option("--format", "what to print", choices=("text", "json"), default="text")
THRESHOLD = Option("--threshold", "the least slowdown that counts (default: 10)", metavar="PERCENT", read=percent)
VERBOSE = Option("--verbose", "also print each check that passes", kind="switch", aliases=("-v",))
YES = Option("--yes", "do not ask", kind="switch", aliases=("-y",))
JOBS = Option("--jobs", "cells at once (default: 1)", metavar="N", read=count, default=1, aliases=("-j",))
WAIVERS = Option("--waivers", "show failures that [policy] waives as known, and do not fail on them", kind="switch")
RESUME = Option("--resume", "finish the interrupted run in --out", kind="switch")
LOCKS = Option(
    "--locks",
    "use exactly the files that `lock` chose: its --out folder, or, with no network, its --download folder",
    metavar="DIR",
    aliases=("--wheelhouse",),
)
DOWNLOAD = Option("--download", "also fetch the files, as a wheelhouse for `run --locks`", metavar="DIR")
REBUILD = Option("--rebuild", "run local sources' build commands in any case", kind="switch")
EXECUTOR = Option("--executor", "where the cells run", choices=tuple(EXECUTORS), default="local")

# The options that change what a cell does, which its rerun command therefore repeats.
_REPEATED_CHOICE = (MATRIX, WHEELS, *(option for option in CHOOSING_CELLS if option not in (MATRIX, WHEELS, CELL)))
_REPEATED_WORK = (ENV, LOCKS, DOWNLOAD, *CHOOSING_CHECKS, EVERY_CALL, REBUILD, EXECUTOR)


def cell_options(args: argparse.Namespace) -> CellOptions:
    """Collect the options that choose cells."""
    return as_record(CellOptions, args, arguments=as_words(_REPEATED_CHOICE, args))


def selection(args: argparse.Namespace) -> Selection:
    """Load the matrix file, and choose its cells."""
    return select(cell_options(args))


def run_options(args: argparse.Namespace) -> RunOptions:
    """Collect the options that say what to do with the cells."""
    from rocm_matrix.run.execute import RunOptions  # `list` and `nox -l` do without this slow import.

    return as_record(RunOptions, args, arguments=as_words(_REPEATED_WORK, args))


def known_results(named: Sequence[Path], args: argparse.Namespace) -> Known:
    """Read the named results or, without any, this host's recent ones."""
    from rocm_matrix.results.reading import read_known

    return read_known(named, cache_root(args.cache), Path(os.environ.get(OUT.variables[0]) or OUT.default))


def targets(args: argparse.Namespace) -> tuple[str, ...]:
    """Read `--gfx` where it chooses among results, and not among cells."""
    return named_targets(args.gfx, no_matrix())
