"""Which build a result tested."""

from __future__ import annotations

import datetime

from rocm_matrix.records.results import CellResult


def torch_version(result: CellResult) -> str | None:
    """Give the version of the torch that was tested. Its tag names the ROCm build."""
    packages = result.lock.packages if result.lock else {}
    return packages.get("torch") or result.packages.get("torch")


def build_date(result: CellResult) -> datetime.date | None:
    """Give the day of a nightly build. Other builds carry no date."""
    if result.lock is None or result.lock.date is None:
        return None
    try:
        return datetime.date.fromisoformat(result.lock.date)
    except ValueError:
        return None
