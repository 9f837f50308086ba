"""Measure which settings help this environment on this GPU, and keep only those. Nothing is downloaded.

Each setting that applies is tried in fresh processes, taking turns with the baseline, and so is removing each
that you have set. One is kept only if no value goes wrong, and it fixes a check or is faster beyond the noise.

examples:
  rocm-matrix tune --env .venv --for image
  rocm-matrix tune --env .venv --try MIOPEN_FIND_MODE=2 --apply
  rocm-matrix tune --env .venv -- python main.py --steps 20
"""

from __future__ import annotations

import argparse
import json

import msgspec

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, UserCommand
from rocm_matrix.report import live, terminal, wording
from rocm_matrix.report.shells import command_line
from rocm_matrix.report.tuning import next_steps, tuning_lines
from rocm_matrix.run.execute import environment_job
from rocm_matrix.tasks.handover.plan import require_changeable
from rocm_matrix.tasks.tune import task

PARAMETERS = (
    options.ENV.but(required=True),
    Option(
        "--try",
        "try this setting, and not the catalog's; may be repeated",
        kind="repeated",
        metavar="NAME=VALUE",
        store_as="tries",
    ),
    Option("--apply", "write what was kept into the environment; `use --undo` takes it back", kind="switch"),
    Option(
        "--budget",
        "start no trial after this long (default: 1800)",
        metavar="SECONDS",
        read=options.seconds,
        default=1800.0,
    ),
    options.JSON,
    options.GFX.but(help="the target to tune, or cuda or cpu", group=None),
    options.SUITE,
    options.FOR,
    options.CHECKS,
    options.TIMEOUT,
    options.OUT.but(help="where the trials' logs go (default: tune)", default="tune"),
    options.CACHE,
    UserCommand("time this command of yours, and not the benchmarks"),
)


def main(args: argparse.Namespace) -> int:
    job, cells = environment_job("check", args.env, options.run_options(args), options.cell_options(args))
    assert job.environment
    if args.apply:
        require_changeable(job.environment)
    tuning = task.tune(job, cells, args.tries, args.budget, _say)
    written = args.apply and task.apply(job.environment, tuning)
    steps = list(next_steps(tuning, task.to_unset(tuning), applied=args.apply, written=written))
    if args.json:
        print(wording.clean(json.dumps(msgspec.to_builtins(tuning), indent=1)))
        for step in steps:
            _say(step)
    else:
        columns = terminal.width()
        lines = [[], *tuning_lines(tuning, columns)]
        for step in steps:
            lines += terminal.paragraph(step, columns)
        if written:
            undo = command_line(["rocm-matrix", "use", "--undo", "--env", str(args.env)], terminal.usual_shell())
            lines.append(terminal.command("To undo", wording.clean(undo)))
        terminal.print_lines(lines)
    return 1 if tuning.failing else 0


def _say(text: str) -> None:
    live.print_line(wording.clean(text))
