"""Remove downloads, venvs and caches that rocm-matrix made. Reports and other programs' caches are left alone.

examples:
  rocm-matrix clean --dry-run
  rocm-matrix clean --older-than 7
"""

from __future__ import annotations

import argparse

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.files import cache_root
from rocm_matrix.tasks.clean import prune
from rocm_matrix.text import human_size, printable

_MOST_LISTED = 5

PARAMETERS = (
    Option("--older-than", "only what was unused this long", metavar="DAYS", read=options.number, default=0),
    Option("--history", "also the history of runs, which `compare` uses", kind="switch"),
    Option("--dry-run", "only say how much would go", kind="switch"),
    options.CACHE,
)


def main(args: argparse.Namespace) -> int:
    if not args.older_than >= 0:
        raise UsageError("--older-than: give a number of days from 0 up.")
    cache = cache_root(args.cache)
    pruned = prune(cache, args.older_than, history=args.history, dry_run=args.dry_run)
    verb = "Would remove" if args.dry_run else "Removed"
    print(printable(f"{verb} {human_size(pruned.size)} from {cache}."))
    if pruned.busy:
        print("A run is under way, so what it may need was kept.")
    if pruned.left:
        lines = [f"{human_size(pruned.left_size)} could not be removed:", *pruned.left[:_MOST_LISTED]]
        if len(pruned.left) > _MOST_LISTED:
            lines.append(f"and {len(pruned.left) - _MOST_LISTED} more")
        advice = "Close the programs that use these files, or remove them as their owner."
        raise NoVerdict(printable("\n  ".join(lines) + f"\n{advice}"))
    return 0
