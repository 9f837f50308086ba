"""The files in site-packages that make an environment's Python run the start-up hook, and the record that it gets."""

from __future__ import annotations

import ast
import os
import pprint
import re
from pathlib import Path
from types import ModuleType

import msgspec

from rocm_matrix.environment import startup_hook
from rocm_matrix.environment.at_start import gpus, installers, syntax
from rocm_matrix.probe import torch_import
from rocm_matrix.wheels.installed import Environment

HOOK_MODULE = "_rocm_matrix_settings"
_PREFIX = "_rocm_matrix_"
_START_MODULE = f"{_PREFIX}start"
#: The modules that the hook imports. Each may import the others, as `from rocm_matrix.PACKAGE import MODULE`.
_PARTS: tuple[ModuleType, ...] = (gpus, installers, syntax, torch_import)
_OUR_IMPORT = re.compile(r"\bfrom rocm_matrix[\w.]* import (\w+(?:, \w+)*)")
_START = """\
# Written by rocm-matrix. Edit {settings_file}, and not this file.
import {hook}

RECORD = {record}


def start():
    {hook}.apply({way_to_top!r}, RECORD)
"""


class TestedGpus(msgspec.Struct, frozen=True, kw_only=True):
    """The GPUs that the stored choice stands for, so that the hook can find them again."""

    #: The variables that chose them.
    choice: dict[str, str]
    #: The folder under which Linux lists GPUs. None on Windows.
    root: str | None
    #: What `at_start.gpus` listed on that day.
    listed: list[str]
    chosen: list[str]


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """What came with the present wheel set. Any other line in the settings or the pins is the user's."""

    settings: dict[str, str] = {}
    #: Versions by name.
    pins: dict[str, str] = {}
    #: The command that installs the set again, without `--env`, and the digest of the set's lock.
    restore: list[str] = []
    lock_digest: str | None = None
    gpus: TestedGpus | None = None


def read_record(environment: Environment) -> Record:
    """Read an environment's record. Where there is none, or a damaged one, nothing counts as ours."""
    try:
        module = ast.parse(_site(environment).joinpath(f"{_START_MODULE}.py").read_bytes())
        (assignment,) = (statement for statement in module.body if isinstance(statement, ast.Assign))
        return msgspec.convert(ast.literal_eval(assignment.value), Record)
    except (OSError, SyntaxError, ValueError, msgspec.ValidationError):
        return Record()


def hook_files(environment: Environment, record: Record) -> dict[Path, bytes]:
    """Return the content of each file of the hook. Those that start it come last."""
    site = _site(environment)
    start = _START.format(
        settings_file=startup_hook.SETTINGS_FILE,
        hook=HOOK_MODULE,
        record=pprint.pformat(msgspec.to_builtins(record)),
        way_to_top=Path(os.path.relpath(environment.top, site)).as_posix(),
    )
    return {
        **{site / f"{_PREFIX}{part.__name__.rpartition('.')[2]}.py": _standalone(part) for part in _PARTS},
        site / f"{HOOK_MODULE}.py": _standalone(startup_hook),
        site / f"{_START_MODULE}.py": start.encode("utf-8", "backslashreplace"),
        # From 3.15 on, Python goes by the .start file, and from 3.18 on it runs no .pth file: https://peps.python.org/829
        site / f"{HOOK_MODULE}.pth": f"import {_START_MODULE}; {_START_MODULE}.start()\n".encode(),
        site / f"{HOOK_MODULE}.start": f"{_START_MODULE}:start\n".encode(),
    }


def _standalone(module: ModuleType) -> bytes:
    """Return a module's source, with its imports from rocm-matrix pointed at the copies."""

    def import_copies(found: re.Match[str]) -> str:
        return "import " + ", ".join(f"{_PREFIX}{name} as {name}" for name in found[1].split(", "))

    assert module.__file__
    return _OUR_IMPORT.sub(import_copies, Path(module.__file__).read_text(encoding="utf-8")).encode()


def _site(environment: Environment) -> Path:
    return Path(environment.scheme["purelib"])
