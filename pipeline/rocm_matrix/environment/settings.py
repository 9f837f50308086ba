"""An environment's settings file: reading it, and the files that make its Python apply it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rocm_matrix.environment import startup_hook
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH, SETTINGS_FILE, SKIP
from rocm_matrix.probe import torch_import
from rocm_matrix.results.evidence import ran_here
from rocm_matrix.results.settings import chooses_device, fits_only_its_host, is_known_value, needed_settings
from rocm_matrix.results.types import CellResult
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.text import assignments, decode
from rocm_matrix.wheels.installed import Environment

_HOOK_MODULE = "_rocm_matrix_settings"
_IMPORT_MODULE = "_rocm_matrix_torch_import"
_START_MODULE = "_rocm_matrix_start"
_HEADER = f"""\
# This environment's Python applies these settings whenever it starts, activated or not.
# Write one NAME=VALUE a line. A variable that you set yourself wins over this file.
# To start once without them, set {SKIP}=all.
"""


#: The loader reads these before Python starts, so no file in the environment can set them in time.
_LOADER_VARIABLES = ("LD_PRELOAD", "LD_LIBRARY_PATH")


class Handover(NamedTuple):
    """What becomes of a result's settings when its wheel set is installed on this host."""

    #: Those that apply here.
    tested: dict[str, str]
    #: Those of them that the settings file can hold.
    stored: dict[str, str]
    cautions: list[str]


def hand_over(cell: CellResult) -> Handover:
    """Sort a result's settings, with a caution for each that the environment will not have."""
    tested = needed_settings(cell)
    cautions = []
    if not ran_here(cell):
        foreign = {name: value for name, value in tested.items() if fits_only_its_host(name, value)}
        tested = {name: value for name, value in tested.items() if name not in foreign}
        if not all(map(chooses_device, foreign)):
            cautions.append(f"these settings describe the other host, and are left out: {assignments(foreign)}")

    stored = {}
    for name, value in tested.items():
        if not is_known_value(value):
            cautions.append(f"the set was tested with {name} set, whose value was not recorded. Set it yourself.")
        elif startup_hook.can_be_applied(name, value) and name not in _LOADER_VARIABLES:
            stored[name] = value
        else:
            cautions.append(f"the set was tested with {name}={value}, which a venv cannot hold. Set it yourself.")
    return Handover(tested, stored, cautions)


def settings_path(environment: Environment) -> Path:
    return environment.top / SETTINGS_FILE


def read_settings(environment: Environment) -> dict[str, str]:
    """Read the environment's settings file. An environment without one has no settings."""
    path = settings_path(environment)
    try:
        settings, bad_lines = startup_hook.parse(path.read_bytes())
    except FileNotFoundError:
        return {}
    if bad_lines:
        raise UsageError(f"{path}: line {bad_lines[0]} is not a setting. Write it as NAME=VALUE, or remove it.")
    return settings


def settings_in_effect(environment: Environment, environ: Mapping[str, str]) -> dict[str, str]:
    """Give the file's settings that the environment's Python applies when it starts with `environ`."""
    if not _pth_path(environment).is_file():
        return {}
    return startup_hook.in_effect(read_settings(environment), environ)


def with_variables_applied(environment: Environment, environ: Mapping[str, str]) -> dict[str, str]:
    """Return `environ` with the file's variables in it, and with the hook told to leave them alone.

    A process that is started with the result behaves as one that the user starts. The caller can then change or
    remove any variable, and narrow the list of GPUs, and the file will not put it back. The hook still applies the
    torch switch, unless its name is added to the list in `SKIP`.
    """
    applied = settings_in_effect(environment, environ)
    skipped = set(read_settings(environment))
    if applied.pop(CUDNN_SWITCH, None):
        skipped.remove(CUDNN_SWITCH)
    if not skipped:
        return dict(environ)
    return {**environ, **applied, SKIP: ",".join(sorted(skipped))}


def settings_files(environment: Environment, settings: Mapping[str, str]) -> dict[Path, bytes]:
    """Give the content of each file that makes the environment apply these settings."""
    path = settings_path(environment)
    old_text = decode(path.read_bytes()) if path.is_file() else _HEADER
    pth = _pth_path(environment)
    way_to_top = Path(os.path.relpath(environment.top, pth.parent)).as_posix()
    call = f"{_HOOK_MODULE}.apply({way_to_top!r}, {_IMPORT_MODULE}.watch_torch)"
    start = f"import {_HOOK_MODULE}, {_IMPORT_MODULE}\n\n\ndef start():\n    {call}\n"
    return {
        path: _edited(old_text, settings).encode(),
        pth.with_suffix(".py"): Path(startup_hook.__file__).read_bytes(),
        pth.with_name(f"{_IMPORT_MODULE}.py"): Path(torch_import.__file__).read_bytes(),
        pth.with_name(f"{_START_MODULE}.py"): start.encode(),
        # From 3.15 on, Python goes by the .start file, and from 3.18 on it runs no .pth file: https://peps.python.org/829
        pth: f"import {_START_MODULE}; {_START_MODULE}.start()\n".encode(),
        pth.with_suffix(".start"): f"{_START_MODULE}:start\n".encode(),
    }


def _edited(text: str, settings: Mapping[str, str]) -> str:
    """Make a settings file hold just these settings. Its comments, its order and the unchanged lines stay."""
    missing = dict(settings)
    lines = []
    for line in text.splitlines():
        found, bad_lines = startup_hook.parse(line.encode())
        if not found and not bad_lines:
            lines.append(f"{line}\n")
        for name in found.keys() & missing.keys():
            value = missing.pop(name)
            lines.append(f"{line}\n" if value == found[name] else _line(name, value))
    lines += [_line(name, value) for name, value in sorted(missing.items())]
    return "".join(lines)


def _line(name: str, value: str) -> str:
    if not startup_hook.can_be_applied(name, value):
        raise UsageError(f"{name}={value!r} cannot be kept in {SETTINGS_FILE}. Give a variable and a one-line value.")
    if value != value.strip() or "#" in value or value.startswith(("'", '"')):
        quote = "'" if '"' in value else '"'
        return f"{name}={quote}{value}{quote}\n"
    return f"{name}={value}\n"


def _pth_path(environment: Environment) -> Path:
    return Path(environment.scheme["purelib"], f"{_HOOK_MODULE}.pth")
