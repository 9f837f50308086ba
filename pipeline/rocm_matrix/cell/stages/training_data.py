"""Choosing the images that the `train` check learns from.

CIFAR-10's server can need an hour for it. So it is fetched in the background, and generated images are used until
it is there.
"""

from __future__ import annotations

import functools
from concurrent.futures import Future
from pathlib import Path

from rocm_matrix.cell import cifar
from rocm_matrix.cell.stages.checks import selected
from rocm_matrix.cell.state import CellRun
from rocm_matrix.matrix.cell import REFERENCE
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import write_atomically
from rocm_matrix.util.threads import finishes_within

#: One cell of a run waits this long. The others only give a copy on disk the time to be checked.
WAIT_SECONDS = 20
_SECONDS_FOR_A_COPY_ON_DISK = 5


def start_download(run: CellRun) -> Future[Path] | None:
    """Start fetching CIFAR-10, if this cell is to train on it and no other cell has started it."""
    job = run.job
    if job.checking.data != cifar.DOWNLOAD or not _trains(run):
        return None
    if run.cell.channel == REFERENCE and not job.data_named:  # The control must run anywhere, and at once.
        return None
    return run.context.background.start(cifar.DOWNLOAD, functools.partial(cifar.download, run.clients, job.cache))


def prepare(run: CellRun) -> Path | None:
    """Give the folder of CIFAR-10, or None for generated images."""
    data = run.job.checking.data
    if data not in (cifar.GENERATED, cifar.DOWNLOAD) and _trains(run):
        return Path(data)
    download = start_download(run)
    if download is None:
        return None

    with run.step("CIFAR-10"):
        has_finished = finishes_within(download, _seconds_to_wait(run))
    if not has_finished:
        run.note("`train` uses generated images, as CIFAR-10 is still downloading. A later run goes on with that.")
        return None
    try:
        return download.result()
    except (NoVerdict, ValueError, OSError) as error:
        run.note(f"`train` uses generated images, as CIFAR-10 cannot be had: {error}")
        return None


def _trains(run: CellRun) -> bool:
    return any(spec.name == "train" for spec in selected(run))


def _seconds_to_wait(run: CellRun) -> float:
    has_waited = run.job.scratch / "waited-for-cifar10"
    if not has_waited.exists():
        write_atomically(has_waited, "")
        return WAIT_SECONDS
    if cifar.is_on_disk(run.clients.catalog.cifar10, run.job.cache):
        return _SECONDS_FOR_A_COPY_ON_DISK
    return 0
