"""Which checks a run makes, and what each outcome means."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import msgspec

from rocm_matrix.cell.supervise.worker import Reply
from rocm_matrix.errors import UsageError, nearest
from rocm_matrix.probe import checks as _checks  # noqa: F401  (registers them)
from rocm_matrix.probe.registry import CHECKS, SUITES, Spec, Suite
from rocm_matrix.records.results import Benchmark, Check, CheckStatus

#: These always run, since no other check means anything without them.
ALWAYS = ("resolve", "install", "tag", "device")


def select_checks(suite: Suite | None, names: Sequence[str], where: str = "--checks") -> list[Spec]:
    """The checks after `device`. A name picks its variants in the suite, or all of them if the suite has none."""
    in_suite = [spec for spec in CHECKS.values() if SUITES.index(spec.suite) <= SUITES.index(suite or "default")]
    chosen = set() if names else {spec.name for spec in in_suite}
    for name in map(str.lower, names):
        matching = [spec for spec in CHECKS.values() if name in (spec.name, spec.base_name)]
        if not matching and name not in ALWAYS:
            valid = CHECKS if "[" in name else dict.fromkeys(spec.base_name for spec in CHECKS.values())
            raise UsageError(f"{where}: unknown check {name!r}. {nearest(name, valid)}")
        # A name alone never reaches into `full`, whose checks can reset a display's GPU.
        harmless = [spec for spec in matching if spec.suite != "full"]
        chosen |= {spec.name for spec in [spec for spec in matching if spec in in_suite] or harmless or matching}
    return [spec for spec in CHECKS.values() if spec.name in chosen and spec.name != "device"]


def as_check(name: str, reply: Reply, *, advisory: bool = False) -> Check:
    status: CheckStatus
    if reply.outcome in ("passed", "unclaimed", "wrong"):
        status = "passed" if reply.outcome == "passed" else "skipped" if reply.outcome == "unclaimed" else "failed"
    elif advisory:
        status = "warning"
    else:
        status = "error" if reply.outcome in ("host", "memory", "killed") else "failed"
    metrics = dict(reply.values)
    benchmark = msgspec.convert(metrics.pop("benchmark", None), Benchmark | None)
    message = {
        "memory": f"out of memory: {reply.message}",
        "killed": f"{reply.message}: killed from outside, probably because the host is out of memory",
    }.get(reply.outcome, reply.message or metrics.pop("message", ""))
    return Check(
        name=name,
        status=status,
        message=message,
        metrics=metrics,
        benchmark=benchmark,
        output=reply.output,
        seconds=reply.seconds,
    )


def capabilities(checks: Iterable[Check]) -> dict[str, str]:
    """What the checks that really ran, or that the build declined, show of the optional features."""
    found: dict[str, str] = {}
    for check in checks:
        spec = CHECKS.get(re.sub(r"\[gpu\d+\]|,gpu\d+", "", check.name))
        if spec and spec.capability and not check.message.startswith("not run"):
            state = {"passed": "yes", "skipped": "no"}.get(check.status, "broken")
            found[spec.capability] = "broken" if found.get(spec.capability) == "broken" else state
        if check.benchmark and check.benchmark.backend in ("hipBLAS", "hipBLASLt"):
            found["hipblaslt"] = "yes" if check.benchmark.backend == "hipBLASLt" else "no"
    return found
