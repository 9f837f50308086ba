"""How far a cell has got with its checks, and how long the others will probably take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rocm_matrix.util.text import count

#: The first checks are the quickest, so they alone would promise too much.
_LEAST_SHARE_DONE = 0.1


class TimeLeft:
    """Scales the time so far by the share of the work that is done."""

    def __init__(self, names: Iterable[str], earlier_seconds: Mapping[str, float]) -> None:
        """`earlier_seconds` are the checks' times in an earlier run. A check that has none counts as an average one."""
        average = sum(earlier_seconds.values()) / len(earlier_seconds) if earlier_seconds else 0.0
        self._has_earlier_times = average > 0
        self._waiting = {name: earlier_seconds.get(name, average) if average else 1.0 for name in names}
        self._checks = len(self._waiting)
        self._work = sum(self._waiting.values())

    def note_done(self, name: str) -> None:
        self._waiting.pop(name, None)

    def seconds(self, elapsed: float) -> float | None:
        """Return the estimate after the checks have run for so long, or None if it is too early for one."""
        left = sum(self._waiting.values())
        done = self._work - left
        if done > _LEAST_SHARE_DONE * self._work:
            return left * elapsed / done
        return left if self._has_earlier_times else None

    def describe(self, elapsed: float) -> str:
        """Say how many checks are done, and what time is left. It is empty once all are."""
        if not self._waiting:
            return ""
        position = f"{self._checks - len(self._waiting)} of {count(self._checks, 'check')} done"
        seconds = self.seconds(elapsed)
        if seconds is None:
            return position
        if seconds < 60:
            return f"{position}, probably under a minute left"
        return f"{position}, about {round(seconds / 60)} min left"
