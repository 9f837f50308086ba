"""Commands for people to paste. Every word stays one word, whatever it holds."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from typing import Literal

Shell = Literal["bash", "powershell"]


def quoted(word: str, shell: Shell) -> str:
    if shell == "bash":
        return shlex.quote(word)
    if re.fullmatch(r"--?[a-z-]+|[A-Za-z][\w./:\\-]*", word, re.ASCII):
        return word
    return powershell_string(word)


def powershell_string(text: str) -> str:
    # PowerShell also ends a string at a typographic quote, and may rewrite a bare 7.10 as a number.
    return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", text) + "'"


def command_line(words: Iterable[str], shell: Shell) -> str:
    return " ".join(quoted(word, shell) for word in words)


def long_command(start: str, words: Iterable[str], shell: Shell) -> str:
    """A word per line."""
    return (" \\\n  " if shell == "bash" else " `\n  ").join([start, *(quoted(word, shell) for word in words)])


def set_variable(name: str, value: str, shell: Shell) -> str:
    return f"export {name}={shlex.quote(value)}" if shell == "bash" else f"$env:{name} = {powershell_string(value)}"
