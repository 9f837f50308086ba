"""Carrying out a switch as one transaction: the packages, their pins and the settings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from rocm_matrix.environment.find import embedded_python_files
from rocm_matrix.environment.inventory import Inventory
from rocm_matrix.environment.journal import Journal, PackageChange, Transaction
from rocm_matrix.environment.pins import pin_files
from rocm_matrix.environment.plan import SwitchPlan
from rocm_matrix.environment.settings import settings_files
from rocm_matrix.util import live
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.live import Say
from rocm_matrix.util.text import shorten
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.fetch import fetch
from rocm_matrix.wheels.install import install
from rocm_matrix.wheels.uv import DISK_FULL

AS_IT_WAS = "The environment is as it was."


@contextlib.contextmanager
def switched(
    journal: Journal, plan: SwitchPlan, settings: Mapping[str, str], clients: Clients, say: Say
) -> Iterator[None]:
    """Switch the environment. The caller verifies it within the block, and the switch is rolled back if that raises."""
    environment = journal.environment
    files = {
        **pin_files(environment, plan.lock.pins),
        **settings_files(environment, settings),
        **embedded_python_files(environment),
    }
    with explaining_failures(), journal.transaction() as transaction:
        packages = PackageChange()
        if plan.add:
            packages = _stage_packages(transaction, journal, plan, clients, say)
        transaction.apply(plan.cell.id, files, packages)
        yield


@contextlib.contextmanager
def with_settings(journal: Journal, settings: Mapping[str, str]) -> Iterator[None]:
    """Replace the environment's settings, and nothing else. They are rolled back if the block raises."""
    files = settings_files(journal.environment, settings) | embedded_python_files(journal.environment)
    with explaining_failures(), journal.transaction() as transaction:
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
