"""The variables that `setup` tests under: what the environment will have, and not what this shell happens to hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.cell.job import Job
from rocm_matrix.environment.hook_files import read_record
from rocm_matrix.environment.settings import can_be_stored, users_settings
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH, GPU_CHOICE, in_effect
from rocm_matrix.host.visibility import is_override
from rocm_matrix.probe.process import MIOPEN_OFF
from rocm_matrix.probe.registry import CHECKS
from rocm_matrix.results.check_id import DEVICE, HOST, TAG
from rocm_matrix.results.evidence import got_through
from rocm_matrix.results.settings import counts_threads, emulator_signs, is_for_debugging, is_setting
from rocm_matrix.results.types import CellResult
from rocm_matrix.wheels.installed import Environment

#: Runs just these checks with these further variables.
Retry = Callable[[tuple[str, ...], dict[str, str]], CellResult]
_MOST_RETRIED_CHECKS = 8


class Variables(NamedTuple):
    #: This shell's settings, which the tests go without.
    set_aside: dict[str, str]
    #: Those, and the settings that the present set came with. Each is stored only if a check needs it.
    optional: dict[str, str]
    #: The user's own lines in the environment's settings file, which any new set will run under.
    users: dict[str, str]
    #: The target that the GPU was made to pose as for the present set. That decides which wheels it needs.
    overrides: dict[str, str]

    def for_environment(self, job: Job) -> Job:
        """Return the job that checks the environment as it would start in another shell."""
        return replace(
            job, variables={name: value for name, value in job.variables.items() if name not in self.set_aside}
        )

    def for_fresh_venv(self, job: Job) -> Job:
        """Return the job that tests a set as it would run in the environment."""
        variables = self.for_environment(job).variables
        users = in_effect(self.overrides | self.users, variables)
        if users.pop(CUDNN_SWITCH, "").lower() in ("false", "0"):
            users |= MIOPEN_OFF
        return replace(job, variables=variables | users)


def sort_variables(shell: Mapping[str, str], environment: Environment | None) -> Variables:
    """Sort the variables that a test could run under."""

    def is_optional(name: str, value: str) -> bool:
        # The others choose the GPU and its wheels, share out the CPU, or could not be stored.
        is_fixed = name in GPU_CHOICE or is_override(name) or counts_threads(name) or emulator_signs({name: value})
        return is_setting(name) and can_be_stored(name, value) and not is_fixed and name != CUDNN_SWITCH

    users = users_settings(environment) if environment else {}
    written = read_record(environment).settings if environment else {}
    set_aside = {name: value for name, value in sorted(shell.items()) if is_optional(name, value)}
    optional = {name: value for name, value in written.items() if is_optional(name, value) and name not in users}
    optional |= {name: value for name, value in set_aside.items() if not is_for_debugging(name)}
    overrides = {name: value for name, value in written.items() if is_override(name)}
    storable = {name: value for name, value in users.items() if can_be_stored(name, value)}
    return Variables(set_aside, optional, storable, overrides)


def find_needed(result: CellResult, optional: Mapping[str, str], retry: Retry) -> dict[str, str]:
    """Return the fewest of the optional variables with which the checks that went wrong do best."""
    wrong = [check for check in result.checks if check.status in ("failed", "error")]
    names = [check.name for check in wrong if check.name in CHECKS][:_MOST_RETRIED_CHECKS]
    is_stopped = any(check.id.name in (HOST, TAG, DEVICE) for check in wrong)
    if not optional or not (names or is_stopped):
        return {}
    checks = tuple(names) if names and not is_stopped else (DEVICE,)

    def passed_in(retried: CellResult) -> set[str]:
        passed = {check.name for check in retried.checks if check.status == "passed"}
        return passed.intersection(checks) if got_through(retried) else set()

    cured = passed_in(retry(checks, dict(optional)))
    if not cured:
        return {}
    needed = dict(optional)
    for name in optional:
        fewer = {other: value for other, value in needed.items() if other != name}
        if passed_in(retry(checks, fewer)) >= cured:
            needed = fewer
    return needed
