"""What became of each distinct operator call, and the totals."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from ..outcomes import Caveat, Metrics, Wrong

#: `refused` is an error of the GPU's runtime or libraries on valid arguments. `nan` and `overflow` mark the first call
#: that made a NaN or an infinity.
Kind = Literal["compared", "not-compared", "wrong", "refused", "nan", "overflow"]


@dataclass(frozen=True)
class Entry:
    """One fact about one call."""

    kind: Kind
    operator: str
    #: The call with its dtypes, shapes and strides.
    call: str = ""
    #: What is wrong, or why the call was not compared.
    detail: str = ""
    error: float = 0.0
    limit: float = 0.0
    in_part: bool = False
    #: The name of the file that reproduces a fault.
    repro: str | None = None
    #: Where the user's program made the call: `main.py:12 in vae.decoder.conv_in`.
    site: str = ""
    #: For a NaN or an infinity: whether nothing has shown that a sound kernel makes it too.
    is_doubtful: bool = False

    def describe(self) -> str:
        """Say in one line what the call did."""
        text = f"{self.call}: {self.detail}"
        if self.site:
            text += f"; at {self.site}"
        if self.repro:
            return f"{text}; reproduce it with {self.repro}"
        return text


class Ledger:
    """The totals of some entries."""

    def __init__(self) -> None:
        self.compared: Counter[str] = Counter()
        self.compared_in_part = 0
        #: Counts by operator and reason.
        self.not_compared: Counter[tuple[str, str]] = Counter()
        #: Wrong calls, in the order in which they ran.
        self.faults: list[Entry] = []
        self.refusals: list[Entry] = []
        self._closest_to_limit: Entry | None = None

    def add(self, entry: Entry) -> None:
        """Count an entry."""
        if entry.kind == "not-compared":
            self.not_compared[entry.operator, entry.detail] += 1
        elif entry.kind == "refused":
            self.refusals.append(entry)
        elif entry.kind == "wrong":
            self.compared[entry.operator] += 1
            self.faults.append(entry)
        elif entry.kind == "compared":
            self.compared[entry.operator] += 1
            self.compared_in_part += entry.in_part
            if self._closest_to_limit is None or _share_of_limit(entry) > _share_of_limit(self._closest_to_limit):
                self._closest_to_limit = entry

    def metrics(self) -> Metrics:
        """Return the totals as a check's metrics."""
        metrics: Metrics = {
            "calls_compared": self.compared.total(),
            "calls_compared_in_part": self.compared_in_part,
            "calls_not_compared": self.not_compared.total(),
            "operators": " ".join(sorted(self.compared)),
        }
        repros = [entry.repro for entry in (*self.faults, *self.refusals) if entry.repro]
        if repros:
            metrics["repros"] = repros
        if self.not_compared:
            metrics["not_compared"] = self.describe_gaps()
        if self.faults:
            metrics["wrong_operators"] = " ".join(dict.fromkeys(fault.operator for fault in self.faults))
        elif self._closest_to_limit:
            metrics["error"] = self._closest_to_limit.error
            metrics["limit"] = self._closest_to_limit.limit
        return metrics

    def conclude(self) -> Metrics:
        """Return the metrics of a check that passed. Raises Wrong for faults, and Caveat if nothing was compared."""
        if self.faults:
            raise Wrong(self.describe_faults(), self.metrics())
        if not self.compared:
            raise Caveat(f"no operator call on the device was compared ({self.describe_gaps()})", self.metrics())
        return self.metrics()

    def describe_faults(self) -> str:
        """Name each faulty operator with its first wrong call, one to a line."""
        counts = Counter(fault.operator for fault in self.faults)
        lines = {}
        for fault in self.faults:
            if fault.operator in lines:
                continue
            lines[fault.operator] = f"wrong values: {fault.describe()}"
            if counts[fault.operator] > 1:
                lines[fault.operator] += f" ({counts[fault.operator]} distinct calls of it are wrong)"
        if len(lines) > 1:
            heading = f"wrong values in {len(lines)} operators: {', '.join(lines)}"
            return "\n".join([heading, *lines.values()])
        return "\n".join(lines.values())

    def describe_gaps(self) -> str:
        """Say which calls were not compared, and why."""
        by_reason: dict[str, list[str]] = {}
        for (operator, reason), count in sorted(self.not_compared.items()):
            by_reason.setdefault(reason, []).append(f"{operator} ×{count}")
        gaps = [f"{reason}: {', '.join(operators)}" for reason, operators in by_reason.items()]
        return "; ".join(gaps) or "there was none"


def _share_of_limit(entry: Entry) -> float:
    return entry.error / entry.limit if entry.limit else 0.0
