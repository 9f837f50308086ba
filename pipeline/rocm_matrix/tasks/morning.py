"""Holding a night's results against the history, and adding them to it."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.analysis.history import NightHistory
from rocm_matrix.analysis.morning import Morning
from rocm_matrix.analysis.news import news_of
from rocm_matrix.cell.recorder import now
from rocm_matrix.errors import UsageError
from rocm_matrix.records.history import add_night, read_nights
from rocm_matrix.records.results import Results
from rocm_matrix.run.output import new_run_id

_MOST_NOTICES = 5


def tell_and_remember(results: Results, folder: Path, threshold: float) -> Morning:
    """Find what changed since the earlier nights in `folder`, and store this one. No fault of the folder is raised."""
    # A night on which no host reported has no id or time of its own.
    night = replace(results, run=results.run or new_run_id(), started=results.started or now())
    notices: list[str] = []
    history = NightHistory(read_nights(folder, night.run, notices))
    news = news_of(night, history, threshold)
    history.add(night)

    if len(notices) > _MOST_NOTICES:
        notices[_MOST_NOTICES:] = [f"{len(notices) - _MOST_NOTICES} more files of the history are damaged."]
    try:
        add_night(folder, night)
    except (OSError, UsageError) as error:
        notices.append(f"This night could not be added to the history in {folder}: {error}")
    return Morning(history=history, news=tuple(news), notices=tuple(notices))
