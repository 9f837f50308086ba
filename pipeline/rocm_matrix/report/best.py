"""Each GPU's best wheel set in words: the answer first, and then one way to install it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from rocm_matrix.host.catalog import host_catalog
from rocm_matrix.matrix.cell import CPU, CUDA, ENV
from rocm_matrix.matrix.pairing import COMPANIONS
from rocm_matrix.matrix.versions import release_within
from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.report import recipes, wording
from rocm_matrix.report.changes import describe_differences
from rocm_matrix.report.terminal import Line, command, paragraph
from rocm_matrix.report.verdict import describe_doubt
from rocm_matrix.results.best import Choice, Duel, best_per_gpu, has_only_known_failures, is_release
from rocm_matrix.results.evidence import ran, same_wheels
from rocm_matrix.results.settings import needed_settings, same_settings, setting_changes
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.types import UNKNOWN_GPU, CellResult, Check, Results
from rocm_matrix.util.shells import Shell, command_line, comment
from rocm_matrix.util.text import assignments, clean, one_line, some

UNTESTED = "NOT TESTED: this set was only locked, and has not run on a GPU."
_MOST_NOTES = 2
_MOST_REASONS = 5
_NOT_AMD = {
    UNKNOWN_GPU: "the GPU whose target is unknown",
    CPU: "the CPU (no ROCm cell ran, so this says nothing of any GPU)",
    CUDA: "a GPU that is not AMD's",
}


def answer_lines(choice: Choice, source: Path | None, shell: Shell, columns: int) -> Iterator[Line]:
    """Name a GPU's set, say why, and give the command that installs it. `source` holds the set's result."""
    cell = choice.offered
    if choice.checked:
        yield from _checked_environment(choice, choice.checked.result, columns)
        return
    if cell is None:
        yield from paragraph(f"No wheel set passed for {subject(choice)}: {why(choice)}", columns, style="bold")
        return
    title = f"Best for {subject(choice)}" if choice.cell else f"Locked for {choice.gfx} on {cell.os}"
    yield from paragraph(f"{title}: {cell.id}", columns, style="bold")
    for sentence in _facts(choice, cell) if choice.cell else [UNTESTED, f"Packages: {_versions(cell)}", driver(cell)]:
        yield from paragraph(sentence, columns, 2)
    words = ["rocm-matrix", "use", cell.id, "--env", "PATH"]
    if source:  # The cell's id alone could mean another day's nightly.
        words[3:3] = ["--from", str(source)]
    yield command("To switch an environment to it", clean(command_line(words, shell)))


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
    judged = choice.best or choice.checked
    data: dict[str, Any] = {
        "gfx": choice.gfx,
        "host": choice.host,
        "cell": cell.id if cell else None,
        "why": why(choice),
        "packages": _set_versions(cell) if cell else {},
        "uses": choice.uses,
        "avoid": list(dict.fromkeys(check.avoid for check in judged.checks if check.is_limit)) if judged else [],
        "skipped": [check.name for check in judged.result.left_out] if judged else [],
        "broken": [check.name for check in choice.best.failures] if choice.best else [],
        "intermittent": [check.name for check in judged.intermittent] if judged else [],
        "settings": cell.settings if cell else None,
        "gpu_choice": cell.gpu_choice if cell else None,
        "notes": [*cautions(choice), *_settings_notes(choice)],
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


def _facts(choice: Choice, cell: CellResult) -> list[str]:
    return [f"Why: {why(choice)}.", wording.uses_sentence(choice.uses), *caveats(choice, cell), *conditions(cell)]


def caveats(choice: Choice, cell: CellResult) -> list[str]:
    """Return what to know before installing the chosen set, whose result is `cell`, as sentences."""
    checks = choice.best.checks if choice.best else []
    sentences = wording.reservations(cell, checks)
    broken = [check for check in checks if check.status == "failed" and not check.is_limit]
    sentences += [f"Broken: {each}" for each in _by_message(broken)]
    sentences += [
        f"Warning: {each}" for each in _by_message([each for each in cell.checks if each.status == "warning"])
    ]
    sentences += [f"Note: {note}." for note in (*cautions(choice), *_settings_notes(choice)[:_MOST_NOTES])]
    if cell.runs_as:
        sentences.append(f"It needs HSA_OVERRIDE_GFX_VERSION, as it ran as {cell.runs_as}.")
    return sentences


def conditions(cell: CellResult) -> list[str]:
    """Return what was tested, with which settings and when, as sentences."""
    sentences = [f"Packages: {_versions(cell)}"]
    in_effect = needed_settings(cell)
    if in_effect:
        sentences.append(f"Settings: {assignments(in_effect)}")
    day = cell.started[:10] if cell.started else "an unknown day"
    sentences.append(f"Checks: {cell.suite or 'default'}, on {day}.")
    return sentences


def _checked_environment(choice: Choice, cell: CellResult, columns: int) -> Iterator[Line]:
    yield from paragraph(f"Your own environment {cell.status} on {subject(choice)}.", columns, style="bold")
    yield from paragraph(f"Packages: {_versions(cell)}", columns, 2)
    for sentence in (wording.uses_sentence(choice.uses), *wording.reservations(cell, cell.checks)):
        yield from paragraph(sentence, columns, 2)
    if choice.exit_code == 0:
        advice = "There is nothing to install. To see whether another set is faster, start `rocm-matrix run`."
    else:
        advice = f"{why(choice)}. To look for a set that works, start `rocm-matrix setup --env PATH`."
    yield from paragraph(advice, columns)


def _by_message(checks: Sequence[Check]) -> list[str]:
    """Describe the first few problems, each with its own message, and name the rest."""
    names_by_message: dict[str, list[str]] = {}
    for check in checks:
        names_by_message.setdefault(one_line(check.message, 150), []).append(check.name)
    groups = list(names_by_message.items())
    described = [f"{some(names)}: {message}" for message, names in groups[:_MOST_REASONS]]
    rest = [name for _, names in groups[_MOST_REASONS:] for name in names]
    return [*described, f"also {some(rest)}"] if rest else described


def _versions(cell: CellResult) -> str:
    return ", ".join(f"{name} {cell.packages[name]}" for name in ("torch", *COMPANIONS) if name in cell.packages)


def _set_versions(cell: CellResult) -> dict[str, str]:
    return {file.name: file.version for file in cell.lock.wheel_set} if cell.lock else {}


def answers(results: Results, uses: Sequence[Use] = ()) -> list[Choice]:
    """Return the choice for each GPU on which a wheel set ran. The CPU is only the control, and gets none."""
    with_sets = {cell.gfx_label for cell in results.cells if ran(cell) and cell.channel != ENV}
    return [choice for choice in best_per_gpu(results, uses) if choice.gfx in with_sets and choice.gfx != CPU]


def why(choice: Choice) -> str:
    """Give the reason for a choice, without a full stop."""
    if choice.best:
        return _why_best(choice, choice.best)
    if choice.checked and choice.exit_code == 0:
        return f"your own environment {'passed' if choice.checked.passed else 'does what was asked for'}"
    if choice.checked:
        reason = choice.checked.result.reason or describe_doubt(choice.checked)
        return reason or "the checks that ran do not cover what was asked for"
    if choice.locked:
        return "its sets were only locked"
    if not choice.results:
        return "none of its cells ran"
    return "; ".join(_why_not(cell, choice) for cell in choice.results[:_MOST_REASONS])


def _why_not(cell: CellResult, choice: Choice) -> str:
    reason = "; ".join(_by_message(cell.failures)) if len(cell.failures) > 1 else cell.reason
    if cell.status == "passed":
        doubts = [describe_doubt(each) for each in choice.standings if each.result is cell and each.failures]
        reason = f"but does not show that {', '.join(choice.asked)} works" if choice.asked else ""
        if doubts:
            reason = f"but {doubts[0]}"
    return f"{cell.id} {cell.status} {reason}".strip()


def _why_best(choice: Choice, best: Standing) -> str:
    asked = choice.asked
    served = ", ".join(best.served(asked or USES))
    if choice.won:
        return _why_it_won(best.result, choice.won)
    if not served and has_only_known_failures(best):
        return "no set passed every check, but a policy has waived each failure of this one as a known fault"
    if not best.serves(asked):
        lacking = f"works for all of {', '.join(asked)}" if asked else "passed every check"
        if not asked and any(each.passed for each in choice.standings):
            lacking = "passed the checks of every use"
        return f"no set {lacking}, and none works for more uses than this one: {served}"

    merit = f"worked for {served}" if asked else "passed"
    if not asked and not best.passed:
        merit = "worked for every use, within limits"
    if choice.duels:
        kind = "release" if is_release(best.result) else "build"
        newest = f"it is the newest {kind} of the {len(choice.duels) + 1} sets that {merit}"
        return newest if _trade_offs(choice) else f"{newest}, and no other passes more or is faster"
    rivals = [each for each in choice.standings if each.serves(asked)]
    if len(rivals) > 1:
        return (
            f"of the {len(rivals)} sets that {merit}, it has the fewest uses that are limited, slow, broken or untested"
        )
    return f"it is the only set that {merit}"


def _why_it_won(winner: CellResult, duel: Duel) -> str:
    if len(duel.gained) > len(duel.lost):
        return f"it passes more than {duel.other.id}: {', '.join(duel.gained)}"
    subject = "it is" if same_settings(winner, duel.other) else "its settings make the same wheels"
    extent = "on the whole" if _rates(duel, faster=False) else "beyond the noise, and slower in nothing"
    return f"{subject} faster than {duel.other.id} {extent}: {_rates(duel, faster=True)}"


def _trade_offs(choice: Choice) -> list[str]:
    """Say where another set of the same rank does better than the chosen one, the largest loss first."""
    sentences = []
    for duel in sorted(choice.duels, key=lambda duel: duel.speed):
        losses = []
        if _rates(duel, faster=False):
            losses.append(f"is slower in {_rates(duel, faster=False)}")
        if duel.lost:
            losses.append(f"does not pass {some(duel.lost)}")
        if losses:
            gains = f", and is faster in {_rates(duel, faster=True)}" if _rates(duel, faster=True) else ""
            sentences.append(f"against {duel.other.id}, it {' and '.join(losses)}{gains}")
    return sentences


def _rates(duel: Duel, *, faster: bool) -> str:
    moved = {name: percent for name, percent in duel.rates.items() if (percent > 0) == faster}
    largest_first = sorted(moved, key=lambda name: -abs(moved[name]))
    return some((f"{name} by {abs(moved[name]):.0f}%" for name in largest_first), _MOST_REASONS)


def cautions(choice: Choice) -> list[str]:
    """List what speaks against the chosen set: its other results, and what it gives up against other sets."""
    if choice.best is None:
        return []
    best = choice.best.result
    notes = [describe_doubt(choice.best)]
    if choice.failed_in_environment:
        failed = some(choice.failed_in_environment, _MOST_REASONS)
        notes.append(f"in your own environment, the same torch failed {failed}")
    if any(cell.id == best.id and cell.status == "error" and cell.run > best.run for cell in choice.results):
        notes.append("a later run of this cell ended in an error, which says nothing of the wheels")
    return [note for note in (*notes, *_trade_offs(choice)[:_MOST_NOTES]) if note]


def _settings_notes(choice: Choice) -> list[str]:
    """Say how the chosen set's settings differ from those of the others."""
    if choice.cell is None:
        return []
    notes = []
    for other in (each.result for each in choice.standings):
        changes = setting_changes(choice.cell, other)
        if changes:
            doubt = ", so a difference between the two may not come from the wheels"
            note = f"{other.id} ran with other settings ({describe_differences(changes)})"
            notes.append(note if same_wheels(choice.cell, other) else note + doubt)
    return list(dict.fromkeys(notes))


def subject(choice: Choice) -> str:
    """Name the GPU and the host that a choice is for."""
    gpu = _NOT_AMD.get(choice.gfx, choice.gfx)
    if choice.host:
        return f"{gpu} on {choice.host}"
    return gpu
