"""Recording that pytest left out the tests after a failure. Its options may come from a file or a variable."""

from __future__ import annotations

import re

from msgspec.structs import replace

from rocm_matrix.records.results import Check

#: The metric of a project's command that did not go on after a failed test.
STOPPED_EARLY = "stopped_early"
_PYTEST_BANNER = re.compile(r"!+ stopping after \d+ failures? !+")


def with_early_stop(command: Check) -> Check:
    """Add the metric to the check of a project's command, if pytest's output says that it stopped."""
    if not _PYTEST_BANNER.search(command.output):
        return command
    return replace(command, metrics=command.metrics | {STOPPED_EARLY: 1})
