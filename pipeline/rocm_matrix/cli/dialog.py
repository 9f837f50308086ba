"""Talking with the user of `use` and `setup`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rocm_matrix.cell.plain_start import PlainStart
from rocm_matrix.environment import uv_project
from rocm_matrix.environment.journal import Journal, Recovery
from rocm_matrix.environment.pins import released_packages
from rocm_matrix.environment.settings import read_settings, settings_beside_users, settings_path
from rocm_matrix.environment.startup_hook import CONSTRAINTS_FILE
from rocm_matrix.report import terminal
from rocm_matrix.results.lock import Lock, LockedFile
from rocm_matrix.results.settings import is_known_value, recorded_value
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.shells import command_line, set_variables, usual_shell
from rocm_matrix.util.text import clean, human_size, one_line, short_path, some
from rocm_matrix.wheels.installed import Environment

_RECOVERIES: dict[Recovery, str] = {
    "change-rolled-back": "An earlier change to this environment was cut off, and has now been rolled back.",
    "change-finished": "An earlier change to this environment was cut off before it was verified, and is now kept.",
    "undo-rolled-back": "An earlier undo was cut off, and has now been rolled back.",
    "undo-finished": "An earlier undo was cut off, and has now been finished.",
}


class Dialog:
    """Prints at the terminal's width, and reads the answer from standard input."""

    def __init__(self, *, assume_yes: bool) -> None:
        self._assume_yes = assume_yes

    def say(self, text: str, indent: int = 0) -> None:
        terminal.print_lines(terminal.paragraph(text, terminal.width(), indent))
        sys.stdout.flush()

    def command(self, label: str, words: Sequence[str]) -> None:
        """Print a command after its label, or on a line of its own. It is never wrapped."""
        command = clean(command_line(words, usual_shell()))
        if len(f"{label}: {command}") <= terminal.width():
            print(f"{label}: {command}", flush=True)
        else:
            self.say(f"{label}:")
            print(f"  {command}", flush=True)

    def verbatim(self, line: str) -> None:
        """Print a line that must not be wrapped."""
        print(clean(line), flush=True)

    def progress(self, text: str) -> None:
        """Print a sign of life, which is no part of the answer."""
        print(f"  {one_line(text)}", file=sys.stderr, flush=True)

    def confirm(self) -> None:
        """Ask whether to go on. Raises NoVerdict unless the answer is yes."""
        if self._assume_yes:
            return
        with contextlib.suppress(EOFError):
            if input("Go on? [y/N] ").strip().lower() in ("y", "yes"):
                return
        raise NoVerdict("nothing was changed. Answer yes, or pass --yes.")


def warn(dialog: Dialog, cautions: Iterable[str | None]) -> None:
    for caution in cautions:
        if caution:
            dialog.say(f"Warning: {caution}")


def tell_recovery(dialog: Dialog, journal: Journal) -> None:
    if journal.recovery:
        dialog.say(_RECOVERIES[journal.recovery])


def describe_download(files: Sequence[LockedFile]) -> str:
    """Say how much these files take to download, if none is in the cache. An index may not give a size."""
    remote = [file for file in files if not file.url.startswith("file:")]
    if not remote:
        return "nothing to download"
    size = sum(file.size or 0 for file in remote)
    if any(file.size is None for file in remote if file.role == "set"):
        return f"at least {human_size(size)} to download" if size else "a download of unknown size"
    return f"about {human_size(size)} to download"


def describe_start(start: PlainStart) -> str:
    """Say what a plain `import torch` gets."""
    if start.device is None:
        return start.tag.message
    return f"{start.tag.message} on {start.device.name} ({start.device.gfx})"


def tell_settings(dialog: Dialog, journal: Journal, settings: Mapping[str, str]) -> None:
    if settings:
        dialog.say(f"Settings, in {short_path(settings_path(journal.environment))}:")
    for name, value in settings.items():
        dialog.say(f"{name}={recorded_value(name, value)}", indent=2)


def tell_setting_changes(dialog: Dialog, environment: Environment | None, needed: Mapping[str, str]) -> None:
    """Show what becomes of the settings when the environment gets a set that needs these."""
    old = read_settings(environment) if environment else {}
    new = settings_beside_users(environment, needed) if environment else needed
    for sign, settings in (("-", old.items() - new.items()), ("+", new.items() - old.items())):
        for name, value in sorted(settings):
            dialog.say(f"{sign} setting {name}={recorded_value(name, value)}")
    own = [name for name, value in new.items() if needed.get(name) != value]
    if own:
        dialog.say(f"Your own settings stay: {', '.join(own)}.")


def tell_project_edit(dialog: Dialog, top: Path, lock: Lock, python: str) -> None:
    """Show the edit to the uv project that an environment belongs to, if there is one."""
    pyproject = uv_project.find_project(top)
    if pyproject is None:
        return
    lines = uv_project.changed_lines(pyproject, uv_project.with_wheel_set(pyproject, lock, python))
    if lines:
        dialog.say(f"So that `uv run` keeps this set, {short_path(pyproject)} is edited, and then locked again:")
    for line in lines:
        dialog.verbatim(f"  {line}")


def tell_pins(dialog: Dialog, journal: Journal) -> None:
    """Say plainly which installers keep the set, and where they do not."""
    when = "after you activate the venv again" if (journal.top / "pyvenv.cfg").exists() else "as `python -m uv`"
    constraints = short_path(journal.top / CONSTRAINTS_FILE)
    if " " in constraints:  # uv splits this option at spaces, but not a URL.
        constraints = (journal.top / CONSTRAINTS_FILE).as_uri()
    released = released_packages(journal.environment)
    but = f", apart from {some(released, 6)}, which you unpinned in {CONSTRAINTS_FILE}" if released else ""
    dialog.say(f"Pins: pip always keeps this set{but}. uv keeps it only {when}, or with `-c {constraints}`.")


def tell_shell_commands(dialog: Dialog, settings: Mapping[str, str]) -> None:
    """Give the variables among the settings as a line for each shell."""
    variables = {name: value for name, value in settings.items() if name.isidentifier() and is_known_value(value)}
    if not variables:
        return
    dialog.say("To set the same variables by hand:")
    dialog.verbatim(f"  sh:         {set_variables(variables, 'bash')[0]}")
    dialog.verbatim(f"  PowerShell: {set_variables(variables, 'powershell')[0]}")
    # A space before the ampersand would become part of the value.
    dialog.verbatim(f"  cmd:        {'& '.join(set_variables(variables, 'cmd'))}")


def tell_way_back(dialog: Dialog, journal: Journal) -> None:
    """Say how to undo the last change and, where old packages are kept, what that costs and how to drop them."""
    changes = journal.changes()
    env = ["--env", short_path(journal.top)]
    if changes:
        dialog.command("To undo", ["rocm-matrix", "use", "--undo", *env])
    if any(change.removed for change in changes):
        label = f"The kept old packages take {human_size(journal.kept_size())}. To drop them"
        dialog.command(label, ["rocm-matrix", "use", "--forget", *env])
