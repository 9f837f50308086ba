"""Commands for people to paste. Every word stays one word, whatever it holds."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Literal

#: `bash` stands for any POSIX shell. Commands for `cmd` are for its prompt: a batch file reads `%` in another way.
Shell = Literal["bash", "powershell", "cmd"]
_PLAIN_WORD = re.compile(r"--?[a-z-]+|[A-Za-z][\w./:\\-]*", re.ASCII)
_LINE_CONTINUATIONS: dict[Shell, str] = {"bash": " \\\n  ", "powershell": " `\n  ", "cmd": " ^\n  "}


def quoted(word: str, shell: Shell) -> str:
    """Write a word so that the shell passes it on unchanged."""
    if shell == "bash":
        return shlex.quote(word)
    if _PLAIN_WORD.fullmatch(word):
        return word
    if shell == "cmd":
        return _cmd_string(word)
    return powershell_string(word)


def powershell_string(text: str) -> str:
    # PowerShell also ends a string at a typographic quote, and may rewrite a bare 7.10 as a number.
    return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", text) + "'"


def _cmd_string(text: str) -> str:
    inside = text.replace('"', '""')
    if inside.endswith("\\"):  # The program would take the closing quote for an escaped one.
        inside += "\\"
    if text.count("%") > 1:  # Two would enclose a variable's name even within quotes, where no caret escapes them.
        return _cmd_escaped(f'"{inside}"')
    return f'"{inside}"'


def _cmd_escaped(text: str) -> str:
    """Put a caret before each character that means something to cmd."""
    return re.sub(r'([\^&|<>()%"])', r"^\1", text)


def command_line(words: Iterable[str], shell: Shell) -> str:
    return " ".join(quoted(word, shell) for word in words)


def long_command(start: str, words: Iterable[str], shell: Shell) -> str:
    """Write a command with one word on each further line."""
    lines = [start, *(quoted(word, shell) for word in words)]
    return _LINE_CONTINUATIONS[shell].join(lines)


def set_variable(name: str, value: str, shell: Shell) -> str:
    """Write the command that sets a variable for the rest of the session."""
    if shell == "bash":
        return f"export {name}={shlex.quote(value)}"
    if shell == "powershell":
        return f"$env:{name} = {powershell_string(value)}"
    return f"set {name}={_cmd_escaped(value)}"


def set_variables(variables: Mapping[str, str], shell: Shell) -> list[str]:
    """Write the lines that set several variables, as few as the shell allows."""
    commands = [set_variable(name, value, shell) for name, value in variables.items()]
    if shell == "cmd" or not commands:
        return commands
    return ["; ".join(commands)]


def comment(text: str, shell: Shell) -> str:
    return f"rem {text}" if shell == "cmd" else f"# {text}"


def shell_for(system: str) -> Shell:
    """Give the usual shell of an operating system."""
    return "powershell" if system.lower().startswith("windows") else "bash"


def usual_shell() -> Shell:
    """Return the shell that this host's user most likely types into."""
    return "powershell" if sys.platform == "win32" else "bash"
