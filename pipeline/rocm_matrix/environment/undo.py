"""Working out how to take back the last change, and nothing that the user has done since."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.utils import canonicalize_name

from rocm_matrix.environment import edits, takeover
from rocm_matrix.environment.edits import Edit
from rocm_matrix.environment.inventory import Distribution, Inventory
from rocm_matrix.environment.journal import DISCARDED, OLD, Journal, JournalEntry, UndoSteps
from rocm_matrix.environment.swap import plan_swap
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.platforms import applicable_requirements, host_os, marker_environment
from rocm_matrix.util.errors import UsageError

UV_LOCK = "uv.lock"


class UndoPlan(NamedTuple):
    change: JournalEntry
    steps: UndoSteps
    #: Versions by name: the dependencies that stay, since the user chose them or a package of theirs needs them.
    staying: dict[str, str]
    #: Versions by name: the user's own packages that stand where the old set goes. They are saved.
    displaced: dict[str, str]
    #: The other files of the user's that are saved.
    displaced_files: list[str]
    #: A lock file that has changed since. It cannot be merged, so uv must write it again.
    stale_lock: Path | None

    @property
    def collides(self) -> bool:
        return bool(self.steps.saved or self.steps.copied)


def plan_undo(journal: Journal) -> UndoPlan:
    """Plan to take back the last change, given what the environment holds now."""
    top = journal.top
    folders = journal.committed_folders()
    if not folders:
        raise UsageError(f"--undo: {top} has no change of `use`, `setup` or `tune --apply` to undo.")
    folder = folders[-1]
    if not (folder / OLD).is_dir():
        raise UsageError(f"--undo: the kept copy {folder / OLD} was deleted. Clear its record with --forget.")
    *earlier, change = journal.changes()

    inventory = Inventory(journal.environment)
    concerned = [each for each in inventory.distributions if each.name in {*change.added, *change.removed}]
    ours = [each for each in concerned if _is_what_we_added(each, change)]
    staying = _staying(concerned, ours, change, inventory, journal.environment.python)
    displaced = [each for each in concerned if each not in ours and each.name not in staying]

    old_files = takeover.sort_files(top, folder, change)
    swap = plan_swap(
        top,
        inventory.removal({each.name for each in concerned} - staying.keys()),
        folder / OLD,
        folder / DISCARDED,
        files=old_files.unedited,
        unwanted={*Inventory(journal.environment, folder / OLD).removal(staying).paths(), *old_files.edited},
    )
    outgoing = [path for path in swap.outgoing if path not in old_files.unedited]
    saved = inventory.foreign_files(outgoing, ours, change.installed_at)
    of_displaced = set(saved) - set(inventory.foreign_files(outgoing, [*ours, *displaced], change.installed_at))

    recorded = [edit for edit in change.edits if not edit.is_outside or change.folder_name == top.name]
    reversals, colliding, stale_lock = _reverse(top, [*recorded, *old_files.edits])
    copied = sorted({*colliding, *old_files.doubtful} & {edit.path for edit in reversals})
    steps = UndoSteps(
        **msgspec.structs.asdict(swap),
        edits=takeover.with_pins_found(top, reversals, earlier, swapped=old_files.unedited),
        saved=tuple(saved),
        copied=tuple(copied),
        saved_folder=journal.new_saved_folder().relative_to(top).as_posix(),
    )
    displaced_files = [*copied, *(path for path in saved if path not in of_displaced)]
    return UndoPlan(
        change, steps, staying, {each.name: each.version for each in displaced}, displaced_files, stale_lock
    )


def _is_what_we_added(distribution: Distribution, change: JournalEntry) -> bool:
    is_same_version = distribution.version == change.added.get(distribution.name)
    if distribution.name in change.digests:
        return distribution.digest == change.digests[distribution.name]
    return is_same_version


def _staying(
    concerned: list[Distribution], ours: list[Distribution], change: JournalEntry, inventory: Inventory, python: str
) -> dict[str, str]:
    """Find the dependencies that the user has chosen since, and those we added that a package of theirs needs."""
    is_of_a_set = load_catalog().is_channel_package
    dependencies = [each for each in concerned if not is_of_a_set(each.name) and "triton" not in each.name]
    staying = [each for each in dependencies if each not in ours]
    spare = {each.name: each for each in dependencies if each in ours and each.name not in change.removed}
    needy = [*staying, *(each for each in inventory.distributions if each not in concerned)]
    markers = marker_environment(host_os(), python)
    while needy:
        for requirement in applicable_requirements(needy.pop().requires, markers):
            needed = spare.pop(canonicalize_name(requirement.name), None)
            if needed:
                staying.append(needed)
                needy.append(needed)
    return {each.name: each.version for each in staying}


def _reverse(top: Path, made: Iterable[Edit]) -> tuple[list[Edit], list[str], Path | None]:
    """Return the edits that take these back, the files in which they collide with the user's, and a stale lock."""
    reversals = []
    colliding = []
    stale_lock = None
    for edit in reversed(list(made)):
        now = edits.read(edit.file(top))
        content, collides = edit.reversal(now)
        if collides and edit.file(top).name == UV_LOCK:
            stale_lock = edit.file(top)
        elif content != now:
            reversals.append(edit.reversed_by(top, content))
            colliding += [edit.path] if collides else []
    return reversals, colliding, stale_lock
