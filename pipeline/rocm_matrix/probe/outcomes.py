"""The ways in which a check can end other than by passing. A check raises one of these."""

from __future__ import annotations

from typing import Any, ClassVar

Metrics = dict[str, Any]


def diagnosis(kind: str, cause: str, fix: str) -> Metrics:
    """Give the metrics by which a check explains its own ending, so that no signature has to be searched for."""
    return {"diagnosis": {"kind": kind, "cause": cause, "fix": fix}}


class CheckEnded(Exception):
    """A check has reached its conclusion. What it measured on the way is recorded too."""

    #: The word that the worker sends to its supervisor.
    outcome: ClassVar[str]

    def __init__(self, message: str, metrics: Metrics | None = None) -> None:
        super().__init__(message)
        self.metrics = metrics or {}


class Wrong(CheckEnded):
    """The device computed a wrong answer. This fails even an advisory check."""

    outcome = "wrong"


class TooSlow(CheckEnded):
    """The values are right, but far slower than this GPU can be. The check warns, and its uses count as slow."""

    outcome = "slow"


class Caveat(CheckEnded):
    """Something did not work that may not be the wheels' fault. The check warns."""

    outcome = "caveat"


class NotClaimed(CheckEnded):
    """The build does not claim the feature. The check is skipped."""

    outcome = "unclaimed"


class MissingHardware(CheckEnded):
    """The device is too small for the check, or of another kind than it needs. The check is skipped."""

    outcome = "hardware"


class HostFault(CheckEnded):
    """The host lacks something that the check needs, such as a compiler."""

    outcome = "host"
