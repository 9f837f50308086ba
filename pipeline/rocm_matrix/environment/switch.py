"""Carrying out a switch as one transaction: the packages, their pins and the settings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.environment import edits, uv_project
from rocm_matrix.environment.find import embedded_python_files
from rocm_matrix.environment.gpu_choice import identify
from rocm_matrix.environment.hook_files import Record, hook_files, read_record
from rocm_matrix.environment.inventory import Inventory
from rocm_matrix.environment.journal import Files, Journal, PackageChange, Transaction
from rocm_matrix.environment.pins import pin_files, pin_lines
from rocm_matrix.environment.plan import SwitchPlan
from rocm_matrix.environment.settings import settings_beside_users, settings_file
from rocm_matrix.environment.startup_hook import CONSTRAINTS_FILE, gpu_choice_in
from rocm_matrix.environment.undo import UV_LOCK
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.util import live
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.live import Say
from rocm_matrix.util.text import shorten
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.fetch import fetch
from rocm_matrix.wheels.install import install
from rocm_matrix.wheels.installed import Environment
from rocm_matrix.wheels.uv import DISK_FULL

AS_IT_WAS = "The environment is as it was."


@contextlib.contextmanager
def switched(
    journal: Journal,
    plan: SwitchPlan,
    settings: Mapping[str, str],
    clients: Clients,
    say: Say,
    files: Files | None = None,
) -> Iterator[Transaction]:
    """Switch the environment. The caller verifies it within the block, and the switch is rolled back if that raises.

    `settings` are those that the set needs. `files` are further files of ours, which become part of the change.
    """
    environment = journal.environment
    record = Record(
        settings=dict(settings),
        pins={file.name: file.version for file in plan.lock.wheel_set},
        restore=_restoring_command(plan),
        lock_digest=plan.lock.digest,
        gpus=identify(plan.targets, gpu_choice_in(settings)),
    )
    pyproject = uv_project.find_project(journal.top)
    with explaining_failures(), journal.transaction() as transaction:
        packages = PackageChange()
        if plan.add:
            packages = _stage_packages(transaction, journal, plan, clients, say)
        # The files are read only now, since the user may have edited them during the download.
        contents = {**_files_for(environment, record, plan.remove), **(files or {})}
        if pyproject:
            contents[pyproject] = uv_project.with_wheel_set(pyproject, plan.lock, environment.python)
        transaction.apply(plan.cell.id, contents, packages)
        if pyproject:
            _lock_project(transaction, pyproject, environment)
        yield transaction


def _restoring_command(plan: SwitchPlan) -> list[str]:
    if plan.other_targets:  # No one result has all of their kernels.
        return ["setup"]
    return ["use", plan.cell.id, *(["--from", str(plan.results.absolute())] if plan.results else [])]


def files_to_keep(environment: Environment, targets: Sequence[str], settings: Mapping[str, str]) -> Files:
    """Return the files that must change to pin the set which an environment has, and give it the settings it needs."""
    is_of_the_set = load_catalog().is_channel_package
    pins = {name: version for name, version in Inventory(environment).versions().items() if is_of_the_set(name)}
    record = read_record(environment)
    is_pinned = bool(record.restore) and pins.get("torch") == record.pins.get("torch")
    if not is_pinned:
        record = Record(pins=pins, restore=["setup"])
    record = replace(record, settings=dict(settings), gpus=identify(targets, gpu_choice_in(settings)))
    files = _files_for(environment, record, {})
    constraints = environment.top / CONSTRAINTS_FILE
    if is_pinned and constraints.exists():  # The user may have deleted a line, to let that package change.
        del files[constraints]
    return {path: content for path, content in files.items() if content != edits.read(path)}


@contextlib.contextmanager
def with_settings(journal: Journal, settings: Mapping[str, str], files: Files | None = None) -> Iterator[None]:
    """Put just these settings in force, and write further `files` of ours. All is rolled back if the block raises."""
    environment = journal.environment
    contents = {
        **settings_file(environment, settings),
        **hook_files(environment, read_record(environment)),
        **embedded_python_files(environment),
        **(files or {}),
    }
    with with_files(journal, "other workarounds and settings" if files else "other settings", contents):
        yield


@contextlib.contextmanager
def with_files(journal: Journal, description: str, files: Files) -> Iterator[Transaction]:
    """Write files as one change, which is rolled back if the block raises."""
    with explaining_failures(), journal.transaction() as transaction:
        transaction.apply(description, files, PackageChange())
        yield transaction


def _files_for(environment: Environment, record: Record, removed: Mapping[str, str]) -> dict[Path, bytes]:
    """Return the files that give an environment a record's pins and settings, beside the user's own."""
    is_of_a_set = load_catalog().is_channel_package
    # The first releases kept no record of their pins, but those are the versions that they installed.
    old_set = {name: version for name, version in removed.items() if is_of_a_set(name)}
    old_pins = {*pin_lines(read_record(environment).pins or old_set)}
    return {
        **pin_files(environment, record.pins, old_pins),
        **settings_file(environment, settings_beside_users(environment, record.settings)),
        **hook_files(environment, record),
        **embedded_python_files(environment),
    }


def _lock_project(transaction: Transaction, pyproject: Path, environment: Environment) -> None:
    with transaction.including(pyproject.with_name(UV_LOCK)), live.spinner_if_live("locking the project"):
        problem = uv_project.lock_again(pyproject, environment.interpreter)
    if problem is not None:
        raise NoVerdict(f"uv cannot lock {pyproject} with this set. {AS_IT_WAS} So is the project.\n{problem}")


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    """Turn a signal or a failure of the disk into a message that says what became of the environment."""
    try:
        yield
    except KeyboardInterrupt:
        raise NoVerdict(f"interrupted. {AS_IT_WAS}") from None
    except OSError as error:
        advice = "Check the free disk space, and close the programs that use the environment."
        raise NoVerdict(f"{error}. {advice} {AS_IT_WAS}") from None


def _stage_packages(
    transaction: Transaction, journal: Journal, plan: SwitchPlan, clients: Clients, say: Say
) -> PackageChange:
    """Install the new packages beside the environment's own, on the same disk."""
    build_tools = [file for file in plan.lock.files if file.role == "build"]
    # Copies, not links into the cache: an edit on either side must not reach the other.
    options = (f"--prefix={transaction.staging}", "--link-mode=copy")
    try:
        fetched = fetch(
            replace(plan.lock, files=(*plan.add, *build_tools)), clients, say, progress=live.download_progress(say)
        )
        with live.spinner_if_live("unpacking"):
            installed = install(fetched, clients.uv, journal.environment.interpreter, *options, say=say)
    except NoVerdict as error:
        raise NoVerdict(f"{error} {AS_IT_WAS}") from None
    if installed.exit_code != 0 and DISK_FULL.search(installed.output):
        raise NoVerdict(
            f"No space left on device. The disk of {journal.top} must hold the new packages beside the old ones, "
            f"and the cache needs room too. Free some space, and repeat the command. {AS_IT_WAS}"
        )
    if installed.exit_code != 0:
        raise NoVerdict(f"the set cannot be installed. {AS_IT_WAS}\n{shorten(installed.output, 3000)}")
    (transaction.staging / ".lock").unlink(missing_ok=True)  # uv's own.
    for name in plan.cell.removed_files:
        for site in Inventory(journal.environment).sites:
            staged = (transaction.staging / site / name).resolve()
            if staged.is_relative_to(transaction.staging.resolve()):
                staged.unlink(missing_ok=True)
    added = {file.name: file.version for file in plan.add}
    return PackageChange(plan.remove, added, plan.lock.digest)
