"""The changes that this tool made to an environment, each a transaction that can be undone.

ENV/.rocm-matrix/N/new/            what change N puts in, while it is being prepared
ENV/.rocm-matrix/N/old/            what it took out: the kept copy
ENV/.rocm-matrix/N/pending.json    its record, from before the first rename until the change is verified
ENV/.rocm-matrix/N/change.json     the same file, renamed: this commits the change
ENV/.rocm-matrix/N/undo.json       the renames of an undo that is under way; deleting change.json commits that
"""

from __future__ import annotations

import contextlib
import datetime
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from rocm_matrix.environment.inventory import Inventory
from rocm_matrix.environment.swap import Swap, move, plan_swap
from rocm_matrix.results.storage import read_json
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.util.files import disk_usage, remove_tree, rename_patiently
from rocm_matrix.util.interrupt import try_lock, undisturbed
from rocm_matrix.wheels.installed import Environment

STATE_FOLDER = ".rocm-matrix"
PENDING = "pending.json"
COMMITTED = "change.json"
UNDO = "undo.json"
_LOCK = "lock"
_NEW = "new"
_OLD = "old"
_DISCARDED = "discarded"
#: What became of the work of a process that was killed.
Recovery = Literal["change-rolled-back", "change-finished", "undo-rolled-back", "undo-finished"]


def is_half_changed(environment: Environment) -> bool:
    """Say whether a change or an undo has begun to move the environment's files, and has not been committed."""
    state = environment.top / STATE_FOLDER
    if any(state.glob(f"*/{PENDING}")):
        return True
    return any(undo.with_name(COMMITTED).exists() for undo in state.glob(f"*/{UNDO}"))


class JournalEntry(msgspec.Struct, frozen=True, kw_only=True):
    """The record of one `use`, `setup` or `tune --apply`."""

    #: Completes "the change to ...".
    description: str
    day: str
    #: Versions by name.
    removed: dict[str, str]
    added: dict[str, str]
    #: The digest of the lock whose set was installed, if one was.
    lock_digest: str | None
    #: The settings, pins and scripts that it wrote, which belong to no package.
    files: tuple[str, ...]
    swap: Swap


class PackageChange(NamedTuple):
    removed: Mapping[str, str] = {}
    added: Mapping[str, str] = {}
    lock_digest: str | None = None


class Transaction:
    """One change in the making. Fill `staging` as if it were the environment's top folder, then call `apply`."""

    def __init__(self, environment: Environment, folder: Path) -> None:
        self.staging = folder / _NEW
        self._environment = environment
        self._folder = folder
        self.staging.mkdir(parents=True)

    def apply(self, description: str, files: Mapping[Path, bytes], packages: PackageChange) -> None:
        """Exchange the packages, and give the files this content. Nothing is done if nothing would change."""
        inventory = Inventory(self._environment)
        top = inventory.top
        self._follow_folder_links(inventory)
        written = []
        for path, content in files.items():
            if not path.is_file() or path.read_bytes() != content:
                written.append(inventory.relative(path))
                self._stage_file(path, self.staging / written[-1], content)
        if not written and not packages.added:
            return
        swap = plan_swap(top, inventory.removal(packages.removed), written, self.staging, self._folder / _OLD)
        change = JournalEntry(
            description=description,
            day=datetime.date.today().isoformat(),
            removed=dict(packages.removed),
            added=dict(packages.added),
            lock_digest=packages.lock_digest,
            files=tuple(written),
            swap=swap,
        )
        (self._folder / _OLD).mkdir()
        _write_journal(self._folder / PENDING, change)
        swap.carry_out(top)

    def _follow_folder_links(self, inventory: Inventory) -> None:
        """Where the environment's lib64 is a link to lib, move what was staged in lib64 to lib."""
        for staged in list(self.staging.iterdir()):
            place = inventory.top / staged.name
            if place.is_symlink() and place.resolve().parent == inventory.top.resolve() and staged.is_dir():
                move(staged, self.staging / place.resolve().name)

    @staticmethod
    def _stage_file(path: Path, staged: Path, content: bytes) -> None:
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(content)
        if path.is_file():
            shutil.copymode(path, staged)


