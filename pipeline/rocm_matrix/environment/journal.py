"""The changes that this tool made to an environment, each a transaction that can be undone.

ENV/.rocm-matrix/N/new/            what change N puts in, while it is being prepared
ENV/.rocm-matrix/N/old/            what it took out: the kept copy
ENV/.rocm-matrix/N/pending.json    its record, from before the first rename until the change is verified
ENV/.rocm-matrix/N/change.json     the same file, renamed: this commits the change
ENV/.rocm-matrix/N/undo.json       the steps of an undo that is under way; deleting change.json commits that
ENV/rocm-matrix-saved/DAY-N/       files of the user's that were in the way, which this tool never deletes

Packages are exchanged by renames. Every other file is edited where it is, and the record has both of its contents.
"""

from __future__ import annotations

import contextlib
import datetime
import itertools
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_matrix.environment import edits, users
from rocm_matrix.environment.edits import Edit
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
OLD = "old"
DISCARDED = "discarded"
_SAVED_FOLDER = "rocm-matrix-saved"
#: The content to give each file. None deletes it.
Files = Mapping[Path, bytes | None]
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
    swap: Swap
    #: Of the settings, pins and other files that belong to no package.
    edits: tuple[Edit, ...] = ()
    #: `Distribution.digest` of each added package.
    digests: dict[str, str] = {}
    #: When the added packages were complete, by the disk's clock, in nanoseconds.
    installed_at: int | None = None
    #: The name that the environment's folder had. Under another, it is no longer its project's environment.
    folder_name: str = ""
    #: Only in records of the first releases, which had no `edits`: the files that `swap` exchanged whole.
    files: tuple[str, ...] = ()

    def is_complete(self, top: Path) -> bool:
        return self.swap.is_complete(top) and all(edits.read(edit.file(top)) == edit.after for edit in self.edits)


class UndoSteps(Swap, frozen=True, kw_only=True):
    """All that an undo does."""

    edits: tuple[Edit, ...] = ()
    #: The user's files among what goes out, which are moved to `saved_folder`.
    saved: tuple[str, ...] = ()
    #: The edited files, of which that folder gets a copy first.
    copied: tuple[str, ...] = ()
    saved_folder: str = ""


class PackageChange(NamedTuple):
    removed: Mapping[str, str] = {}
    added: Mapping[str, str] = {}
    lock_digest: str | None = None


class Forgotten(NamedTuple):
    #: The error for each file that stays.
    failures: list[OSError]
    saved_folders: list[Path]


