"""Carrying out a switch as one transaction: the packages, their pins and the settings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from rocm_matrix.cell.stages.tag import metadata_problems
from rocm_matrix.errors import BadWheels, NoVerdict
from rocm_matrix.report import live, wording
from rocm_matrix.tasks.handover.history import History, PackageChange, Transaction
from rocm_matrix.tasks.handover.inventory import Inventory
from rocm_matrix.tasks.handover.pins import pin_files
from rocm_matrix.tasks.handover.plain_start import PlainStart, start_plainly
from rocm_matrix.tasks.handover.plan import SwitchPlan, embedded_python_files
from rocm_matrix.text import shorten
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.fetch import fetch
from rocm_matrix.wheels.install import install
from rocm_matrix.wheels.net.progress import Say
from rocm_matrix.wheels.settings_file import settings_files
from rocm_matrix.wheels.uv import DISK_FULL

AS_IT_WAS = "The environment is as it was."


@contextlib.contextmanager
def switched(
    history: History, plan: SwitchPlan, settings: Mapping[str, str], clients: Clients, say: Say
) -> Iterator[PlainStart]:
    """Switch the environment, and yield what a plain start of it gets.

    The switch is committed when the block ends. It is rolled back if torch does not import, or if the block raises.
    """
    environment = history.environment
    files = {
        **pin_files(environment, plan.lock.pins),
        **settings_files(environment, settings),
        **embedded_python_files(environment),
    }
    with explaining_failures(), history.transaction() as transaction:
        packages = PackageChange()
        if plan.add:
            packages = _stage_packages(transaction, history, plan, clients, say)
        transaction.apply(plan.cell.id, files, packages)
        problems = metadata_problems(plan.cell, plan.lock, Inventory(environment).versions(), clients.catalog)
        with live.spinner_if_live("importing torch"):
            start = start_plainly(environment, plan.cell, tuple(problems))
        require_import(start)
        yield start


@contextlib.contextmanager
def with_settings(history: History, settings: Mapping[str, str]) -> Iterator[None]:
    """Replace the environment's settings, and nothing else. They are rolled back if the block raises."""
    files = settings_files(history.environment, settings) | embedded_python_files(history.environment)
    with explaining_failures(), history.transaction() as transaction:
        transaction.apply("other settings", files, PackageChange())
        yield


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


def require_import(start: PlainStart) -> None:
    """Raise unless the expected torch was imported."""
    if start.tag.status == "passed":
        return
    lines = [f"tag {start.tag.status}: {wording.one_line(start.tag.message)}"]
    lines += [f"  {label}: {text}" for label, text in wording.advice(start.tag)]
    message = "\n".join([*lines, f"The change was rolled back. {AS_IT_WAS}"])
    if start.tag.status == "failed":
        raise BadWheels(message)
    raise NoVerdict(message)


def _stage_packages(
    transaction: Transaction, history: History, plan: SwitchPlan, clients: Clients, say: Say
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
            installed = install(fetched, clients.uv, history.environment.interpreter, *options, say=say)
    except NoVerdict as error:
        raise NoVerdict(f"{error} {AS_IT_WAS}") from None
    if installed.status != 0 and DISK_FULL.search(installed.output):
        raise NoVerdict(
            f"No space left on device. The disk of {history.top} must hold the new packages beside the old ones, "
            f"and the cache needs room too. Free some space, and repeat the command. {AS_IT_WAS}"
        )
    if installed.status != 0:
        raise NoVerdict(f"the set cannot be installed. {AS_IT_WAS}\n{shorten(installed.output, 3000)}")
    (transaction.staging / ".lock").unlink(missing_ok=True)  # uv's own.
    for name in plan.cell.removed_files:
        for site in Inventory(history.environment).sites:
            staged = (transaction.staging / site / name).resolve()
            if staged.is_relative_to(transaction.staging.resolve()):
                staged.unlink(missing_ok=True)
    added = {file.name: file.version for file in plan.add}
    return PackageChange(plan.remove, added, plan.lock.digest)
