"""Switch an environment to the wheel set of a cell, with its pins and settings, or take the last change back.

The switch happens completely or not at all. The old packages are kept in the environment until --forget deletes them.

examples:
  rocm-matrix use best --env .venv
  rocm-matrix use reference-cpu-linux-py3_12 --env .venv --from reports --yes
  rocm-matrix use --undo --env .venv
"""

from __future__ import annotations

import argparse
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.cell.plain_start import start_plainly
from rocm_matrix.cli import options
from rocm_matrix.cli.dialog import (
    Dialog,
    describe_download,
    describe_start,
    tell_pins,
    tell_project_edit,
    tell_recovery,
    tell_setting_changes,
    tell_settings,
    tell_shell_commands,
    tell_way_back,
    warn,
)
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.environment.find import read_environment, require_changeable
from rocm_matrix.environment.handover import hand_over
from rocm_matrix.environment.hook_files import read_record
from rocm_matrix.environment.journal import Journal, open_journal
from rocm_matrix.environment.kept_copies import remember_environment
from rocm_matrix.environment.plan import (
    SwitchPlan,
    other_gpu_caution,
    package_cautions,
    plan_switch,
    uv_variable_caution,
)
from rocm_matrix.environment.settings import users_settings
from rocm_matrix.environment.startup_hook import CONSTRAINTS_FILE, SETTINGS_FILE
from rocm_matrix.environment.switch import explaining_failures, switched
from rocm_matrix.environment.undo import UndoPlan, plan_undo
from rocm_matrix.environment.uv_project import lock_again
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.probe.registry import Use
from rocm_matrix.report import wording
from rocm_matrix.report.best import cautions, subject, why
from rocm_matrix.report.verdict import describe_doubt
from rocm_matrix.results.best import Choice, best_per_gpu
from rocm_matrix.results.evidence import passed, ran, ran_here, same_wheels
from rocm_matrix.results.reading import Known, recent_cells
from rocm_matrix.results.standing import Standing, Standings, with_earlier
from rocm_matrix.results.types import Results
from rocm_matrix.util.errors import BadWheels, NoVerdict, UsageError, nearest
from rocm_matrix.util.files import cache_root
from rocm_matrix.util.interrupt import in_use
from rocm_matrix.util.text import human_size, one_line, short_path, some
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.installed import Environment

PARAMETERS = (
    Positional("cell", "`best`, or the id of a cell that was run or locked", metavar="CELL", count="?"),
    options.ENV.but(help="a venv, conda or embedded Python's folder, or its interpreter", required=True),
    Option("--from", "results (default: the newest that have the cell)", metavar="DIR", read=Path, store_as="results"),
    options.FOR.but(help="with `best`: the uses that count", in_matrix_file=False, group=None),
    options.GFX.but(help="with `best`: the target, if the results cover several", read=str.lower, group=None),
    Option("--undo", "take back the last `use`, `setup` or `tune --apply`", kind="switch"),
    Option("--forget", "delete the old packages that are kept for --undo", kind="switch"),
    options.YES,
    options.CACHE,
)


def main(args: argparse.Namespace) -> int:
    if [bool(args.cell), bool(args.undo), bool(args.forget)].count(True) != 1:
        raise UsageError("use takes one of: a cell's id, `best`, --undo or --forget.")
    environment = read_environment(Path(args.env), isolated=True)
    dialog = Dialog(assume_yes=args.yes)
    if args.undo:
        _undo(environment, dialog)
        return 0
    if args.forget:
        _forget(environment, dialog)
        return 0
    is_named = args.results is not None
    known = options.known_results([args.results] if is_named else [], args)
    if args.cell == "best":
        choice = find_best(known.results, environment.python, args.uses, options.targets(args), is_named=is_named)
        assert choice.best
        standing = choice.best
        warn(dialog, [f"{caution}." for caution in cautions(choice) if caution != describe_doubt(standing)])
    else:
        standing = find_cell(args.cell, known, is_named=is_named, lost_digest=_lost_set(environment))
    warn(dialog, _doubts(standing, known.results, cache_root(args.cache)))
    _use_set(standing, environment, cache_root(args.cache), args.results, dialog)
    return 0


def _lost_set(environment: Environment) -> str | None:
    """Return the lock digest of the set that the environment was given, if another tool has replaced its torch."""
    record = read_record(environment)
    return record.lock_digest if environment.packages().get("torch") != record.pins.get("torch") else None


