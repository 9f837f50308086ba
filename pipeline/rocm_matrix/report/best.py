"""What `best` prints: the answer first, and then one way to install it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from rocm_matrix.analysis.best import Choice
from rocm_matrix.host.catalog import host_catalog
from rocm_matrix.records import settings
from rocm_matrix.records.handover import settings_to_hand_over
from rocm_matrix.records.results import CellResult, Check
from rocm_matrix.report import recipes, wording
from rocm_matrix.report.answers import subject
from rocm_matrix.report.shells import Shell, command_line, comment
from rocm_matrix.report.terminal import Line, command, paragraph
from rocm_matrix.versions.pairing import COMPANIONS
from rocm_matrix.versions.release import release_within

UNTESTED = "NOT TESTED: this set was only locked, and has not run on a GPU."
_MOST_NOTES = 2


def answer_lines(choice: Choice, source: Path | None, shell: Shell, columns: int) -> Iterator[Line]:
    """Name a GPU's set, say why, and give the command that installs it. `source` holds the set's result."""
    cell = choice.offered
    if choice.checked:
        yield from _checked_environment(choice, choice.checked, columns)
        return
    if cell is None:
        yield from paragraph(f"No wheel set passed for {subject(choice)}: {choice.why}", columns, style="bold")
        return
    title = f"Best for {subject(choice)}" if choice.cell else f"Locked for {choice.gfx} on {cell.os}"
    yield from paragraph(f"{title}: {cell.id}", columns, style="bold")
    for sentence in _why(choice, cell) if choice.cell else [UNTESTED, f"Packages: {_versions(cell)}", driver(cell)]:
        yield from paragraph(sentence, columns, 2)
    words = ["rocm-matrix", "use", cell.id, "--env", "PATH"]
    if source:  # The cell's id alone could mean another day's nightly.
        words[3:3] = ["--from", str(source)]
    yield command("To switch an environment to it", wording.clean(command_line(words, shell)))


def recipe_lines(cell: CellResult, shell: Shell) -> Iterator[Line]:
    """Give the pip commands for one shell, and say where the other forms are."""
    assert cell.lock
    yield [
        (comment(f"Or by hand, in an activated Python {cell.python} environment on {cell.os} ({shell}):", shell), "dim")
    ]
    for line in recipes.commands(cell, "pip", shell, short=True).splitlines():
        yield [(line, "")]
    yield [(comment("With hashes: --format pip, uv or pyproject. For other shells: --shell.", shell), "dim")]


def all_recipes(cell: CellResult) -> dict[str, Any]:
    """Give every form of the commands: per installer and shell, and as a pyproject.toml."""
    assert cell.lock
    forms: dict[str, Any] = {}
    for installer in get_args(recipes.Installer):
        forms[installer] = {shell: recipes.commands(cell, installer, shell) for shell in get_args(Shell)}
    forms["pyproject"] = recipes.pyproject(cell)
    return forms


def as_json(choice: Choice) -> dict[str, Any]:
    """Describe a choice for scripts. `cell` and the recipes are those of a tested set alone."""
    cell = choice.cell
    data: dict[str, Any] = {
        "gfx": choice.gfx,
        "host": choice.host,
        "cell": cell.id if cell else None,
        "why": choice.why,
        "packages": _set_versions(cell) if cell else {},
        "uses": choice.uses,
        "broken": [check.name for check in choice.broken],
        "settings": cell.settings if cell else None,
        "gpu_choice": cell.gpu_choice if cell else None,
        "notes": choice.notes,
    }
    if cell:
        data |= all_recipes(cell)
    if choice.locked:
        facts = {"cell": choice.locked.id, "packages": _set_versions(choice.locked), "driver": driver(choice.locked)}
        data["untested"] = facts | all_recipes(choice.locked)
    return data


def driver(cell: CellResult) -> str:
    """Name the Windows driver that AMD pairs with a cell's release. It is empty on Linux."""
    if cell.os != "windows":
        return ""
    for entry in host_catalog().windows_drivers:
        if cell.release and release_within(cell.release, entry.releases):
            return f"Driver: AMD's {entry.release or entry.package or entry.store} goes with ROCm {cell.release}."
    return f"Driver: see AMD's release notes of ROCm {cell.release or cell.rocm}; the catalog names none."


def _why(choice: Choice, cell: CellResult) -> list[str]:
    sentences = [f"Why: {choice.why}.", wording.uses_sentence(choice.uses)]
    if choice.broken:
        first = choice.broken[0]
        sentences.append(f"Broken: {_names(choice.broken)}: {wording.one_line(first.message, 150)}")
    warnings = [check for check in cell.checks if check.status == "warning"]
    if warnings:
        sentences.append(f"Warning: {_names(warnings)}: {wording.one_line(warnings[0].message, 150)}")
    sentences += [f"Note: {note}." for note in choice.notes[:_MOST_NOTES]]
    sentences.append(f"Packages: {_versions(cell)}")
    in_effect = settings_to_hand_over(cell)
    if in_effect:
        sentences.append(f"Settings: {settings.describe(in_effect)}")
    if cell.runs_as:
        sentences.append(f"It needs HSA_OVERRIDE_GFX_VERSION, as it ran as {cell.runs_as}.")
    day = cell.started[:10] if cell.started else "an unknown day"
    sentences.append(f"Checks: {cell.suite or 'default'}, on {day}.")
    return sentences


def _checked_environment(choice: Choice, cell: CellResult, columns: int) -> Iterator[Line]:
    yield from paragraph(f"Your own environment {cell.status} on {subject(choice)}.", columns, style="bold")
    yield from paragraph(f"Packages: {_versions(cell)}", columns, 2)
    yield from paragraph(wording.uses_sentence(choice.uses), columns, 2)
    if choice.exit_code == 0:
        advice = "There is nothing to install. To see whether another set is faster, start `rocm-matrix run`."
    else:
        advice = f"{choice.why}. To look for a set that works, start `rocm-matrix setup --env PATH`."
    yield from paragraph(advice, columns)


def _names(checks: Sequence[Check]) -> str:
    return wording.some([check.name for check in checks])


def _versions(cell: CellResult) -> str:
    return ", ".join(f"{name} {cell.packages[name]}" for name in ("torch", *COMPANIONS) if name in cell.packages)


def _set_versions(cell: CellResult) -> dict[str, str]:
    return {file.name: file.version for file in cell.lock.wheel_set} if cell.lock else {}
