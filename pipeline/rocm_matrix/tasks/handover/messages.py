"""What `use` and `setup` both tell the user."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from rocm_matrix.records.handover import is_known_value
from rocm_matrix.records.lock import LockedFile
from rocm_matrix.report.shells import set_variables
from rocm_matrix.tasks.handover.history import History, Recovery
from rocm_matrix.tasks.handover.plain_start import PlainStart
from rocm_matrix.text import human_size
from rocm_matrix.wheels.settings_file import settings_path
from rocm_matrix.wheels.startup_hook import CONSTRAINTS_FILE

_RECOVERIES: dict[Recovery, str] = {
    "change-rolled-back": "An earlier change to this environment was cut off, and has now been rolled back.",
    "change-finished": "An earlier change to this environment was cut off before it was verified, and is now kept.",
    "undo-rolled-back": "An earlier undo was cut off, and has now been rolled back.",
    "undo-finished": "An earlier undo was cut off, and has now been finished.",
}


class Dialog(Protocol):
    """The user's terminal."""

    def say(self, text: str, indent: int = 0) -> None:
        """Print a paragraph."""

    def command(self, label: str, words: Sequence[str]) -> None:
        """Print a command to copy."""

    def verbatim(self, line: str) -> None:
        """Print a line that must not be wrapped."""

    def progress(self, text: str) -> None:
        """Print a sign of life, which is no part of the answer."""

    def confirm(self) -> None:
        """Ask whether to go on. Raises `NoVerdict` unless the answer is yes."""


def warn(dialog: Dialog, cautions: Iterable[str | None]) -> None:
    for caution in cautions:
        if caution:
            dialog.say(f"Warning: {caution}")


def tell_recovery(dialog: Dialog, history: History) -> None:
    if history.recovery:
        dialog.say(_RECOVERIES[history.recovery])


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


def tell_settings(dialog: Dialog, history: History, settings: Mapping[str, str]) -> None:
    if settings:
        dialog.say(f"Settings, in {short_path(settings_path(history.environment))}:")
    for name, value in settings.items():
        dialog.say(f"{name}={value}", indent=2)


def tell_pins(dialog: Dialog, history: History) -> None:
    """Say plainly which installers keep the set, and where they do not."""
    when = "after you activate the venv again" if (history.top / "pyvenv.cfg").exists() else "as `python -m uv`"
    constraints = short_path(history.top / CONSTRAINTS_FILE)
    if " " in constraints:  # uv splits this option at spaces, but not a URL.
        constraints = (history.top / CONSTRAINTS_FILE).as_uri()
    dialog.say(f"Pins: pip always keeps this set. uv keeps it only {when}, or with `-c {constraints}`.")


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


def tell_way_back(dialog: Dialog, history: History) -> None:
    """Say how to undo the last change and, where old packages are kept, what that costs and how to drop them."""
    changes = history.changes()
    env = ["--env", short_path(history.top)]
    if changes:
        dialog.command("To undo", ["rocm-matrix", "use", "--undo", *env])
    if any(change.removed for change in changes):
        label = f"The kept old packages take {human_size(history.kept_size())}. To drop them"
        dialog.command(label, ["rocm-matrix", "use", "--forget", *env])


def short_path(path: Path) -> str:
    """Give a path from the current folder, if it is inside that."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)
