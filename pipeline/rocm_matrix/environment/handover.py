"""Which of the settings that a wheel set was tested under an environment gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rocm_matrix.environment.gpu_choice import choice_for, unserved_gpus
from rocm_matrix.environment.settings import can_be_stored
from rocm_matrix.environment.startup_hook import GPU_CHOICE, gpu_choice_in
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.results.evidence import ran_here
from rocm_matrix.results.settings import (
    counts_threads,
    fits_only_its_host,
    is_handed_over,
    is_known_value,
    is_setting,
    needed_settings,
)
from rocm_matrix.results.types import CellResult
from rocm_matrix.util.text import assignments


class Handover(NamedTuple):
    """What becomes of a result's settings when its wheel set is installed on this host."""

    #: Those that apply here.
    tested: dict[str, str]
    #: Those of them that the settings file can hold.
    stored: dict[str, str]
    cautions: list[str]


def hand_over(cell: CellResult, other_targets: Sequence[str] = (), users: Mapping[str, str] | None = None) -> Handover:
    """Sort a result's settings, with a caution for each that the environment will not have.

    The set also has kernels for the `other_targets`. `users` are the settings that the user keeps in the environment.
    """
    recorded = needed_settings(cell)
    tested = {
        name: value
        for name, value in recorded.items() - (users or {}).items()
        if name not in GPU_CHOICE and (name in cell.named_settings or not counts_threads(name))
    }
    cautions = []

    def leave_out(settings: dict[str, str], why: str) -> None:
        if settings:
            cautions.append(f"{why}, and are left out: {assignments(dict(sorted(settings.items())))}")
        for name in settings:
            del tested[name]

    if not ran_here(cell):
        foreign = {name: value for name, value in tested.items() if fits_only_its_host(name, value)}
        leave_out(foreign, "these settings describe the other host")
    storable = {name: value for name, value in tested.items() if can_be_stored(name, value) and is_known_value(value)}
    incidental = {name: value for name, value in storable.items() if not _is_wanted(name, value, cell)}
    leave_out(incidental, "these variables were set during the test, are not known to be needed")

    choice = gpu_choice_in(recorded) if ran_here(cell) else {}
    if is_amd(cell.gfx):
        targets = [cell.gfx, *other_targets]
        gpus = detect_gpus()
        choice = choice_for(targets, choice, gpus)
        state = "is hidden from its programs" if choice else "will not work in it"
        cautions += [
            f"the environment is not set up for this host's {gfx}, which {state}."
            for gfx in unserved_gpus(targets, gpus)
        ]
    if choice != gpu_choice_in(users or {}):
        tested |= choice

    stored = {}
    for name, value in sorted(tested.items()):
        if not is_known_value(value):
            cautions.append(f"the set was tested with {name} set, whose value was not recorded. Set it yourself.")
        elif can_be_stored(name, value):
            stored[name] = value
        else:
            cautions.append(f"the set was tested with {name}={value}, which a venv cannot hold. Set it yourself.")
    return Handover(dict(sorted(tested.items())), stored, cautions)


def _is_wanted(name: str, value: str, cell: CellResult) -> bool:
    """Say whether a setting was asked for, or is known to decide how a GPU computes."""
    was_named = name in cell.named_settings or not is_setting(name)  # Nothing else gets such a name recorded.
    return was_named or (is_handed_over(name) and not fits_only_its_host(name, value))
