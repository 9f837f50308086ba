"""Remove downloads, venvs and caches that rocm-matrix made. Reports and other programs' caches are left alone.

It also names the environments that keep old packages for `use --undo`.

examples:
  rocm-matrix clean --dry-run
  rocm-matrix clean --older-than 7
"""

from __future__ import annotations

import argparse
import contextlib
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option
from rocm_matrix.environment.kept_copies import kept_copies
from rocm_matrix.results.storage import RECENT_LOCKS, RECENT_RUNS
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.files import cache_root, disk_usage, remove_tree
from rocm_matrix.util.interrupt import is_in_use
from rocm_matrix.util.shells import command_line, usual_shell
from rocm_matrix.util.text import human_size, printable, short_path
from rocm_matrix.wheels.uv import UV_CACHE

_MOST_LISTED = 5
PARAMETERS = (
    Option("--older-than", "only what was unused this long", metavar="DAYS", read=options.number, default=0),
    Option("--history", "also the results of recent runs, which `best` and `compare` use", kind="switch"),
    Option("--dry-run", "only say how much would go", kind="switch"),
    options.CACHE,
)
_DAY_SECONDS = 86400


def main(args: argparse.Namespace) -> int:
    if not args.older_than >= 0:
        raise UsageError("--older-than: give a number of days from 0 up.")
    cache = cache_root(args.cache)
    pruned = prune(cache, args.older_than, with_recent_runs=args.history, dry_run=args.dry_run)
    verb = "Would remove" if args.dry_run else "Removed"
    print(printable(f"{verb} {human_size(pruned.size)} from {cache}."))
    if pruned.busy:
        print("A run is under way, so what it may need was kept.")
    for top, size in kept_copies(cache).items():
        forget = command_line(["rocm-matrix", "use", "--forget", "--env", short_path(top)], usual_shell())
        print(printable(f"{short_path(top)} keeps {human_size(size)} of old packages for undo. To drop them: {forget}"))
    if pruned.left:
        lines = [f"{human_size(pruned.left_size)} could not be removed:", *pruned.left[:_MOST_LISTED]]
        if len(pruned.left) > _MOST_LISTED:
            lines.append(f"and {len(pruned.left) - _MOST_LISTED} more")
        advice = "Close the programs that use these files, or remove them as their owner."
        raise NoVerdict(printable("\n  ".join(lines) + f"\n{advice}"))
    return 0


class _CacheFolder(NamedTuple):
    name: str
    #: The names that this tool gives to the folder's entries.
    entry_pattern: str
    #: Whether a run that is under way may need an entry however old it is.
    kept_while_busy: bool = False


_STORE = _CacheFolder("store", r"[0-9a-f]{16}")


_FOLDERS = (
    _STORE,
    _CacheFolder("venvs", r"[0-9a-f]{8}-\d+", kept_while_busy=True),
    _CacheFolder("bytecode", r"[0-9a-f]{8}"),
    _CacheFolder("audit", r"[0-9a-f]{16}(\.\w+)*"),
    _CacheFolder("data", r"[0-9a-f]{16}|[0-9a-f]{32}", kept_while_busy=True),
    _CacheFolder("sightings", r"[0-9a-f]{16}", kept_while_busy=True),
)


_RUN_FILE = r"\d{8}T\d+-[0-9a-f]{6}\.json"


_RECENT = (
    _CacheFolder(RECENT_RUNS, _RUN_FILE),
    _CacheFolder(RECENT_LOCKS, _RUN_FILE),
)


class Pruned(NamedTuple):
    #: The bytes that were removed or, in a dry run, that would be.
    size: int
    #: Whether a run was under way.
    busy: bool
    #: What could not be removed, each with the reason.
    left: tuple[str, ...] = ()
    left_size: int = 0


def prune(cache: Path, days: float, *, with_recent_runs: bool, dry_run: bool) -> Pruned:
    """Remove what has not been used for `days`."""
    busy = is_in_use(cache)
    folders = [*_FOLDERS, *_RECENT] if with_recent_runs else [*_FOLDERS]
    if busy:
        folders = [folder for folder in folders if not folder.kept_while_busy]
        days = max(days, 1)
    cutoff = time.time() - days * _DAY_SECONDS
    unused: list[Path] = []
    for folder in folders:
        unused += _unused_entries(cache, folder, cutoff)
    # uv's unpacked wheels cannot be told apart by age. They come back from the store, without a download.
    loses_wheels = days == 0 or any(path.parent.name == _STORE.name for path in unused)
    if loses_wheels and not busy and (cache / UV_CACHE).is_dir():
        unused.append(cache / UV_CACHE)

    size = disk_usage(unused)
    if dry_run:
        return Pruned(size, busy)
    failures = []
    for path in unused:
        failures += remove_tree(path)
    left = tuple(f"{failure.filename}: {failure.strerror}" for failure in failures)
    left_size = disk_usage(unused)
    return Pruned(size - left_size, busy, left, left_size)


def _unused_entries(cache: Path, folder: _CacheFolder, cutoff: float) -> Iterator[Path]:
    for path in (cache / folder.name).glob("*"):
        if re.fullmatch(folder.entry_pattern, path.name) and _last_used(path) <= cutoff:
            yield path


def _last_used(entry: Path) -> float:
    times = [0.0]
    for path in (entry, *entry.glob("*")):
        with contextlib.suppress(OSError):
            times.append(path.lstat().st_mtime)
    return max(times)
