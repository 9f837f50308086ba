"""Name the best wheel set of each GPU, and print the commands that install it.

The best set works for the uses that --for names, or else for the most uses.
A release is preferred to a nightly, unless the nightly passes more checks or is faster beyond the noise.

examples:
  rocm-matrix best
  rocm-matrix best merged --gfx gfx1151 --format pip --shell bash
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.report import best, terminal
from rocm_matrix.report.best import subject
from rocm_matrix.report.verdict import describe_doubt
from rocm_matrix.results.best import Choice, best_per_gpu, exit_code, locked_per_gpu
from rocm_matrix.results.reading import recent_cells, refuse_unreadable, standings_beside
from rocm_matrix.results.standing import without_waivers
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.files import cache_root
from rocm_matrix.util.shells import Shell, shell_for, usual_shell

PARAMETERS = (
    Positional("results", "results (default: each cell's last run here)", metavar="DIR", count="*", read=Path),
    options.GFX.but(help="only these targets", read=str.lower, group=None),
    options.FOR.but(help="the uses that count, such as image,video", in_matrix_file=False, group=None),
    options.FORMAT.but(
        help="pip, uv and pyproject print that recipe alone", choices=("text", "json", "pip", "uv", "pyproject")
    ),
    options.JSON.but(help="as --format json", store_as="format", when_on="json"),
    Option("--shell", "the shell to write commands for (default: that of the set's OS)", choices=get_args(Shell)),
    options.CACHE,
)


def main(args: argparse.Namespace) -> int:
    results, sources = options.known_results(args.results, args)
    targets = options.targets(args)
    choices = best_per_gpu(results, args.uses, targets) or locked_per_gpu(results, targets)
    if not choices:
        refuse_unreadable(results)
        where = f" on {','.join(targets)}" if targets else ""
        raise NoVerdict(f"no cell ran{where}. Start with `rocm-matrix run`.")

    if args.format == "json":
        print(json.dumps([best.as_json(choice) for choice in choices], indent=1))
    elif args.format == "text":
        if args.results:
            _warn_of_other_runs(choices, cache_root(args.cache))
        _print_answers(choices, args.shell, sources)
    elif len(choices) > 1:
        raise UsageError("--format: these results cover several GPUs. Pick one with --gfx, or one host's folder.")
    else:
        _print_recipe(choices[0], args.format, args.shell)
    return exit_code(choices)


def _shell_for(cell: CellResult | None, named: Shell | None) -> Shell:
    if named:
        return named
    return usual_shell() if cell is None else shell_for(cell.os)


def _print_answers(choices: Sequence[Choice], named_shell: Shell | None, sources: Mapping[Path, Results]) -> None:
    lines: list[terminal.Line] = []
    for choice in choices:
        source = next(
            (
                path
                for path, results in sources.items()
                if choice.offered and without_waivers(choice.offered) in results.cells
            ),
            None,
        )
        lines += best.answer_lines(choice, source, _shell_for(choice.offered, named_shell), terminal.width())
        lines.append([])
    offered = [choice.offered for choice in choices if choice.offered]
    if len(offered) == 1:
        lines += best.recipe_lines(offered[0], _shell_for(offered[0], named_shell))
    elif offered:
        lines.append([("For the commands to install a set by hand, pick one GPU with --gfx.", "")])
    else:
        lines.pop()
    terminal.print_lines(lines)


def _print_recipe(choice: Choice, form: str, named_shell: Shell | None) -> None:
    cell = choice.offered
    if cell is None:
        raise NoVerdict(f"there is no wheel set to install for {subject(choice)}: {best.why(choice)}.")
    recipe = best.all_recipes(cell)[form]
    shell = _shell_for(cell, named_shell)
    if choice.locked:
        print(f"# {best.UNTESTED} {best.driver(cell)}".strip())
    print(recipe if form == "pyproject" else recipe[shell])


def _warn_of_other_runs(choices: Sequence[Choice], cache: Path) -> None:
    """The answer goes by the named results alone, but this host may remember more of the same wheels."""
    recent = standings_beside(recent_cells(cache))
    for standing in (choice.best for choice in choices if choice.best):
        remembered = recent.of(standing.result)
        if {check.name for check in remembered.failures} - {check.name for check in standing.failures}:
            text = f"Warning: {standing.result.id}: in this host's other runs, {describe_doubt(remembered)}."
            terminal.print_lines(terminal.paragraph(text, terminal.width(), style=terminal.STYLES["warning"]))