class Transaction:
    """One change in the making. Fill `staging` as if it were the environment's top folder, then call `apply`."""

    def __init__(self, environment: Environment, folder: Path) -> None:
        self.staging = folder / _NEW
        self._environment = environment
        self._folder = folder
        self.staging.mkdir(parents=True)

    def apply(self, description: str, files: Files, packages: PackageChange) -> None:
        """Exchange the packages, and give the files this content. Nothing is done if nothing would change."""
        inventory = Inventory(self._environment)
        top = inventory.top
        self._follow_folder_links(inventory)
        planned = [edits.plan_edit(top, inventory.relative(path), content) for path, content in files.items()]
        changed = tuple(edit for edit in planned if edit.before != edit.after)
        if not changed and not packages.added:
            return
        kept = self._folder / OLD
        kept.mkdir()
        change = JournalEntry(
            description=description,
            day=datetime.date.today().isoformat(),
            removed=dict(packages.removed),
            added=dict(packages.added),
            lock_digest=packages.lock_digest,
            swap=plan_swap(top, inventory.removal(packages.removed), self.staging, kept),
            edits=changed,
            digests={each.name: each.digest for each in Inventory(self._environment, self.staging).distributions},
            installed_at=kept.stat().st_mtime_ns,
            folder_name=top.name,
        )
        _write_journal(self._folder / PENDING, change, top)
        change.swap.carry_out(top)
        for edit in changed:
            edit.carry_out(top)

    def add(self, description: str, files: Files) -> None:
        """Make further files a part of the change, or make the change of them if there has been none."""
        pending = self._folder / PENDING
        if not pending.exists():
            self.apply(description, files, PackageChange())
            return
        inventory = Inventory(self._environment)
        added = [edits.plan_edit(inventory.top, inventory.relative(path), content) for path, content in files.items()]
        change = read_json(pending, JournalEntry)
        _write_journal(pending, replace(change, edits=(*change.edits, *added)), inventory.top)
        for edit in added:
            edit.carry_out(inventory.top)

    @contextlib.contextmanager
    def including(self, path: Path) -> Iterator[None]:
        """Make what another program does to a file within the block a part of the change that was applied."""
        top = self._environment.top
        untouched = edits.plan_edit(top, Inventory(self._environment).relative(path), None)
        try:
            yield
        finally:
            edit = replace(untouched, after=edits.read(path))
            pending = self._folder / PENDING
            if edit.after != edit.before and pending.exists():
                change = read_json(pending, JournalEntry)
                _write_journal(pending, replace(change, edits=(*change.edits, edit)), top)

    def _follow_folder_links(self, inventory: Inventory) -> None:
        """Where the environment's lib64 is a link to lib, move what was staged in lib64 to lib."""
        for staged in list(self.staging.iterdir()):
            place = inventory.top / staged.name
            if place.is_symlink() and place.resolve().parent == inventory.top.resolve() and staged.is_dir():
                move(staged, self.staging / place.resolve().name)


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
        return [read_json(folder / COMMITTED, JournalEntry) for folder in self.committed_folders()]

    def kept_size(self) -> int:
        """Add up the bytes of the kept copies."""
        return disk_usage(folder / OLD for folder in self.committed_folders())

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

    def undo(self, steps: UndoSteps) -> None:
        """Take back the last change, by the steps that `plan_undo` has worked out."""
        folder = self.committed_folders()[-1]
        change = read_json(folder / COMMITTED, JournalEntry)
        try:
            _write_journal(folder / UNDO, steps, self.top)
            for edit in steps.edits:
                if edit.path in steps.copied:
                    edits.save_copy(edit.file(self.top), self.top / steps.saved_folder / edit.saved_name)
                edit.carry_out(self.top)
            steps.carry_out(self.top)
            (folder / COMMITTED).unlink()
            for path in set(change.swap.incoming) - set(change.swap.outgoing):
                _remove_empty_folders(self.top / path)
        finally:
            self._settle(folder, may_finish=False)

    def new_saved_folder(self) -> Path:
        """Name a folder for files of the user's that are in the way."""
        today = datetime.date.today().isoformat()
        folders = (self.top / _SAVED_FOLDER / f"{today}-{number}" for number in itertools.count(1))
        return next(folder for folder in folders if not folder.exists())

    def forget(self) -> Forgotten:
        """Delete every kept copy, apart from the files in it that the user added or edited."""
        forgotten = Forgotten([], [])
        for folder in self.committed_folders():  # Oldest first, so that what a kill leaves can still be undone.
            kept = Inventory(self.environment, folder / OLD)
            sites = [site for site in kept.sites if (kept.top / site).is_dir()]
            ours = read_json(folder / COMMITTED, JournalEntry).files
            theirs = [path for path in kept.foreign_files(sites, kept.distributions, None) if path not in ours]
            if theirs:
                forgotten.saved_folders.append(self.new_saved_folder())
                _save(theirs, kept.top, forgotten.saved_folders[-1])
            (folder / COMMITTED).unlink()
            forgotten.failures.extend(remove_tree(folder))
        return forgotten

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
                remove_tree(folder / DISCARDED)
            else:
                remove_tree(folder)
        return recovery

    def _settle_journal(self, folder: Path, *, may_finish: bool) -> Recovery | None:
        if (folder / PENDING).exists():
            change = read_json(folder / PENDING, JournalEntry)
            if may_finish and change.is_complete(self.top):
                rename_patiently(folder / PENDING, folder / COMMITTED)
                return "change-finished"
            self._roll_back(change.swap, change.edits)
            (folder / PENDING).unlink()
            return "change-rolled-back"
        if not (folder / UNDO).exists():
            return "change-rolled-back" if (folder / _NEW).exists() and not (folder / COMMITTED).exists() else None
        steps = read_json(folder / UNDO, UndoSteps)
        if not (folder / COMMITTED).exists():
            _save(steps.saved, folder / DISCARDED, self.top / steps.saved_folder)
            return "undo-finished"
        self._roll_back(steps, steps.edits)
        (folder / UNDO).unlink()
        return "undo-rolled-back"

    def _roll_back(self, swap: Swap, edited: Sequence[Edit]) -> None:
        saved = self.new_saved_folder()
        for edit in reversed(edited):
            edit.roll_back(self.top, saved)
        swap.roll_back(self.top)

    def _numbered_folders(self) -> list[Path]:
        folders = [folder for folder in self.folder.glob("*") if folder.name.isdecimal()]
        return sorted(folders, key=lambda folder: int(folder.name))

    def committed_folders(self) -> list[Path]:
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
            with users.changing(environment):
                journal.recover()
                yield journal
        finally:
            lock.release()
            with contextlib.suppress(OSError):
                (journal.folder / _LOCK).unlink()
    finally:
        with contextlib.suppress(OSError):
            journal.folder.rmdir()  # This succeeds only where there is nothing to undo.


def _write_journal(path: Path, record: JournalEntry | UndoSteps, top: Path) -> None:
    """Write a record whole, and onto the disk, before the renames that it describes begin."""
    partial = path.with_suffix(".partial")
    files = [edit.file(top) for edit in record.edits]
    is_private = any(file.exists() and not file.stat().st_mode & stat.S_IROTH for file in files)
    partial.touch(0o600 if is_private else 0o666)  # It holds the content of those files.
    with partial.open("wb") as stream:
        stream.write(msgspec.json.encode(record))
        stream.flush()
        os.fsync(stream.fileno())
    rename_patiently(partial, path)


def _save(paths: Iterable[str], origin: Path, saved: Path) -> None:
    """Move files out of a folder that is about to be deleted. This can be cut off and repeated."""
    for path in paths:
        if os.path.lexists(origin / path):
            (saved / path).parent.mkdir(parents=True, exist_ok=True)
            move(origin / path, saved / path)


def _remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
