"""How old the evidence is, and how old the build that it tested."""

from __future__ import annotations

import datetime
from collections.abc import Iterator

import msgspec

from rocm_matrix.analysis.builds import build_date, torch_version
from rocm_matrix.analysis.gate.remarks import Remark, flag, remark_on
from rocm_matrix.matrix.schema import Policy
from rocm_matrix.records.results import CellResult

_CLOCK_SLACK_DAYS = 1


def judge_age(result: CellResult, policy: Policy, now: datetime.datetime) -> Iterator[Remark]:
    """Block if a result, or the build that it tested, is older than the policy allows."""
    if policy.max_age_days is not None:
        problem = _result_too_old(result, policy.max_age_days, now)
        if problem:
            yield remark_on(result, "blocks", problem)
    if policy.max_build_age_days is None:
        return
    days = build_age_days(result, now)
    build = f"torch {torch_version(result)}"
    if days is None:
        yield flag("policy.max-build-age-days", f"{build} carries no date, so its age was not judged")
    elif days > policy.max_build_age_days:
        text = f"{build} is {days} days old, and the policy allows {policy.max_build_age_days:g}"
        yield remark_on(result, "blocks", text)


def build_age_days(result: CellResult, now: datetime.datetime) -> int | None:
    """Give the age of a nightly build in whole days."""
    date = build_date(result)
    if date is None:
        return None
    return max((now.date() - date).days, 0)


def _result_too_old(result: CellResult, most_days: float, now: datetime.datetime) -> str | None:
    try:
        started = msgspec.convert(result.started, datetime.datetime)
    except msgspec.ValidationError:
        return "the result has no date, so its age is unknown"
    if started.tzinfo is None:
        started = started.replace(tzinfo=datetime.timezone.utc)
    days = (now - started) / datetime.timedelta(days=1)
    if days > most_days:
        return f"the result is {days:.1f} days old, and the policy allows {most_days:g}"
    if days < -_CLOCK_SLACK_DAYS:
        return f"the result is dated {result.started}, in the future. Check that host's clock"
    return None
