"""Trying one call on the device, in a worker that may die of it."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.supervise.worker import Reply
from rocm_matrix.probe.workarounds.variation import Attempt, Demands, Outline, Variation, Verdict
from rocm_matrix.report.workarounds import duration
from rocm_matrix.results.workarounds import Workaround
from rocm_matrix.util.live import Say

# An error that the worker lets through is the probe's own, or a lack of memory. Neither says anything of the call.
_VERDICTS: dict[str, Verdict] = {"crashed": "crashed", "hung": "hung"}


class OutOfTime(Exception):
    """The budget allows no further trial."""


class Subject(NamedTuple):
    """The call of a repro script, or one that was made from it."""

    repro: Path
    #: Where the user's program made it.
    place: str = ""
    changes: tuple[Variation, ...] = ()

    def varied(self, **change: Any) -> Subject:
        """Return the call with one more variation."""
        return self._replace(changes=(*self.changes, Variation(**change)))


class Trials:
    """Runs calls on the held device. `deadline` is on the clock of `time.monotonic`."""

    def __init__(self, supervisor: Supervisor, device: str, deadline: float, log: Say) -> None:
        self._supervisor = supervisor
        self._device = device
        self._deadline = deadline
        self._log = log

    def outline(self, subject: Subject) -> Outline | str:
        """Describe a call, or return why no way can be tried on it."""
        reply = self._ask("outline", subject)
        return msgspec.convert(reply.values, Outline) if reply.outcome == "passed" else reply.message

    def attempt(self, subject: Subject, workarounds: Sequence[Workaround], demands: Demands) -> Attempt:
        """Run a call with some workarounds."""
        entries = msgspec.to_builtins(workarounds)
        reply = self._ask("attempt", subject, workarounds=entries, demands=dataclasses.asdict(demands))
        if reply.outcome == "passed":
            ended = msgspec.convert(reply.values, Attempt)
        else:
            ended = Attempt(_VERDICTS.get(reply.outcome, "unjudged"), reply.message)
        self._log(_describe(subject, workarounds[0].ways[0] if demands.has_candidate else "as it is", ended))
        may_be_sticky = ended.verdict in ("raised", "invalid") or reply.outcome != "passed"
        if may_be_sticky and self._supervisor.running and self._supervisor.ping().outcome != "passed":
            self._supervisor.close()
        return ended

    def _ask(self, step: str, subject: Subject, **arguments: Any) -> Reply:
        if time.monotonic() >= self._deadline:
            raise OutOfTime
        if not self._supervisor.running:
            self._supervisor.require_device()
        changes = [dataclasses.asdict(change) for change in subject.changes]
        return self._supervisor.ask(step, repro=str(subject.repro), changes=changes, device=self._device, **arguments)


def _describe(subject: Subject, way: str, ended: Attempt) -> str:
    """Write an attempt as one line of the log."""
    changes = [str(value) for change in subject.changes for value in dataclasses.astuple(change) if value]
    call = " ".join([subject.repro.stem, *(change for change in changes if change != "own")])
    outcome = [ended.verdict, duration(ended.seconds) if ended.seconds else "", ended.detail]
    return f"{call}, {way}: {'; '.join(filter(None, outcome))}"