class Journal:
    """An environment's changes. Get one from `open_journal`."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.top = environment.top
        self.folder = self.top / STATE_FOLDER
        #: Set if an earlier process was killed in the middle of its work.
        self.recovery: Recovery | None = None

    def changes(self) -> list[JournalEntry]:
        """List the changes that can be undone, oldest first."""
        return [read_json(folder / COMMITTED, JournalEntry) for folder in self._committed_folders()]

    def kept_size(self) -> int:
        """Add up the bytes of the kept copies."""
        return disk_usage(folder / _OLD for folder in self._committed_folders())

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Commit the change when the block ends. Roll it back if the block raises, as it does on a signal."""
        numbers = [int(folder.name) for folder in self._numbered_folders()]
        folder = self.folder / str(max(numbers, default=0) + 1)
        try:
            yield Transaction(self.environment, folder)
            if (folder / PENDING).exists():
                rename_patiently(folder / PENDING, folder / COMMITTED)
        finally:
            self._settle(folder, may_finish=False)

    def undo(self) -> JournalEntry:
        """Put back what the last change took out, and remove what it put in."""
        folders = self._committed_folders()
        if not folders:
            raise UsageError(f"--undo: {self.top} has no change of `use`, `setup` or `tune --apply` to undo.")
        folder = folders[-1]
        change = read_json(folder / COMMITTED, JournalEntry)
        if not (folder / _OLD).is_dir():
            raise UsageError(f"--undo: the kept copy {folder / _OLD} was deleted. Clear its record with --forget.")
        # The packages are looked up anew, since the user may have reinstalled some of them since.
        removal = Inventory(self.environment).removal({*change.added, *change.removed})
        swap = plan_swap(self.top, removal, change.files, folder / _OLD, folder / _DISCARDED)
        try:
            _write_journal(folder / UNDO, swap)
            swap.carry_out(self.top)
            self._commit_undo(folder)
        finally:
            self._settle(folder, may_finish=False)
        return change

    def forget(self) -> list[OSError]:
        """Delete every kept copy. Give the error for each file that stays."""
        failures = []
        for folder in self._committed_folders():  # Oldest first, so that what a kill leaves can still be undone.
            (folder / COMMITTED).unlink()
            failures += remove_tree(folder)
        return failures

    def recover(self) -> None:
        """Finish or roll back whatever a killed process left."""
        for folder in self._numbered_folders():
            self.recovery = self._settle(folder, may_finish=True) or self.recovery

    def _settle(self, folder: Path, *, may_finish: bool) -> Recovery | None:
        """Bring a change to be wholly made or wholly unmade, and delete what is then of no use."""
        with undisturbed():
            try:
                recovery = self._settle_journal(folder, may_finish=may_finish)
            except OSError as error:
                raise NoVerdict(
                    f"{self.top} is half-way through a change, and cannot be put back yet: {error}. Nothing is lost. "
                    "Close the programs that use it, and repeat the command."
                ) from None
            if (folder / COMMITTED).exists():
                remove_tree(folder / _NEW)
                remove_tree(folder / _DISCARDED)
            else:
                remove_tree(folder)
        return recovery

    def _settle_journal(self, folder: Path, *, may_finish: bool) -> Recovery | None:
        if (folder / PENDING).exists():
            swap = read_json(folder / PENDING, JournalEntry).swap
            if may_finish and swap.is_complete(self.top):
                rename_patiently(folder / PENDING, folder / COMMITTED)
                return "change-finished"
            swap.roll_back(self.top)
            (folder / PENDING).unlink()
            return "change-rolled-back"
        if not (folder / COMMITTED).exists():
            if (folder / UNDO).exists():
                return "undo-finished"
            return "change-rolled-back" if (folder / _NEW).exists() else None
        if (folder / UNDO).exists():
            read_json(folder / UNDO, Swap).roll_back(self.top)
            (folder / UNDO).unlink()
            return "undo-rolled-back"
        return None

    def _commit_undo(self, folder: Path) -> None:
        change = read_json(folder / COMMITTED, JournalEntry)
        (folder / COMMITTED).unlink()
        for path in set(change.swap.incoming) - set(change.swap.outgoing):
            _remove_empty_folders(self.top / path)

    def _numbered_folders(self) -> list[Path]:
        folders = [folder for folder in self.folder.glob("*") if folder.name.isdecimal()]
        return sorted(folders, key=lambda folder: int(folder.name))

    def _committed_folders(self) -> list[Path]:
        return [folder for folder in self._numbered_folders() if (folder / COMMITTED).exists()]


@contextlib.contextmanager
def open_journal(environment: Environment) -> Iterator[Journal]:
    """Lock an environment against other changes, and first finish or roll back one that was killed."""
    journal = Journal(environment)
    try:
        lock = try_lock(journal.folder / _LOCK)
        if lock is None:
            raise UsageError(f"--env: another rocm-matrix is changing {journal.top}. Wait until it has ended.")
        try:
            journal.recover()
            yield journal
        finally:
            lock.release()
            with contextlib.suppress(OSError):
                (journal.folder / _LOCK).unlink()
    finally:
        with contextlib.suppress(OSError):
            journal.folder.rmdir()  # This succeeds only where there is nothing to undo.


def _write_journal(path: Path, record: msgspec.Struct) -> None:
    """Write a record whole, and onto the disk, before the renames that it describes begin."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as stream:
        stream.write(msgspec.json.encode(record))
        stream.flush()
        os.fsync(stream.fileno())
    rename_patiently(partial, path)


def _remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
