"""Switch a venv or conda environment to the wheel set that a cell locked.

The old torch, triton and ROCm packages are removed, but only after the new ones have been fetched.

examples:
  rocm-matrix use rocm7_14-multi_arch-gfx1151-linux-py3_12-torch2_12 --env .venv
  rocm-matrix use reference-cpu-linux-py3_12 --env .venv --from reports --yes
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.diagnosis.causes import diagnosed
from rocm_matrix.errors import NoVerdict, UsageError, nearest
from rocm_matrix.files import cache_root
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.merge import read_results
from rocm_matrix.records.results import CellResult
from rocm_matrix.report import wording
from rocm_matrix.report.terminal import describe_check
from rocm_matrix.tasks.use import Switch, carry_out, plan_switch
from rocm_matrix.text import human_size
from rocm_matrix.wheels.cache_lock import in_use
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.environment import read_environment

PARAMETERS = (
    Positional("cell", "the id of a cell that was run or locked", metavar="CELL"),
    options.ENV.but(required=True),
    Option("--from", "results (default: the newest that have the cell)", metavar="DIR", read=Path, store_as="results"),
    options.YES,
    options.CACHE,
)


def main(args: argparse.Namespace) -> int:
    cell, lock = _find(args)
    environment = read_environment(Path(args.env), isolated=True)
    switch = plan_switch(cell, lock, environment, load_catalog())
    _show(switch, cell, environment.interpreter)
    if not args.yes and not _agreed():
        raise NoVerdict("nothing was changed. Answer yes, or pass --yes.")
    cache = cache_root(args.cache)
    with in_use(cache), tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True) as work:
        clients = Clients(load_catalog(), cache, Path(work))
        tag = carry_out(switch, cell, lock, environment, clients, Path(work), _say)
    tag = diagnosed(tag, host=None, packages=lock.packages, gfx=cell.gfx)
    print(describe_check(tag), *(f"  {label}: {text}" for label, text in wording.advice(tag)), sep="\n")
    return {"passed": 0, "failed": 1}.get(tag.status, 3)


def _say(text: str) -> None:
    print(wording.one_line(text), file=sys.stderr)


def _find(args: argparse.Namespace) -> tuple[CellResult, Lock]:
    locked = [
        cell
        for path in ([args.results] if args.results else options.recent_results(args))
        for cell in read_results([path], missing_ok=not args.results).cells
        if cell.lock
    ]
    matching = (cell for cell in locked if cell.id == args.cell)
    # In a folder that was named, a set that passed is the one that `best` meant.
    cell = max(matching, key=lambda cell: (bool(args.results) and cell.status == "passed", cell.run), default=None)
    if cell and cell.lock:
        return cell, cell.lock
    hint = nearest(args.cell, dict.fromkeys(cell.id for cell in locked)) if locked else ""
    raise UsageError(f"no result has a lock for {args.cell!r}. Run or lock that cell first, or use --from DIR. {hint}")


def _show(switch: Switch, cell: CellResult, interpreter: Path) -> None:
    standing = "passed" if cell.status == "passed" else f"has NOT passed on a GPU: it is {cell.status}"
    lines = [
        f"Switching {interpreter} to {cell.id}, which {standing}.",
        *(f"- {name} {version}" for name, version in switch.remove.items()),
        *(f"+ {file.name} {file.version}" for file in switch.add),
        f"Up to {human_size(sum(file.size or 0 for file in switch.add))} to download. Other packages stay as they are.",
    ]
    print(*map(wording.one_line, lines), sep="\n", flush=True)


def _agreed() -> bool:
    with contextlib.suppress(EOFError):
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    return False
