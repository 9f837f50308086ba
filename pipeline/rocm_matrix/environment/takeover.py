"""Taking over what the first releases wrote. Their records name the files that they replaced, but not the content.

They also put the pins' full address into pip.conf and the activation scripts, where it does not survive a move.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.environment import edits, pins
from rocm_matrix.environment.edits import Edit
from rocm_matrix.environment.journal import COMMITTED, OLD, JournalEntry
from rocm_matrix.environment.merge import Text
from rocm_matrix.environment.startup_hook import CONSTRAINTS_FILE, SETTINGS_FILE, SKIP
from rocm_matrix.results.settings import is_setting

_SETTINGS_HEADER = (
    "# This environment's Python applies",
    "# Write one NAME=VALUE",
    f"# To start once without them, set {SKIP}",
)
_PINS_URL = re.compile(rb"file://[^\s\"']*/" + re.escape(CONSTRAINTS_FILE.encode()))


class OldFiles(NamedTuple):
    """The files that such a change wrote."""

    #: These hold nothing of the user's, so the kept ones can simply take their place.
    unedited: list[str]
    #: What it did to the others, as far as that can be told.
    edits: list[Edit]
    #: Those of the others in which a line that is taken for ours may be the user's.
    doubtful: list[str]

    @property
    def edited(self) -> list[str]:
        return [edit.path for edit in self.edits]


def sort_files(top: Path, folder: Path, change: JournalEntry) -> OldFiles:
    """Tell our lines from the user's in each file that the change in `folder` exchanged whole."""
    found = OldFiles([], [], [])
    for path in change.files:
        now = Text.of(edits.read(top / path))
        kept = edits.read(folder / OLD / path)
        before = Text.of(kept).lines
        is_untouched = bool(now.lines) and (top / path).stat().st_mtime <= (folder / COMMITTED).stat().st_mtime
        after = [line for line in now.lines if line in before or _may_be_ours(path, line, before, change)]
        is_doubtful = not is_untouched and Path(path).name in (SETTINGS_FILE, *pins.PIP_CONFIGS)
        if is_untouched and path == SETTINGS_FILE:  # A matrix file or `tune --try` can name any variable.
            after = [line for line in now.lines if line in after or not line.startswith("#")]
        if after == now.lines and not is_doubtful:
            found.unedited.append(path)
            continue
        if pins.is_activation_script(Path(path)):  # Any other line that is gone, the user took out.
            kept = now.with_lines(line for line in before if line in after or pins.is_our_script_line(line))
        content = now.with_lines(after)
        found.edits.append(Edit(path=path, before=kept, after=content))
        if is_doubtful:
            found.doubtful.append(path)
    return found


def _may_be_ours(path: str, line: str, before: Sequence[str], change: JournalEntry) -> bool:
    name = Path(path).name
    if name == SETTINGS_FILE:
        variable, equals, _ = line.partition("=")
        return line.startswith(_SETTINGS_HEADER) or (bool(equals) and is_setting(variable))
    if name == CONSTRAINTS_FILE:
        package, _, version = line.partition("==")
        return line == pins.HEADER or change.added.get(package) == version or (not change.added and "+" in version)
    if name in pins.PIP_CONFIGS:  # It was written anew, in configparser's style.
        return line in ("", "[install]") or CONSTRAINTS_FILE in line or _bare(line) in map(_bare, before)
    if pins.is_activation_script(Path(path)):
        return pins.is_our_script_line(line)
    return line == "import site" if name.endswith("._pth") else True


def _bare(line: str) -> str:
    return re.sub(r"[\s=:]", "", line.lower())


def with_pins_found(
    top: Path, planned: Sequence[Edit], remaining: Sequence[JournalEntry], swapped: Collection[str]
) -> tuple[Edit, ...]:
    """Add to an undo's edits, so that the addresses which the `remaining` changes wrote lead to where the pins are."""
    by_path = {edit.path: edit for edit in planned}
    for path in sorted({path for change in remaining for path in change.files} - set(swapped)):
        if Path(path).name not in pins.PIP_CONFIGS and not pins.is_activation_script(Path(path)):
            continue
        url = (top / CONSTRAINTS_FILE).as_uri().encode()
        edit = by_path.get(path) or edits.plan_edit(top, path, edits.read(top / path))
        if edit.after:
            mended = _PINS_URL.sub(url.replace(b"%", b"%%") if path.endswith(".bat") else url, edit.after)
            if mended != edit.after:
                by_path[path] = replace(edit, after=mended)
    return tuple(by_path.values())
