"""How a project's commands and their tests appear among a result's checks."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.results.check_id import PROJECT, CheckId
from rocm_matrix.results.types import CellResult, Check

_INSTALL = "install"
#: The variants of `project` that this tool records itself.
_OWN_VARIANTS = (_INSTALL, "gpu-use")


# These follow `project[` in the names of this tool's own checks.
_RESERVED = ("install", "tag", "gpu-use")
#: With one of these options, pytest leaves out the tests that follow a failure.
_STOP_EARLY = ("-x", "--exitfirst", "--maxfail")
_SHELLS = ("sh", "bash", "dash", "zsh")
#: The metric of a project's command that did not go on after a failed test.
STOPPED_EARLY = "stopped_early"
_TEST_RUNNER = re.compile(r"\b(?:pytest|unittest)\b|\{junit}")
_PYTEST_BANNER = re.compile(r"!+ stopping after \d+ failures? !+")


def command_of(test: CheckId) -> CheckId | None:
    """Give `project[pytest]` for the test `project[pytest:test_a]`, and None for an id that names no test."""
    program, colon, _ = (test.variant or "").partition(":")
    if test.name.lower() != PROJECT or not colon:
        return None
    return replace(test, variant=program)


def is_command(check_id: CheckId) -> bool:
    """Say whether an id is that of one of the project's commands."""
    return check_id.name == PROJECT and check_id.variant not in _OWN_VARIANTS and command_of(check_id) is None


def commands_in(result: CellResult) -> list[Check]:
    """List the checks of the project's commands."""
    return [check for check in result.checks if is_command(check.id)]


def ran_no_test(command: Check, result: CellResult) -> bool:
    """Say whether a command reported on its tests, and either had none or skipped them all."""
    tests = tests_of(command, result)
    has_report = bool(tests) or "tests_passed" in command.metrics
    return has_report and all(test.status == "skipped" for test in tests)


def tests_of(command: Check, result: CellResult) -> list[Check]:
    """List the tests that a command reported."""
    command_id = command.id
    return [check for check in result.checks if command_of(check.id) == command_id]


def with_early_stop(command: Check) -> Check:
    """Add the metric to the check of a project's command, if pytest's output says that it stopped."""
    if not _PYTEST_BANNER.search(command.output):
        return command
    return replace(command, metrics=command.metrics | {STOPPED_EARLY: 1})


def most_specific(checks: Sequence[Check]) -> list[Check]:
    """Leave out a project's command where one of its tests is listed too."""
    commands = {command_of(check.id) for check in checks}
    return [check for check in checks if check.id not in commands]


def stops_at_a_failure(command: Check, result: CellResult) -> bool:
    """Say whether a project's command leaves out the tests that follow a failed one."""
    if STOPPED_EARLY in command.metrics:
        return True
    arguments = _arguments_of(command, result)
    if arguments and Path(arguments[0]).stem in _SHELLS:  # A shell's own -x only prints its commands.
        arguments = tuple(itertools.dropwhile(lambda word: word.startswith("-"), arguments[1:]))
    return any(word.partition("=")[0] in _STOP_EARLY for word in arguments)


def is_test_runner(command: Check, result: CellResult) -> bool:
    """Say whether a command is meant to report tests, whether or not it got that far."""
    return any(_TEST_RUNNER.search(word) for word in _arguments_of(command, result))


def _arguments_of(command: Check, result: CellResult) -> tuple[str, ...]:
    commands = result.project.commands if result.project else ()
    return dict(zip(command_names(commands), commands, strict=True)).get(str(command.id.on_gpu(None)), ())


def command_names(commands: Sequence[Sequence[str]]) -> list[str]:
    """Name the checks of some commands: `project[pytest]`, and `project[pytest-2]` for a second of that program."""
    programs = []
    for arguments in commands:
        is_module = len(arguments) > 2 and arguments[1] == "-m"
        programs.append(Path(arguments[2] if is_module else arguments[0]).stem)
    return [f"{PROJECT}[{program}]" for program in numbered(programs, "-")]


def numbered(names: Iterable[str], separator: str) -> list[str]:
    """Add a number to each name that repeats an earlier one, since report consumers lose cases that share a name."""
    seen = Counter(_RESERVED)
    unique = []
    for name in names:
        seen[name] += 1
        if seen[name] == 1:
            unique.append(name)
        else:
            unique.append(f"{name}{separator}{seen[name]}")
    return unique
