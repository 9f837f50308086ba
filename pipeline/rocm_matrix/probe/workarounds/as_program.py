"""Running checks as a plain program, so that the comparison of a program finds the calls that make them fail."""

from __future__ import annotations

import sys

from .. import worker


def main(device: str, *names: str) -> None:
    """Run each check, and exit with 1 unless all passed."""
    outcomes = [worker.perform("check", {"name": name, "context": {"device": device}})["outcome"] for name in names]
    sys.exit(any(outcome != "passed" for outcome in outcomes))