def _use_set(standing: Standing, environment: Environment, cache: Path, results: Path | None, dialog: Dialog) -> None:
    """Show what a switch to a result's wheel set will do, ask, and carry it out."""
    require_changeable(environment)
    cell = standing.result
    catalog = load_catalog()
    with open_journal(environment) as journal:
        tell_recovery(dialog, journal)
        plan = replace(plan_switch(cell, journal, catalog), results=results)
        tested, settings, setting_cautions = hand_over(cell, users=users_settings(environment))

        dialog.say(f"Switching {short_path(journal.top)} to {cell.id}, which {_describe_standing(standing)}.")
        _tell_packages(dialog, plan)
        tell_setting_changes(dialog, environment, settings)
        tell_project_edit(dialog, journal.top, plan.lock, environment.python)
        warn(dialog, [other_gpu_caution(cell, detect_gpus()), *setting_cautions])
        warn(dialog, package_cautions(plan, environment))
        dialog.confirm()

        with in_use(cache), tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True) as scratch:
            clients = Clients(catalog, cache, Path(scratch))
            remember_environment(cache, journal.top)
            with switched(journal, plan, settings, clients, dialog.progress):
                start = start_plainly(environment, cell)
        dialog.say(f"Switched; tag passed: {describe_start(start)}.")
        for sentence in wording.reservations(cell, standing.checks):
            dialog.say(sentence)
        warn(dialog, [start.device_problem, *start.setting_problems, uv_variable_caution(environment)])
        tell_settings(dialog, journal, settings)
        tell_pins(dialog, journal)
        tell_shell_commands(dialog, tested)
        tell_way_back(dialog, journal)


def _undo(environment: Environment, dialog: Dialog) -> None:
    """Take back the last change. If a killed process left one half made, that is the one."""
    require_changeable(environment)
    with open_journal(environment) as journal:
        tell_recovery(dialog, journal)
        if journal.recovery in ("change-rolled-back", "undo-finished"):
            return
        plan = plan_undo(journal)
        if plan.collides:
            _tell_collisions(dialog, journal, plan)
            dialog.confirm()
            plan = plan_undo(journal)  # The question may have stood for a while.
        with explaining_failures():
            journal.undo(plan.steps)
        change = plan.change
        dialog.say(f"Undid the change of {change.day} to {change.description}.")
        if "torch" in change.removed:
            dialog.say(f"{short_path(journal.top)} has torch {change.removed['torch']} again.")
        _tell_what_stays(dialog, journal, plan)
        if plan.stale_lock and (problem := lock_again(plan.stale_lock, environment.interpreter)):
            warn(dialog, [f"the project could not be locked again. Run `uv lock`. uv said: {one_line(problem)}"])
        warn(dialog, [uv_variable_caution(environment)])
        _tell_earlier_change(dialog, journal)


def _tell_collisions(dialog: Dialog, journal: Journal, plan: UndoPlan) -> None:
    dialog.say("Some of what you have changed since is in the way of this undo:")
    for name, version in plan.displaced.items():
        dialog.say(f"- {name} {version}", indent=2)
    if plan.displaced_files:
        dialog.say(f"- {some(plan.displaced_files, 8)}", indent=2)
    dialog.say(f"It will be kept in {short_path(journal.top / plan.steps.saved_folder)}.")


def _tell_what_stays(dialog: Dialog, journal: Journal, plan: UndoPlan) -> None:
    if plan.staying:
        packages = ", ".join(f"{name} {version}" for name, version in plan.staying.items())
        dialog.say(f"These stay, since you chose them or a package of yours needs them: {packages}.")
    written = {edit.path for edit in plan.change.edits if edit.before is None}
    for name in (SETTINGS_FILE, CONSTRAINTS_FILE):
        if name in written and (journal.top / name).exists():
            dialog.say(f"{name} keeps your own lines. They apply again after the next `setup` or `use`.")


def _forget(environment: Environment, dialog: Dialog) -> None:
    """Ask, and delete the kept copies. After that nothing can be undone."""
    require_changeable(environment)
    with open_journal(environment) as journal:
        tell_recovery(dialog, journal)
        changes = journal.changes()
        if not changes:
            dialog.say(f"{short_path(journal.top)} has no kept copies.")
            return
        size = human_size(journal.kept_size())
        dialog.say(f"This deletes {size} of kept copies, and `use --undo` will then have nothing to go back to.")
        for change in changes:
            if "torch" in change.removed:
                dialog.say(f"- torch {change.removed['torch']}, replaced on {change.day}", indent=2)
        dialog.confirm()
        failures, saved_folders = journal.forget()
        for folder in saved_folders:
            dialog.say(f"The files that you had added to those packages, or edited, are in {short_path(folder)}.")
        if failures:
            raise NoVerdict(f"some files stay: {failures[0]}. Close the programs that use them, and repeat this.")
        dialog.say(f"Removed {size}.")


