"""What the ways of running a cell share: the run's I/O, recording a stage, and ending with a result."""

from __future__ import annotations

import contextlib
import functools
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.audit import audit_environment
from rocm_matrix.cell import cifar
from rocm_matrix.cell.job import Job
from rocm_matrix.cell.recorder import Journal
from rocm_matrix.errors import BadWheels, NoVerdict, RocmMatrixError, Unavailable
from rocm_matrix.host.facts import describe_host
from rocm_matrix.matrix.cell import REFERENCE, is_amd
from rocm_matrix.records.host import Finding, Host
from rocm_matrix.records.results import CellResult, CellStatus, Check, Diagnosis
from rocm_matrix.records.storage import cell_folder
from rocm_matrix.wheels.cache_lock import in_use
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.environment import Environment

_MISSING_KERNELS = ("arch-not-in-build", "device-package-missing", "rocblas-missing-arch", "igpu-selected")


class Context:
    """A job, and the I/O that its cells share within one process."""

    def __init__(self, job: Job, *, labelled: bool = False) -> None:
        """`labelled` starts each line of progress with its cell, for cells that run at once."""
        self.job, self.labelled = job, labelled
        self.clients = Clients(job.matrix.catalog, job.cache, job.scratch)
        self._held = contextlib.ExitStack()
        self._held.enter_context(in_use(job.cache))

    @functools.cached_property
    def host(self) -> Host:
        return describe_host(self.job.cache)

    def close(self) -> None:
        self._held.close()


class Ended(Exception):
    """The cell has its status; what led to it is in the journal."""

    def __init__(self, status: CellStatus, reason: str = "") -> None:
        self.status, self.reason = status, reason


def conduct(planned: CellResult, context: Context, way: Callable[[Journal], CellStatus]) -> CellResult:
    """Always leaves a result on disk. Only Ctrl-C gets through."""
    label = f"{planned.id}:" if context.labelled else ""
    journal = Journal(planned, cell_folder(context.job.out, planned.id), label=label)
    try:
        with stage(journal, "host"):
            host = context.host
            # That a host has no AMD GPU is no finding for a cell that needs none.
            journal.update(host=host if host.gpus or is_amd(planned.gfx) else replace(host, findings=()))
            journal.save()
            status = way(journal)
        return journal.finish(*_honest(journal.result, status))
    except Ended as ended:
        return journal.finish(ended.status, ended.reason)
    except KeyboardInterrupt:
        journal.interrupted()
        raise


def _honest(result: CellResult, status: CellStatus) -> tuple[CellStatus, str]:
    """`passed` needs a device that answered, and some check beyond the stages that lead up to it."""
    if status != "passed":
        return status, "not run on a GPU" if is_amd(result.gfx) else "not run"
    passed = {check.base_name for check in result.checks if check.status == "passed"}
    if "device" not in passed or result.device is None:
        return "error", "the device was never confirmed"
    later = [
        check for check in result.checks if check.base_name not in ("build", "resolve", "install", "tag", "device")
    ]
    if later and all(check.status == "skipped" for check in later):
        return "skipped", f"none of the selected checks could run: {later[0].message}"
    return status, ""


@contextlib.contextmanager
def stage(journal: Journal, name: str) -> Iterator[Callable[[str], None]]:
    """Turn what a stage raises into its check, and end the cell. Call what it yields to record success."""
    began = time.monotonic()

    def record(check: Check) -> None:
        taken = any(made.name == name for made in journal.result.checks)
        with contextlib.suppress(OSError):  # On a full disk the result is still returned, and reported.
            journal.add(replace(check, name=f"{name}[again]" if taken else name, seconds=time.monotonic() - began))

    try:
        with contextlib.nullcontext() if name == "host" else journal.busy(name):
            yield lambda message: record(Check(name=name, status="passed", message=message))
    except Ended:
        raise
    except Unavailable as error:
        record(Check(name=name, status="skipped", message=str(error)))
        raise Ended("unavailable", str(error)) from None
    except (RocmMatrixError, OSError) as error:
        message, _, output = str(error).partition("\n")
        record(
            Check(
                name=name, status="failed" if isinstance(error, BadWheels) else "error", message=message, output=output
            )
        )
        raise Ended("error") from None
    except Exception as error:  # noqa: BLE001  (a bug here must cost one cell, and leave its trace)
        bug = Diagnosis(kind="internal-error", cause="A fault in rocm-matrix.", fix="Report it, with this cell's log.")
        record(Check(name=name, status="error", message=repr(error), output=traceback.format_exc(), diagnosis=bug))
        raise Ended("error") from None


def require(journal: Journal, check: Check) -> None:
    if journal.add(check).status != "passed":
        raise Ended("error")


def heed(journal: Journal, *findings: Finding) -> None:
    """Warnings are kept to explain a later failure. An error ends the cell."""
    host = journal.result.host
    assert host
    new = [finding for finding in findings if finding not in host.findings]
    journal.update(host=replace(host, findings=(*host.findings, *new)))
    for finding in findings:
        if finding.severity == "error":
            diagnosis = Diagnosis(kind=finding.kind, cause=finding.message, fix=finding.fix)
            require(journal, Check(name="host", status="error", message=finding.message, diagnosis=diagnosis))
        elif finding in new:
            journal.say(f"warning: {finding.message}")


def training_data(context: Context, journal: Journal) -> Path | None:
    """The folder of CIFAR-10, or None for generated images."""
    job, data = context.job, context.job.settings.data
    if data == cifar.GENERATED or "train" not in journal.planned:
        return None
    if data != cifar.DOWNLOAD:
        return Path(data)
    if journal.result.channel == REFERENCE and not job.data_named:  # The control must run anywhere, and at once.
        return None
    try:
        with journal.busy("CIFAR-10"):
            return cifar.downloaded(context.clients, job.cache, journal.say)
    except (NoVerdict, ValueError) as error:
        journal.note(f"`train` uses generated images, as CIFAR-10 cannot be had: {error}")
        return None


def audit_installed(job: Job, result: CellResult, environment: Environment) -> list[Check]:
    gfx = result.runs_as or result.gfx
    return audit_environment(
        environment, gfx=gfx, os=result.os, catalog=job.matrix.catalog, scan_cache=job.cache / "audit"
    )


def explain_missing_kernels(context: Context, journal: Journal, environment: Environment) -> None:
    """Several causes print the same error. The installed files tell whether the code is there."""
    result = journal.result

    def is_suspect(check: Check) -> bool:
        causes = filter(None, (check.diagnosis, *check.alternatives))
        return check.status == "failed" and any(cause.kind in _MISSING_KERNELS for cause in causes)

    if not is_amd(result.gfx) or not any(map(is_suspect, result.checks)):
        return
    with journal.busy("device-code"):
        findings = audit_installed(context.job, result, environment)
    if proven := next((found.diagnosis for found in findings if found.status == "failed"), None):
        settled = (replace(c, diagnosis=proven, alternatives=()) if is_suspect(c) else c for c in result.checks)
        journal.update(checks=tuple(settled))
    for found in findings:
        if found.status == "failed" or found.name == "device-code":
            journal.add(found)
