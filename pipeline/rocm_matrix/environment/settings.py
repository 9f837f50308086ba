"""An environment's settings file: reading it, editing it, and finding out what a plain start makes of it."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from rocm_matrix.environment import edits
from rocm_matrix.environment.at_start import syntax
from rocm_matrix.environment.hook_files import HOOK_MODULE, read_record
from rocm_matrix.environment.merge import Text
from rocm_matrix.environment.pins import REPLACED
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH, GPU_CHOICE, SETTINGS_FILE, SKIP, gpu_choice_in, in_effect
from rocm_matrix.results.settings import is_read_before_python
from rocm_matrix.util import process
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.redaction import remember_variables
from rocm_matrix.util.text import decode
from rocm_matrix.wheels.installed import Environment

_HEADER = (
    "# This environment's Python applies these settings whenever it starts, activated or not.",
    "# Write one NAME=VALUE a line. A variable that you set yourself wins over this file.",
    f"# To start once without them, set {SKIP}=all.",
)
_PLAIN_VALUE = re.compile(r"[\w@%+=:,./\\-]*")
# The empty line ends whatever a .pth file may have printed.
_PRINT_VARIABLES = (
    f"import json,os,sys; print(); print(json.dumps({HOOK_MODULE!r} in sys.modules and dict(os.environ)))"
)
_START_SECONDS = 60


def settings_path(environment: Environment) -> Path:
    return environment.top / SETTINGS_FILE


def read_settings(environment: Environment) -> dict[str, str]:
    """Read the environment's settings file, and hide its secrets from now on. Without one, there are no settings."""
    path = settings_path(environment)
    settings, bad_lines = syntax.parse(edits.read(path) or b"")
    remember_variables(settings)
    if bad_lines:
        raise UsageError(
            f"{path}: line {bad_lines[0]} is not a setting. Write it as NAME=VALUE, in UTF-8, or remove it. "
            "A value may name other variables that are set, but may run no command."
        )
    return settings


def users_settings(environment: Environment) -> dict[str, str]:
    """Return the settings that the user wrote or had `tune` write. They outlast a change of the wheel set."""
    record = read_record(environment)
    settings = read_settings(environment)
    # The first releases kept no record, and their choice of GPU is only an index.
    ours = record.settings if record.restore else gpu_choice_in(settings)
    return {name: value for name, value in settings.items() if ours.get(name) != value}


def settings_beside_users(environment: Environment, needed: Mapping[str, str]) -> dict[str, str]:
    """Return all settings after a change to a set that needs these. An edit of a value that we wrote stays."""
    written = read_record(environment).settings
    new = {name: value for name, value in needed.items() if written.get(name) != value}
    users = users_settings(environment)
    if gpu_choice_in(new):
        users = {name: value for name, value in users.items() if name not in GPU_CHOICE}
    elif gpu_choice_in(users):
        needed = {name: value for name, value in needed.items() if name not in GPU_CHOICE}
    return {**needed, **users, **new}


def can_be_stored(name: str, value: str) -> bool:
    """Say whether a setting takes effect from the settings file."""
    return syntax.can_be_applied(name, value) and not is_read_before_python(name)


def require_storable(settings: Mapping[str, str]) -> None:
    for name, value in settings.items():
        if not can_be_stored(name, value):
            raise UsageError(f"{name}={value!r} would have no effect in {SETTINGS_FILE}. Set it in your shell.")


def settings_in_effect(environment: Environment, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the settings that the environment's Python applies when it starts with `environ`."""
    return _start(environment, environ) or {}


def unapplied_settings(environment: Environment) -> list[str]:
    """Name the file's settings that a plain start does not get, even if no variable of the user's is in the way."""
    applied = _start(environment, {})
    if applied is None:
        return list(read_settings(environment))
    # The hook may rightly have found that no GPU needs hiding any more.
    return [name for name in read_settings(environment) if name not in applied and name not in GPU_CHOICE]


def _start(environment: Environment, environ: Mapping[str, str]) -> dict[str, str] | None:
    """Start the environment's Python, and return the settings that its hook has applied. None if no hook ran."""
    if not settings_path(environment).is_file():
        return None
    settings = read_settings(environment)
    names = {*settings, *GPU_CHOICE}
    # `environ` may be only a few variables, and Python needs others to start.
    at_start = {name: value for name, value in os.environ.items() if name not in names and "ROCM_MATRIX_" not in name}
    at_start |= environ
    at_start.pop("PYTHONHOME", None)
    command = [str(environment.interpreter), "-B", "-c", _PRINT_VARIABLES]
    answer = decode(process.capture(command, env=at_start, timeout=_START_SECONDS).stdout).splitlines()
    variables = next((json.loads(line) for line in reversed(answer) if line.startswith('{"')), None)
    if variables is None:
        return None
    # Windows spells every variable in capitals.
    found = {name: variables.get(name, variables.get(name.upper())) for name in sorted(names - environ.keys())}
    found[CUDNN_SWITCH] = in_effect(settings, environ).get(CUDNN_SWITCH)
    return {name: value for name, value in found.items() if value is not None and not is_read_before_python(name)}


def with_variables_applied(environment: Environment, environ: Mapping[str, str]) -> dict[str, str]:
    """Return `environ` with the file's variables in it, and with the hook told to leave them alone.

    A process that is started with the result behaves as one that the user starts. The caller can then change or
    remove any variable, and narrow the list of GPUs, and the file will not put it back. The hook still applies the
    torch switch, unless its name is added to the list in `SKIP`.
    """
    applied = settings_in_effect(environment, environ)
    skipped = {*read_settings(environment), *applied}
    if applied.pop(CUDNN_SWITCH, None):
        skipped.remove(CUDNN_SWITCH)
    if not skipped or environ.get(SKIP) == "all":
        return dict(environ)
    skipped.update(filter(None, environ.get(SKIP, "").split(",")))
    return {**environ, **applied, SKIP: ",".join(sorted(skipped))}


def settings_file(environment: Environment, settings: Mapping[str, str]) -> dict[Path, bytes]:
    """Return the file with just these settings in force. A line of the user's that must go becomes a comment."""
    path = settings_path(environment)
    content = edits.read(path)
    text = Text.of(content)
    ours = {_line(name, value) for name, value in read_record(environment).settings.items()}
    parsed = list(syntax.parse_lines(text.lines))
    in_force = {name: value for found in parsed for name, value in (found or {}).items()}
    changed = {name for name, value in in_force.items() if settings.get(name) != value}
    missing = {name: value for name, value in settings.items() if in_force.get(name) != value}
    require_storable(missing)

    lines = [*_HEADER] if content is None else []
    for line, found in zip(text.lines, parsed, strict=True):
        if not found or not changed & found.keys():
            lines.append(line)
            continue
        if line not in ours:
            lines.append(REPLACED + line)
        for name, value in found.items():
            if name not in changed:
                lines.append(_line(name, value))
            elif name in missing:
                lines.append(_line(name, missing.pop(name)))
    lines += [_line(name, value) for name, value in sorted(missing.items())]
    return {path: content if content and lines == text.lines else text.with_lines(lines)}


def _line(name: str, value: str) -> str:
    return f"{name}={value if _PLAIN_VALUE.fullmatch(value) else shlex.quote(value)}"
