"""Making sure that the Pythons which a program starts load the comparison too.

The hook's folder is on PYTHONPATH. A program may give a child another PYTHONPATH, and some Pythons ignore it.
"""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..torch_import import once_imported

_IGNORE_PYTHONPATH = frozenset("IES")
_TAKE_A_VALUE = frozenset("WX")


def with_hook_first(python_path: str | None, hook: str) -> str:
    """Return a value of PYTHONPATH that starts with the hook's folder."""
    entries = python_path.split(os.pathsep) if python_path else []
    return os.pathsep.join([hook, *(entry for entry in entries if entry != hook)])


def through_launcher(command: Sequence[str], interpreter: str, hook: str) -> list[str]:
    """Return a command that loads the hook itself if it starts `interpreter` in a way that ignores PYTHONPATH."""
    if not command or not _is_same_program(command[0], interpreter):
        return list(command)
    options, program = _split_options(command[1:])
    flags = {letter for option in options if option[:1] == "-" and option[1:2] not in "WX" for letter in option}
    is_embedded = any(Path(interpreter).parent.glob("python*._pth"))
    if not program or program[0] == "-" or not (is_embedded or flags & _IGNORE_PYTHONPATH):
        return list(command)
    startup = str(Path(hook, "sitecustomize.py"))
    return [command[0], *options, "-c", f"__import__('runpy').run_path({startup!r})['launch']({hook!r})", *program]


def _is_same_program(name: str, interpreter: str) -> bool:
    found = Path(shutil.which(name) or name)
    return found.name.lower().startswith("python") and found.parent.resolve() == Path(interpreter).parent.resolve()


def _split_options(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split Python's own options from the script, or from `-c` or `-m`, and what follows that."""
    options: list[str] = []
    rest = list(words)
    while rest and rest[0].startswith("-") and len(rest[0]) > 1:
        word = rest.pop(0)
        if word.startswith("--"):
            return list(words), []
        for place, letter in enumerate(word[1:], 1):
            value = word[place + 1 :]
            if letter in "cm":
                return [*options, *([word[:place]] if place > 1 else [])], [f"-{letter}", *filter(None, [value]), *rest]
            if letter in _TAKE_A_VALUE:
                word += "" if value or not rest else rest.pop(0)
                break
        options.append(word)
    return options, rest


def follow_children(hook: str) -> None:
    """Keep the hook on the PYTHONPATH of every child of this process. `os.environ` shows what the program set."""
    _follow_own_variables(hook)
    _follow_subprocesses(hook)
    once_imported("multiprocessing.spawn", functools.partial(_follow_spawning, hook))


def _hooked(variables: Mapping[Any, Any], hook: str) -> dict[str, str]:
    decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    return {**decoded, "PYTHONPATH": with_hook_first(decoded.get("PYTHONPATH"), hook)}


def _follow_own_variables(hook: str) -> None:
    put, unset, execute = os.putenv, os.unsetenv, os.execve

    def putenv(name: Any, value: Any) -> None:
        put(name, with_hook_first(os.fsdecode(value), hook) if os.fsdecode(name) == "PYTHONPATH" else value)

    def unsetenv(name: Any) -> None:
        if os.fsdecode(name) == "PYTHONPATH":
            put(name, hook)
        else:
            unset(name)

    def execve(path: Any, argv: Any, env: Any) -> Any:
        return execute(path, argv, _hooked(env, hook))

    vars(os).update(putenv=putenv, unsetenv=unsetenv, execve=execve)


def _follow_subprocesses(hook: str) -> None:
    popen: Any = subprocess.Popen
    start = popen.__init__

    @functools.wraps(start)
    def start_hooked(process: Any, args: Any, *more: Any, **options: Any) -> None:
        if options.get("env") is not None:
            options["env"] = _hooked(options["env"], hook)
        command = args
        if isinstance(args, (list, tuple)) and not options.get("shell") and not options.get("executable"):
            command = through_launcher([os.fsdecode(word) for word in args], sys.executable, hook)
        start(process, command, *more, **options)
        process.args = args

    popen.__init__ = start_hooked


def _follow_spawning(hook: str, spawn: Any) -> None:
    command_line = spawn.get_command_line

    def hooked_command_line(**options: Any) -> list[str]:
        return through_launcher([os.fsdecode(word) for word in command_line(**options)], sys.executable, hook)

    spawn.get_command_line = hooked_command_line
