"""Name the best passing wheel set of each GPU, and print the commands that install it.

A release is preferred to a nightly, unless the nightly passes more checks or is faster beyond the noise.

examples:
  rocm-matrix best
  rocm-matrix best merged --gfx gfx1151 --format pip --shell bash
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any, get_args

from rocm_matrix.analysis.best import Choice, best_per_gpu, exit_code
from rocm_matrix.analysis.evidence import latest_results
from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.errors import NoVerdict, UsageError
from rocm_matrix.matrix.cell import CPU, CUDA
from rocm_matrix.records.merge import read_results
from rocm_matrix.records.results import Results
from rocm_matrix.report import recipes, wording
from rocm_matrix.report.shells import Shell, command_line
from rocm_matrix.versions.platforms import host_os

_NOT_AMD = {CPU: "the CPU (no ROCm cell ran, so this says nothing of any GPU)", CUDA: "a GPU that is not AMD's"}


PARAMETERS = (
    Positional("results", "results (default: each cell's last run here)", metavar="DIR", count="*", read=Path),
    options.GFX.but(help="only these targets", read=str.lower, group=None),
    options.FOR.but(help="the uses that count, such as image,video", in_matrix_file=False, group=None),
    options.FORMAT.but(
        help="pip, uv and pyproject print that recipe alone", choices=("text", "json", "pip", "uv", "pyproject")
    ),
    options.JSON.but(help="as --format json", store_as="format", when_on="json"),
    Option("--shell", "only this shell's commands", choices=get_args(Shell)),
    options.CACHE,
)


def main(args: argparse.Namespace) -> int:
    sources = {path: read_results([path]) for path in args.results or options.recent_results(args)}
    results = read_results(args.results) if args.results else latest_results(sources.values())
    choices = [c for c in best_per_gpu(results, args.uses) if not args.gfx or c.gfx.split()[0] in args.gfx]
    if not choices:
        where = f" on {','.join(args.gfx)}" if args.gfx else ""
        raise NoVerdict(f"no cell ran{where}. Start with `rocm-matrix run`.")
    if args.format == "json":
        print(json.dumps([_as_json(choice) for choice in choices], indent=1))
    elif args.format == "text":
        print("\n\n".join(_as_text(choice, args.shell, sources) for choice in choices))
    elif len(choices) > 1:
        raise UsageError("--format: these results cover several GPUs. Pick one with --gfx, or one host's folder.")
    elif recipe := _recipes(choices[0]).get(args.format):
        print(recipe if isinstance(recipe, str) else recipe[args.shell or _usual_shell()])
    else:
        raise NoVerdict(_as_text(choices[0], None, sources))
    return exit_code(choices)


def _usual_shell() -> Shell:
    return "powershell" if host_os() == "windows" else "bash"


def _recipes(choice: Choice) -> dict[str, Any]:
    if not (choice.cell and (lock := choice.cell.lock)):
        return {}
    scripts = {
        installer: {shell: recipes.commands(lock, installer, shell) for shell in get_args(Shell)}
        for installer in get_args(recipes.Installer)
    }
    return scripts | {"pyproject": recipes.pyproject(lock, choice.cell.os, choice.cell.python)}


def _as_json(choice: Choice) -> dict[str, Any]:
    cell = choice.cell
    packages = {file.name: file.version for file in cell.lock.wheel_set} if cell and cell.lock else {}
    facts = {"gfx": choice.gfx, "host": choice.host, "cell": cell and cell.id, "why": choice.why, "packages": packages}
    broken = [check.name for check in choice.broken]
    return facts | {"uses": choice.uses, "broken": broken, "notes": choice.notes} | _recipes(choice)


def _as_text(choice: Choice, only: Shell | None, sources: dict[Path, Results]) -> str:
    subject = _NOT_AMD.get(choice.gfx, choice.gfx) + (f" on {choice.host}" if choice.host else "")
    if not (cell := choice.cell):
        return wording.one_line(f"No wheel set passed for {subject}: {choice.why}", 3000)
    # The cell's id alone could mean another day's nightly.
    source = next(path for path, results in sources.items() if cell in results.cells)
    switch = command_line(
        ["rocm-matrix", "use", cell.id, "--from", str(source), "--env", "PATH"], only or _usual_shell()
    )
    facts = [
        f"Best for {subject}: {cell.id}",
        f"Why: {choice.why}.",
        *(f"Broken: {check.name}: {check.message}" for check in choice.broken),
        *(f"Note: {note}." for note in choice.notes),
        f"Checks: {cell.suite or 'default'}, on {(cell.started or 'an unknown day')[:10]}.",
        f"Packages: {wording.main_packages(cell)}",
        *([f"It needs HSA_OVERRIDE_GFX_VERSION, as it ran as {cell.runs_as}."] if cell.runs_as else []),
        *(f"Warning: {check.name}: {check.message}" for check in cell.checks if check.status == "warning"),
        f"To switch an environment to it: {switch}",
        f"Or, in an activated Python {cell.python} environment on {cell.os}, one of these:",
    ]
    found = _recipes(choice)
    shells = [only] if only else get_args(Shell)
    blocks = [f"# {installer}, {shell}\n{found[installer][shell]}" for shell in shells for installer in ("pip", "uv")]
    return "\n\n".join(
        [
            "\n".join(map(wording.one_line, facts)),
            *blocks,
            f"# pyproject.toml\n{found['pyproject']}",
            wording.one_line(f"# {facts[0]}"),
        ]
    )
