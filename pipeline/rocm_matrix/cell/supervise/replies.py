"""A worker's reply, and the check that it amounts to."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import msgspec

from rocm_matrix.diagnosis.causes import shows_host_fault
from rocm_matrix.records.results import Benchmark, Check, CheckStatus, Diagnosis, SkipReason, WarningReason

#: The probe's `outcomes.py` defines those that a check raises. `killed` is a signal from outside the run.
Outcome = Literal[
    "passed",
    "wrong",
    "slow",
    "caveat",
    "unclaimed",
    "hardware",
    "host",
    "memory",
    "raised",
    "crashed",
    "hung",
    "killed",
]


class Reply(msgspec.Struct, frozen=True):
    outcome: Outcome
    message: str = ""
    values: dict[str, Any] = {}
    output: str = ""
    seconds: float = 0.0
    #: The dtype that the check last said it was using. It is noted only on a GPU without native bfloat16.
    dtype: str | None = None


class _Meaning(NamedTuple):
    status: CheckStatus
    skip_reason: SkipReason | None = None
    warning_reason: WarningReason | None = None


_MEANINGS: dict[Outcome, _Meaning] = {
    "passed": _Meaning("passed"),
    "wrong": _Meaning("failed"),
    "slow": _Meaning("warning", warning_reason="slow"),
    "caveat": _Meaning("warning"),
    "unclaimed": _Meaning("skipped", skip_reason="not-claimed"),
    "hardware": _Meaning("skipped", skip_reason="missing-hardware"),
    "host": _Meaning("error"),
    "memory": _Meaning("error"),
    "killed": _Meaning("error"),
    "raised": _Meaning("failed"),
    "crashed": _Meaning("failed"),
    "hung": _Meaning("failed"),
}


def as_check(name: str, reply: Reply, *, advisory: bool = False) -> Check:
    """Turn a reply into a check. An `advisory` check fails only on a wrong value, and otherwise warns."""
    meaning = _MEANINGS[reply.outcome]
    if reply.outcome in ("raised", "crashed") and shows_host_fault(f"{reply.message}\n{reply.output}"):
        meaning = _MEANINGS["host"]
    if advisory and meaning.status == "error":
        meaning = _Meaning("warning", warning_reason="host-fault")
    elif advisory and meaning.status == "failed" and reply.outcome != "wrong":
        meaning = _Meaning("warning")

    metrics = dict(reply.values)
    benchmark = msgspec.convert(metrics.pop("benchmark", None), Benchmark | None)
    diagnosis = msgspec.convert(metrics.pop("diagnosis", None), Diagnosis | None)
    own_message = metrics.pop("message", "")
    return Check(
        name=name,
        status=meaning.status,
        skip_reason=meaning.skip_reason,
        warning_reason=meaning.warning_reason,
        message=_message(reply) or own_message,
        metrics=metrics,
        benchmark=benchmark,
        diagnosis=diagnosis,
        output=reply.output,
        seconds=reply.seconds,
    )


def _message(reply: Reply) -> str:
    if reply.outcome == "memory":
        return f"out of memory: {reply.message}"
    if reply.outcome == "killed":
        return f"{reply.message}: killed from outside, by a lack of memory, a limit or another program"
    return reply.message
