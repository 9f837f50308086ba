"""Choosing the images that the `train` check learns from."""

from __future__ import annotations

from pathlib import Path

from rocm_matrix.cell import cifar
from rocm_matrix.cell.stages.checks import selected
from rocm_matrix.cell.state import CellRun
from rocm_matrix.errors import NoVerdict
from rocm_matrix.matrix.cell import REFERENCE


def prepare(run: CellRun) -> Path | None:
    """Give the folder of CIFAR-10, or None for generated images."""
    job = run.job
    data = job.settings.data
    trains = any(spec.name == "train" for spec in selected(run))
    if data == cifar.GENERATED or not trains:
        return None
    if data != cifar.DOWNLOAD:
        return Path(data)
    if run.cell.channel == REFERENCE and not job.data_named:  # The control must run anywhere, and at once.
        return None
    try:
        with run.step("CIFAR-10"):
            return cifar.downloaded(run.clients, job.cache, run.progress.say)
    except (NoVerdict, ValueError) as error:
        run.note(f"`train` uses generated images, as CIFAR-10 cannot be had: {error}")
        return None