def _describe_standing(standing: Standing) -> str:
    """Say what is known of the set, by the rule that `best` goes by."""
    cell = standing.result
    if standing.passed:
        return "passed" if ran_here(cell) else "passed on another host"
    if not ran(cell):
        return f"has NOT passed on a GPU: it is {cell.status}"
    failed = ", ".join(check.name for check in standing.failures[:3])
    served = ", ".join(standing.served())
    if standing.serves(()):
        return f"works for every use within limits, but has NOT passed: it failed {failed}"
    if served:
        return f"has NOT passed: it failed {failed}, and works only for {served}"
    return f"has NOT passed: it failed {failed}"


def _tell_packages(dialog: Dialog, plan: SwitchPlan) -> None:
    for name, version in plan.remove.items():
        dialog.say(f"- {name} {version}")
    for file in plan.add:
        dialog.say(f"+ {file.name} {file.version}")
    if plan.add:
        download = describe_download(plan.add)
        dialog.say(f"That is {download}. Cached files are reused. Other packages stay as they are.")
    else:
        dialog.say("It already holds these very files, so no package changes.")


def _tell_earlier_change(dialog: Dialog, journal: Journal) -> None:
    changes = journal.changes()
    if changes:
        dialog.say(f"Another --undo would take back the change of {changes[-1].day} to {changes[-1].description}.")


def find_cell(cell_id: str, known: Known, *, is_named: bool, lost_digest: str | None = None) -> Standing:
    """Find the newest locked result of a cell, and judge its set as `best` does. A set that was lost goes first."""
    locked = [cell for source in known.sources.values() for cell in source.cells if cell.lock]
    matching = sorted((cell for cell in locked if cell.id == cell_id), key=lambda cell: cell.run, reverse=True)
    if not matching:
        hint = nearest(cell_id, dict.fromkeys(cell.id for cell in locked)) if locked else ""
        raise UsageError(
            f"no result has a lock for {cell_id!r}. Run or lock that cell first, or use --from DIR. {hint}"
        )

    matching = [cell for cell in matching if cell.lock and cell.lock.digest == lost_digest] or matching
    # A run knows the hashes and the settings, so it stands in for a later lock of the same files.
    preferred = [cell for cell in matching if ran(cell) and same_wheels(cell, matching[0])]
    if is_named:  # In a folder that was named, a set that passed is the one that `best` meant.
        preferred = [*filter(passed, matching), *preferred]
    return Standings(known.results).of((preferred or matching)[0])


def find_best(results: Results, python: str, uses: Sequence[Use], targets: Sequence[str], *, is_named: bool) -> Choice:
    """Find the set that `best` names among those that fit this OS and Python. It must serve the uses."""
    choices = best_per_gpu(results, uses, targets, fits=lambda cell: cell.os == host_os() and cell.python == python)
    choices = [choice for choice in choices if choice.host == platform.node()] or choices
    if not choices:
        raise NoVerdict(f"no cell has run for this GPU and Python {python}. Try `rocm-matrix setup --env PATH`.")
    if len(choices) > 1:
        names = ", ".join(map(subject, choices))
        advice = "Name a cell, one host's folder, or one of several targets with --gfx."
        raise UsageError(f"use best: the results cover several GPUs ({names}). {advice}")

    choice = choices[0]
    if choice.checked:
        advice = "Leave out --from to choose among this host's earlier runs" if is_named else "Start with `run`"
        raise NoVerdict(f"these results are of `check`, so they hold no wheel set to install. {advice}.")
    if choice.best and choice.exit_code == 0:
        return choice
    error = BadWheels if choice.exit_code == 1 else NoVerdict
    raise error(_why_not(choice))


def _why_not(choice: Choice) -> str:
    reason = one_line(
        f"no wheel set is known to work for {choice.gfx}: {'; '.join([why(choice), *cautions(choice)])}.", 2000
    )
    if choice.cell is None:
        return f"{reason} Nothing was changed."
    return f"{reason} To take {choice.cell.id} anyway, name it, or name its uses with --for."


def _doubts(standing: Standing, results: Results, cache: Path) -> list[str]:
    """Say what speaks against a set: in its own results, on other hosts, and in this host's other runs."""
    everywhere = with_earlier(results, recent_cells(cache))
    doubt = describe_doubt(Standings(everywhere, across_hosts=True).of(standing.result))
    return [f"{doubt}."] if doubt else []
