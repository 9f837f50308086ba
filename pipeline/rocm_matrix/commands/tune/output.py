"""What `tune` prints: every trial with its reason and trade-offs, and then the answer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rocm_matrix.commands.tune.judge import SettingsChange, SettingsTrial, Tuning
from rocm_matrix.report.terminal import STYLES, Line, paragraph
from rocm_matrix.report.workarounds import describe_reason, describe_workaround
from rocm_matrix.util.text import count, human_size, one_line, some

_INDENT = 10
# Smaller changes of first-call time and memory are not worth a line.
_LEAST_SHARE = 0.2
_LEAST_SECONDS = 0.5


def tuning_lines(tuning: Tuning, columns: int) -> Iterator[Line]:
    """Give the table of trials, and the sentence that sums it up."""
    for trial in tuning.trials:
        mark = ("kept", STYLES["passed"]) if trial.kept else ("not kept", "dim")
        yield [(mark[0].ljust(_INDENT), mark[1]), (one_line(trial.change.label), "bold")]
        for text in _details(trial):
            yield from paragraph(text, columns, _INDENT)
    for workaround in tuning.workarounds:
        yield [("kept".ljust(_INDENT), STYLES["passed"]), (one_line(describe_workaround(workaround)), "bold")]
        yield from paragraph(describe_reason(workaround), columns, _INDENT)
    for call, reason in tuning.uncured.items() if tuning.failing else ():
        yield from paragraph(f"No workaround for {call}: {reason}.", columns)
    if tuning.trials or tuning.workarounds:
        yield []
    if tuning.failing:
        yield from paragraph(f"Still failing: {some(tuning.failing, 8)}.", columns, style=STYLES["failed"])
    yield from paragraph(_answer(tuning), columns, style="bold")


def _answer(tuning: Tuning) -> str:
    kept = SettingsChange(settings=tuning.settings, remove=tuning.remove)
    label = " and ".join(
        filter(None, [kept.label, count(len(tuning.workarounds), "workaround") if tuning.workarounds else ""])
    )
    untried = sum(not trial.finished for trial in tuning.trials)
    out_of_time = f"{untried} of {len(tuning.trials)} trials need a larger --budget."
    if label and untried:
        return f"Keep: {label}. More may help: {out_of_time}"
    if label:
        return f"Keep: {label}"
    if not tuning.trials and tuning.failing:
        return "No workaround was found. `rocm-matrix check` says more of each failure."
    if not tuning.trials:
        return "No fault was seen, and nothing was found to be faster. Name settings with --try NAME=VALUE."
    if untried == len(tuning.trials):
        return "No trial was finished, so there is no answer yet. Give a larger --budget."
    if untried:
        return f"Nothing helped so far, and {out_of_time}"
    return "Nothing helps: keep the settings as they are."


def _details(trial: SettingsTrial) -> Iterator[str]:
    yield trial.reason
    if trial.faster:
        yield f"faster: {_percentages(trial.faster)}"
    if trial.slower:
        yield f"slower: {_percentages(trial.slower)}"
    first = trial.first_call_seconds
    if first and abs(first.trial - first.baseline) > max(_LEAST_SECONDS, _LEAST_SHARE * first.baseline):
        yield f"first calls: {first.baseline:.1f} s -> {first.trial:.1f} s"
    memory = trial.peak_memory_bytes
    if memory and abs(memory.trial - memory.baseline) > _LEAST_SHARE * memory.baseline:
        yield f"peak memory: {human_size(memory.baseline)} -> {human_size(memory.trial)}"
    if trial.kept:
        yield trial.effect


def _percentages(changes: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {percent:+.0f}%" for name, percent in changes.items())


def next_steps(tuning: Tuning, to_unset: Sequence[str], *, applied: bool, written: bool) -> Iterator[str]:
    """Say what is left for the user to do. `to_unset` are their own variables that overrule the answer."""
    if written:
        yield "This is now written into the environment, and applies whenever its Python starts."
    elif not applied and (tuning.settings or tuning.workarounds or set(tuning.remove) - set(to_unset)):
        yield "Nothing was changed. Add --apply to write this into the environment."
    if to_unset:
        yield f"Remove {' and '.join(to_unset)} from your shell or launcher yourself: your own variables always win."
