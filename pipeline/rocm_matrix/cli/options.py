"""The options that several commands share, and the job that they describe."""

from __future__ import annotations

import argparse
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from rocm_matrix.cli.selection import Selection, words
from rocm_matrix.errors import UsageError
from rocm_matrix.files import cache_root
from rocm_matrix.records.results import RUN_ACTIONS, Action

if TYPE_CHECKING:
    from rocm_matrix.cell.job import Job

# The options that change what a cell does.
_REPEATED = (
    "env",
    "locks",
    "download",
    "suite",
    "checks",
    "timeout",
    "data",
    "pin_memory",
    "each_gpu",
    "rebuild",
    "executor",
)


def add_folders(parser: argparse.ArgumentParser, out: str = "reports") -> None:
    parser.add_argument("--out", metavar="DIR", default=out, help=f"where the reports go (default: {out})")
    add_cache(parser)


def add_cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", metavar="DIR", help="where downloads, venvs and the history of runs are kept")


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-j", "--jobs", type=_count, default=1, metavar="N", help="cells at once (default: 1)")
    parser.add_argument("--resume", action="store_true", help="finish the interrupted run in --out")


def add_locks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--locks",
        "--wheelhouse",
        metavar="DIR",
        help="use the very files that `lock` chose: its --out folder, or, with no network, its --download folder",
    )


def add_checks(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("checks")
    group.add_argument("--suite", type=str.lower, choices=("smoke", "default", "full"), help="how much to check")
    group.add_argument("--checks", action="append", default=[], metavar="LIST", help="only these, such as gemm,train")
    group.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="the deadline per check (default: 600)")
    group.add_argument("--data", metavar="DIR|cifar10|generated", help="what `train` learns from")
    group.add_argument("--pin-memory", action="store_true", help="feed `train` from pinned host memory")
    group.add_argument("--each-gpu", action="store_true", help="run on every GPU of a target, and name the odd one out")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e6:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds between 0 and 1000000")
    return seconds


def folder(text: str | None) -> Path | None:
    return Path(text).expanduser().resolve() if text else None


def make_job(action: Action, args: argparse.Namespace, selection: Selection, run_id: str | None = None) -> Job:
    """Refuses whatever is wrong with the options now, before any cell starts."""
    from rocm_matrix.cell import cifar
    from rocm_matrix.cell.job import Job
    from rocm_matrix.cell.suite import select_checks
    from rocm_matrix.run.output import earlier_plan, new_run_id

    options: dict[str, Any] = vars(args)
    matrix, out, cache = selection.matrix, Path(args.out).expanduser().resolve(), cache_root(args.cache)
    given = {name: options.get(name) for name in ("suite", "timeout", "data", "pin_memory")}
    given["checks"] = words(options.get("checks", []))
    settings = replace(matrix.file.run, **{name: value for name, value in given.items() if value})
    if action in RUN_ACTIONS:
        select_checks(settings.suite, settings.checks, "--checks" if given["checks"] else f"{matrix.name}: run.checks")
        if settings.data not in (cifar.GENERATED, cifar.DOWNLOAD):
            path = (Path.cwd() if given["data"] else matrix.folder) / Path(settings.data).expanduser()
            settings = replace(settings, data=str(cifar.from_path(path, matrix.catalog.cifar10, cache)))
    if (locks := folder(options.get("locks"))) and not (locks / "cells").is_dir():
        raise UsageError(f"--locks: {locks} holds no locks. Name the --out or --download folder of `rocm-matrix lock`.")
    if options.get("resume") and (earlier := earlier_plan(out)):
        run_id = earlier.run
    return Job(
        action=action,
        run=run_id or new_run_id(),
        matrix=matrix,
        out=out,
        cache=cache,
        settings=settings,
        named=selection.named,
        arguments=(*selection.arguments, *_repeated(options)),
        locks=locks,
        download=folder(options.get("download")),
        data_named=bool(given["data"]),
        keep_venvs=bool(options.get("keep_venvs")),
        reuse_venvs=bool(options.get("reuse_venvs")),
        each_gpu=bool(options.get("each_gpu")),
        rebuild=bool(options.get("rebuild")),
        no_build=bool(options.get("no_build")),
    )


def _repeated(options: dict[str, Any]) -> list[str]:
    arguments = []
    for name in _REPEATED:
        if (value := options.get(name)) and (name, value) != ("executor", "local"):
            text = ",".join(value) if isinstance(value, list) else f"{value:g}" if isinstance(value, float) else value
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [text])]
    return arguments


def recent_results(args: argparse.Namespace) -> list[Path]:
    """This host's runs, newest first, and then the usual output folder."""
    from rocm_matrix.records.storage import history

    usual = Path(os.environ.get("ROCM_MATRIX_OUT") or "reports")
    found = [*reversed(history(cache_root(args.cache))), *([usual] if usual.is_dir() else [])]
    if not found:
        raise UsageError("there are no results yet. Start with `rocm-matrix run`, or name a folder of results.")
    return found
