"""Starting the user's program with the probe's hook, and waiting for its end."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from rocm_matrix import probe
from rocm_matrix.cell.variables import CellPython, activated_path
from rocm_matrix.errors import UsageError
from rocm_matrix.files import fit_for_search_path
from rocm_matrix.probe.comparison.running import Running
from rocm_matrix.probe.shadow.log import ProgramLog
from rocm_matrix.process import Child, Foreground

_PROBE = Path(probe.__file__).parent
_PYTHON = re.compile(r"python(3(\.\d+)?)?(\.exe)?", re.IGNORECASE)
# The first activates the environment, and the others keep bytecode out of it.
_PASSED_ON = ("PATH", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
_POLL_SECONDS = 0.25
# The time that a program gets to end after Ctrl-C. A second Ctrl-C ends it at once.
_WIND_DOWN_SECONDS = 30


class ProgramExit(msgspec.Struct, frozen=True, kw_only=True):
    """How the program ended."""

    #: None if it had to be killed.
    status: int | None
    interrupted: bool = False
    #: The call that did not return in time.
    hung: Running | None = None
    seconds: float = 0.0


def resolve_command(command: Sequence[str], interpreter: Path) -> list[str]:
    """Find the command's program as a shell would with the environment activated."""
    name, *arguments = command
    if _PYTHON.fullmatch(name):
        return [str(interpreter), *arguments]
    found = shutil.which(name, path=activated_path(interpreter, os.environ.get("PATH", "")))
    if found is None:
        raise UsageError(f"{name!r} after -- is not a program. Start your script with Python: -- python main.py")
    return [found, *arguments]


@contextlib.contextmanager
def hook_folder(prefix: str, device_type: str, repros: Path) -> Iterator[Path]:
    """Yield a folder that, on the PYTHONPATH, makes each Python of the environment at `prefix` compare its calls."""
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        shutil.copy(_PROBE / "shadow" / "startup" / "sitecustomize.py", folder)
        settings = {"probe": str(_PROBE), "prefix": prefix, "device": device_type, "repros": str(repros.absolute())}
        (folder / "shadow.json").write_text(json.dumps(settings), encoding="utf-8")
        yield folder


def program_variables(python: CellPython, hook: Path) -> dict[str, str]:
    """Give this process's own variables, with the environment activated and the hook first on the PYTHONPATH."""
    variables = dict(os.environ)
    variables.update({name: python.own[name] for name in _PASSED_ON if name in python.own})
    entries = [str(fit_for_search_path(hook))]
    if variables.get("PYTHONPATH"):
        entries.append(variables["PYTHONPATH"])
    variables["PYTHONPATH"] = os.pathsep.join(entries)
    return variables


def run_to_end(command: Sequence[str], variables: dict[str, str], log: ProgramLog, timeout: float) -> ProgramExit:
    """Run the program until it ends, Ctrl-C is pressed, or one operator call has taken `timeout` seconds."""
    began = time.monotonic()
    program = Foreground(command, variables)
    hung = None
    interrupted = False
    try:
        hung = _watch(program, log, timeout)
    except KeyboardInterrupt:
        interrupted = True
        with contextlib.suppress(KeyboardInterrupt):
            program.interrupt(_WIND_DOWN_SECONDS)
    finally:
        status = program.process.poll()
        program.kill()
    return ProgramExit(status=status, interrupted=interrupted, hung=hung, seconds=time.monotonic() - began)


def run_unseen(command: Sequence[str], variables: dict[str, str], log: ProgramLog, timeout: float) -> ProgramExit:
    """Run the program without the terminal, as a step of something else. Ctrl-C then stops that as a whole."""
    began = time.monotonic()
    program = Child(command, variables)
    try:
        hung = _watch(program, log, timeout)
    finally:
        status = program.process.poll()
        program.kill()
    return ProgramExit(status=status, hung=hung, seconds=time.monotonic() - began)


def _watch(program: Foreground | Child, log: ProgramLog, timeout: float) -> Running | None:
    """Wait for the program's end, or return a call that hangs."""
    # Polls are counted and the clock is not read, since the user may suspend both processes for any time.
    polls: Counter[Running] = Counter()
    while program.wait(_POLL_SECONDS) is None:
        polls = Counter({call: polls[call] + 1 for call in log.running()})
        for call, count in polls.items():
            if (count - 1) * _POLL_SECONDS >= timeout:
                return call
    return None
