"""Talking with the user of `use` and `setup`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence

from rocm_matrix.errors import NoVerdict
from rocm_matrix.report import terminal, wording
from rocm_matrix.report.shells import command_line


class TerminalDialog:
    """Prints at the terminal's width, and reads the answer from standard input."""

    def __init__(self, *, assume_yes: bool) -> None:
        self._assume_yes = assume_yes

    def say(self, text: str, indent: int = 0) -> None:
        terminal.print_lines(terminal.paragraph(text, terminal.width(), indent))
        sys.stdout.flush()

    def command(self, label: str, words: Sequence[str]) -> None:
        """Print a command after its label, or on a line of its own. It is never wrapped."""
        command = wording.clean(command_line(words, terminal.usual_shell()))
        if len(f"{label}: {command}") <= terminal.width():
            print(f"{label}: {command}", flush=True)
        else:
            self.say(f"{label}:")
            print(f"  {command}", flush=True)

    def verbatim(self, line: str) -> None:
        print(wording.clean(line), flush=True)

    def progress(self, text: str) -> None:
        print(f"  {wording.one_line(text)}", file=sys.stderr, flush=True)

    def confirm(self) -> None:
        if self._assume_yes:
            return
        with contextlib.suppress(EOFError):
            if input("Go on? [y/N] ").strip().lower() in ("y", "yes"):
                return
        raise NoVerdict("nothing was changed. Answer yes, or pass --yes.")
