"""Which network faults are worth another try, and how often."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

import requests
import urllib3

from rocm_matrix.errors import NoVerdict
from rocm_matrix.interrupt import pause

BACKOFF_SECONDS = (0.3, 1.0, 2.0)
_LONGEST_REASON = 300
T = TypeVar("T")


class Transient(Exception):
    """A fault that may be gone at the next try."""


TRANSIENT = (Transient, requests.RequestException, urllib3.exceptions.HTTPError)


def with_retries(url: str, attempt: Callable[[], T]) -> T:
    """Return what `attempt` returns. If its faults do not pass, raise NoVerdict."""
    for backoff in BACKOFF_SECONDS:
        try:
            return attempt()
        except TRANSIENT:
            pause(backoff)
    try:
        return attempt()
    except TRANSIENT as error:
        tries = len(BACKOFF_SECONDS) + 1
        raise NoVerdict(f"{url} cannot be reached: {root_cause(error)} ({tries} tries).") from None


def root_cause(error: BaseException) -> str:
    """Describe the innermost cause of an error, which requests wraps in three layers of object reprs."""
    inner = error.__cause__ or error.__context__
    if inner is not None:
        return root_cause(inner)
    text = re.sub(r"<[^>]+ at 0x\w+>[:,]? ?", "", str(error))
    return text[:_LONGEST_REASON] or type(error).__name__
