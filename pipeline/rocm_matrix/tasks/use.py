"""Switching a user's environment to a locked wheel set or to other settings, and switching it back."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Mapping
from pathlib import Path

from rocm_matrix.analysis.evidence import Standing
from rocm_matrix.errors import NoVerdict
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.records.evidence import ran
from rocm_matrix.records.handover import file_settings, settings_to_hand_over
from rocm_matrix.records.results import CellResult
from rocm_matrix.tasks.handover import cautions, messages
from rocm_matrix.tasks.handover.history import History, open_history
from rocm_matrix.tasks.handover.messages import Dialog, short_path
from rocm_matrix.tasks.handover.plan import SwitchPlan, plan_switch, require_changeable
from rocm_matrix.tasks.handover.transaction import explaining_failures, switched, with_settings
from rocm_matrix.text import human_size
from rocm_matrix.wheels.cache_lock import in_use
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.environment import Environment
from rocm_matrix.wheels.settings_file import read_settings


def use_set(standing: Standing, environment: Environment, cache: Path, dialog: Dialog) -> None:
    """Show what a switch to a result's wheel set will do, ask, and carry it out."""
    require_changeable(environment)
    cell = standing.result
    catalog = load_catalog()
    with open_history(environment) as history:
        messages.tell_recovery(dialog, history)
        plan = plan_switch(cell, history, catalog)
        tested = settings_to_hand_over(cell, with_gpu_choice=_ran_here(cell))
        settings, setting_cautions = file_settings(tested)

        dialog.say(f"Switching {short_path(history.top)} to {cell.id}, which {_describe_standing(standing)}.")
        _tell_plan(dialog, plan, read_settings(environment), settings)
        messages.warn(dialog, [cautions.other_gpu_caution(cell, detect_gpus()), *setting_cautions])
        messages.warn(dialog, cautions.package_cautions(plan, environment))
        dialog.confirm()

        with in_use(cache), tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True) as scratch:
            clients = Clients(catalog, cache, Path(scratch))
            with switched(history, plan, settings, clients, dialog.progress) as start:
                pass
        dialog.say(f"Switched; tag passed: {messages.describe_start(start)}.")
        messages.warn(
            dialog, [start.device_problem, *start.setting_problems, cautions.uv_variable_caution(environment)]
        )
        messages.tell_settings(dialog, history, settings)
        messages.tell_pins(dialog, history)
        messages.tell_shell_commands(dialog, tested)
        messages.tell_way_back(dialog, history)


def change_settings(environment: Environment, settings: Mapping[str, str]) -> None:
    """Replace all settings in the environment's file, as a change that `use --undo` takes back."""
    require_changeable(environment)
    with open_history(environment) as history, with_settings(history, settings):
        pass


def undo(environment: Environment, dialog: Dialog) -> None:
    """Take back the last change. If a killed process left one half made, that is the one."""
    require_changeable(environment)
    with open_history(environment) as history:
        messages.tell_recovery(dialog, history)
        if history.recovery in ("change-rolled-back", "undo-finished"):
            return
        with explaining_failures():
            change = history.undo()
        dialog.say(f"Undid the change of {change.day} to {change.description}.")
        if "torch" in change.removed:
            dialog.say(f"{short_path(history.top)} has torch {change.removed['torch']} again.")
        messages.warn(dialog, [cautions.uv_variable_caution(environment)])
        _tell_earlier_change(dialog, history)


def forget(environment: Environment, dialog: Dialog) -> None:
    """Ask, and delete the kept copies. After that nothing can be undone."""
    require_changeable(environment)
    with open_history(environment) as history:
        messages.tell_recovery(dialog, history)
        changes = history.changes()
        if not changes:
            dialog.say(f"{short_path(history.top)} has no kept copies.")
            return
        size = human_size(history.kept_size())
        dialog.say(f"This deletes {size} of kept copies, and `use --undo` will then have nothing to go back to.")
        for change in changes:
            if "torch" in change.removed:
                dialog.say(f"- torch {change.removed['torch']}, replaced on {change.day}", indent=2)
        dialog.confirm()
        failures = history.forget()
        if failures:
            raise NoVerdict(f"some files stay: {failures[0]}. Close the programs that use them, and repeat this.")
        dialog.say(f"Removed {size}.")


def _ran_here(cell: CellResult) -> bool:
    """Another host numbers its GPUs in its own way."""
    return cell.host is not None and cell.host.name == platform.node()


def _describe_standing(standing: Standing) -> str:
    """Say what is known of the set, by the rule that `best` goes by."""
    cell = standing.result
    if standing.passed:
        return "passed" if _ran_here(cell) else "passed on another host"
    if not ran(cell):
        return f"has NOT passed on a GPU: it is {cell.status}"
    failed = ", ".join(check.name for check in standing.failures[:3])
    served = ", ".join(standing.served())
    if served:
        return f"has NOT passed: it failed {failed}, and works only for {served}"
    return f"has NOT passed: it failed {failed}"


def _tell_plan(dialog: Dialog, plan: SwitchPlan, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    for name, version in plan.remove.items():
        dialog.say(f"- {name} {version}")
    for file in plan.add:
        dialog.say(f"+ {file.name} {file.version}")
    for name, value in sorted(old.items() - new.items()):
        dialog.say(f"- setting {name}={value}")
    for name, value in sorted(new.items() - old.items()):
        dialog.say(f"+ setting {name}={value}")
    if plan.add:
        download = messages.describe_download(plan.add)
        dialog.say(f"That is {download}. Cached files are reused. Other packages stay as they are.")
    else:
        dialog.say("It already holds these very files, so no package changes.")


def _tell_earlier_change(dialog: Dialog, history: History) -> None:
    changes = history.changes()
    if changes:
        dialog.say(f"Another --undo would take back the change of {changes[-1].day} to {changes[-1].description}.")
