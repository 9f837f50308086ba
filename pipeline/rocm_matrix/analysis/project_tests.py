"""How a project's commands and their tests appear among a result's checks."""

from __future__ import annotations

from msgspec.structs import replace

from rocm_matrix.records.check_id import CheckId
from rocm_matrix.records.results import CellResult, Check
from rocm_matrix.records.stages import PROJECT

_INSTALL = "install"
#: The variants of `project` that this tool records itself.
_OWN_VARIANTS = (_INSTALL, "gpu-use")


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


def installed_requirements(result: CellResult) -> bool:
    """Say whether a run tried to install any requirements of a project."""
    return any(check.id.name == PROJECT and check.id.variant == _INSTALL for check in result.checks)


def ran_no_test(command: Check, result: CellResult) -> bool:
    """Say whether a command reported on its tests, and either had none or skipped them all."""
    tests = tests_of(command, result)
    has_report = bool(tests) or "tests_passed" in command.metrics
    return has_report and all(test.status == "skipped" for test in tests)


def tests_of(command: Check, result: CellResult) -> list[Check]:
    """List the tests that a command reported."""
    command_id = command.id
    return [check for check in result.checks if command_of(check.id) == command_id]
