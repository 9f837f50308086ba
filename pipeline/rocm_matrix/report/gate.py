"""The gate's rulings and its verdict in words."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rocm_matrix.report.changes import describe_change
from rocm_matrix.report.verdict import describe_gap, describe_void_pass, gpu_caveat
from rocm_matrix.results.evidence import torch_version
from rocm_matrix.results.gate import Judgement
from rocm_matrix.results.gate.proposal import waivable
from rocm_matrix.results.gate.release import build_age_days
from rocm_matrix.results.gate.rulings import Rule, Ruling
from rocm_matrix.results.signoff import Effect, Remark
from rocm_matrix.results.types import CellResult
from rocm_matrix.results.waivers import Miss, why_not_covered
from rocm_matrix.util.text import assignments, count, one_line, some

_MOST_NAMED = 4
_RUN_AGAIN = "Run the cell again"
_ONE_BUILD = "a release is one build, but"
_GPUS = "the host has {gpus.on_host} GPUs of this target, and torch sees {gpus.seen}"
#: The placeholders are a ruling's facts, and `result` is the result that it is about.
SENTENCES: dict[Rule, str] = {
    "never-reported": "missing: never reported",
    "no-verdict": "{result.status}: {result.reason}",
    "void-pass": "its pass does not count: {void}",
    "only-resolved": "only resolved, by {result.action}, and the gate needs {level}",
    "cell-failed": "failed: {result.reason}",
    "check-failed": "{check}",
    "stage-failed": "{check} (this cannot be waived: no check ran after it)",
    "tests-aborted": "{check} (this cannot be waived: it did not get through its tests)",
    "tests-stopped-early": (
        "{check} (no waiver of a test covers this, as it stops at a failure: run it without -x or --maxfail)"
    ),
    "checks-left-open": "no outcome for {names}; a waiver does not cover that",
    "cell-left-open": "no outcome for the rest of the cell; a waiver does not cover that",
    "later-run": (
        "a later run does not undo the failure of run {run}. To discard that run, remove its folder, which may be "
        "under earlier-runs/, any merge of it, and its night in a --history-dir"
    ),
    "required-check-absent": "the required check {name} did not run",
    "required-check-not-passed": "{check} (a required check)",
    "required-variants-absent": "the required check {name} ran without {variants}. Run the whole suite",
    "rate-absent": "{name} was not measured, and the policy requires {least:g}",
    "rate-too-low": "{name} reached {rate.median:.4g} {rate.unit}, and the policy requires {least:g}",
    "all-tests-skipped": "{name} shows nothing, as every test was skipped",
    "no-tests-reported": "{name} shows nothing, as it reported no test",
    "no-device-code": "the audit could read no device code. Run the cell on its GPU",
    "audit-warned": "{check}",
    "ran-under-override": "ran as {result.runs_as}, under HSA_OVERRIDE_GFX_VERSION",
    "hash-missing": "not every wheel's hash is on record",
    "checks-left-out": "--skip left out {names}, so nothing shows that they pass",
    "passed-on-retry": "passed only on a retry: {names}",
    "warned": "warning from {names}",
    "other-version": "tested {package} {version}, but the matrix file pins {pin}",
    "one-device-wheel": f"it ran with one target's device wheel, but the matrix file sets device-all. {_RUN_AGAIN}",
    "variable-missing": "it never ran with {name}={value}, which the matrix file sets. " + _RUN_AGAIN,
    "variable-unrecorded": (
        "the matrix file has changed, and the result does not record whether {name} was set. Run it again"
    ),
    "requirement-missing": "the project's requirement {requirement} was never installed. " + _RUN_AGAIN,
    "command-missing": "the project's command `{command}` never ran. " + _RUN_AGAIN,
    "command-on-other-gpus": "the project's command `{command}` never ran with gpus = {gpus}. " + _RUN_AGAIN,
    "command-lacks-gpus": (
        "the project's command `{command}` never ran, as it needs {gpus} GPUs. Run the cell on a host that has them"
    ),
    "commands-not-run": "{missing} of the project's {required} commands never ran",
    "inherited-settings": "ran with settings that the matrix file does not name: {settings}",
    "fewer-checks-than-asked": "only {ran} ran, not {asked}, as [run] asks",
    "fewer-checks-than-usual": "only {ran} ran, not {asked}",
    "gpus-missed": f"{_GPUS}. No variable explains that",
    "gpus-hidden": f"{_GPUS}, as the others are hidden from it",
    "too-few-gpus": "the policy requires {required} GPUs, and no run tested more than {most}",
    "not-each-gpu": "it ran on one of several GPUs, not on each, as [run] asks",
    "host-absent": "the policy requires the host {host}, and it has no full run of this cell",
    "too-few-hosts": "{required} hosts are required, by `hosts` or [runners], and it ran in full only on {names}",
    "host-idle": "run {run} tested no GPU: {reason}. Repair the host and run it again, or remove its results",
    "result-undated": "the result has no date, so its age is unknown",
    "result-too-old": "the result is {days:.1f} days old, and the policy allows {most:g}",
    "result-from-the-future": "the result is dated {result.started}, in the future. Check that host's clock",
    "build-undated": "torch {torch} carries no date, so its age was not judged",
    "build-too-old": "torch {torch} is {days} days old, and the policy allows {most:g}",
    "no-baseline": "there is no baseline, so speed was not judged",
    "own-baseline": "the baseline holds this very result, so it was compared with itself",
    "slower": "{name} is slower than the baseline: {change}",
    "perhaps-slower": "{name} may be slower than the baseline, {change}",
    "feature-lost": "a feature was lost: {name} {change}",
    "rate-not-compared": "against the baseline: {name}: {change}",
    "no-rate-compared": (
        "no benchmark could be compared with the baseline. That takes the same target, device and work. "
        "Add such a result to the baseline, or waive `{name}`, which excuses only this"
    ),
    "other-settings": "its settings differ from the baseline's: {change}",
    "mixed-candidates": _ONE_BUILD + ' {builds}. Select one, as with rocm = "10.1.0rc2", and remove the other results',
    "mixed-builds": _ONE_BUILD + " {builds}. Pin one, and remove the other results",
    "mixed-versions": "the cells have different versions of torch: {builds}",
    "rebuilt-file": f"{_ONE_BUILD} the results have different bytes under this name",
    "pattern-unmatched": "matches no cell with {axis} {value}. Add one to the matrix, or change the pattern",
    "value-absent": "no result has {axis} {value}",
    "waiver-expired": "the waiver of {name} expired on {day}. Renew or remove it",
    "waiver-unmatched": "no result has the waived check {name}. Check its name and its cells",
    "waiver-unneeded": "{name} now passes in {names}. Narrow or remove the waiver",
    "waivers-file-absent": "there is no file {name}, so it waives nothing",
    "unreadable": "{reason}",
    "not-required": "{result.status}, but not required: {result.reason}",
    "other-matrix-file": "some results come from another matrix file, or another version of this one",
    "several-commits": "the results come from {number} different commits: {names}",
    "nothing-required": "no cell is required, so nothing was shown",
    "left-open": "{gap}",
    "signoff-failed": "it did not pass: {summary}",
    "failed-since": "the same wheels failed in run {result.run}, which the sign-off does not cover: {result.reason}",
    "file-unhashed": "the sign-off has no hash for it, because it was never fetched",
    "file-changed": "its bytes differ from those that were signed: sha256 {digest}",
    "file-unsigned": "it is not in the sign-off",
    "tool-unrecorded": "it only builds the `rocm` sdist, and this sign-off does not record such files",
    "cell-unsigned": "this cell is not in the sign-off",
    "lock-changed": "its lock names other files than those that were signed",
    "locked-file-missing": "the wheelhouse lacks the file with the bytes that its lock names",
    "signed-cell-missing": "it was signed, and is not in this wheelhouse",
    "signed-file-missing": "it was signed, and is missing",
}
#: Why a waiver of the check does not lift a ruling.
_MISSES: dict[Miss, str] = {
    "not-its-name": "the waiver of {waiver.check} does not cover this: it needs a waiver of its own name",
    "other-kind": "its waiver covers only `{kinds}`, and this is `{fault.kind}`",
    "other-diagnosis": "its waiver covers another exception: this one's diagnosis is `{fault.diagnosis}`",
    "worse": "this is `{fault.kind}`, and was `{fault.worse_than}`. A waiver covers that only if its `failure` says so",
    "too-slow": "its waiver covers only a rate of at least {waiver.min_rate:g}",
}


def _describe_builds(builds: Sequence[Sequence[CellResult]]) -> str:
    parts = []
    for same_version in builds:
        tests = sorted(f"the {result.action} of {result.gfx}" for result in same_version)
        parts.append(f"torch {torch_version(same_version[0])} was in {some(tests, _MOST_NAMED)}")
    return "; ".join(parts)


#: How to write the facts that are more than a word or a number, by their names.
_WRITERS: dict[str, Callable[[Any], str]] = {
    "builds": _describe_builds,
    "change": describe_change,
    "check": lambda check: f"{check.name} {check.status}: {check.message}".removesuffix(": "),
    "gap": describe_gap,
    "level": lambda level: "an audit" if level == "audit" else "a run on the device",
    "names": ", ".join,
    "ran": " and ".join,
    "settings": assignments,
    "variants": lambda variants: some(variants, _MOST_NAMED),
}


def in_words(rulings: Iterable[Ruling]) -> list[Remark]:
    """Write each ruling as a remark. Those that read alike are told once."""
    return list(dict.fromkeys(map(_remark, rulings)))


def _remark(ruling: Ruling) -> Remark:
    about = ruling.about
    if not isinstance(about, CellResult):
        return Remark(effect=ruling.effect, about=about, text=sentence(ruling))
    place = f"on {about.host.name}: " if about.host else ""
    return Remark(effect=ruling.effect, about=about.id, text=place + sentence(ruling) + _of_its_waiver(ruling, about))


def sentence(ruling: Ruling) -> str:
    """Write what a ruling found, without its cell, host and waiver."""
    facts = {name: _WRITERS[name](value) if name in _WRITERS else value for name, value in ruling.facts.items()}
    if isinstance(ruling.about, CellResult):
        facts |= {"result": ruling.about, "void": describe_void_pass(ruling.about)}
    return SENTENCES[ruling.rule].format_map(facts)


def _of_its_waiver(ruling: Ruling, result: CellResult) -> str:
    waiver = ruling.waiver
    if waiver is None:
        return ""
    miss = why_not_covered(ruling.fault, result, waiver) if ruling.fault else None
    if miss is None:
        return f" (waived until {waiver.expires}: {waiver.reason} {waiver.link})"
    return f" ({_MISSES[miss].format(waiver=waiver, fault=ruling.fault, kinds='` or `'.join(waiver.failure))})"


def count_remarks(rulings: Iterable[Ruling], effect: Effect) -> int:
    return len(in_words(ruling for ruling in rulings if ruling.effect == effect))


def summary(judgement: Judgement, news: str = "") -> str:
    """Write the gate's verdict, on one line. `news` is a sentence on what newly blocks it."""
    parts = [f"{title(judgement)}{'.' if judgement.passed else ':'}", news, details(judgement)]
    return " ".join(filter(None, parts))


def title(judgement: Judgement) -> str:
    return "Qualified" if judgement.passed else "Not qualified"


def details(judgement: Judgement) -> str:
    """Write what follows the title: the numbers, the builds, and what narrowed the evidence."""
    needs = judgement.needs
    if judgement.passed:
        by_audit = sum(need.level == "audit" for need in needs)
        waived = count_remarks(judgement.rulings, "waived")
        sentences = [f"Required cells: {len(needs) - by_audit} run, {by_audit} by audit. Waived: {waived}."]
    else:
        blocking = f"{count_remarks(judgement.rulings, 'blocks')} blocking"
        checks = [ruling.fault.check for ruling in waivable(judgement) if ruling.fault]
        if checks:
            blocking += f", with faults in {some(one_line(check, 100) for check in checks)}"
        sentences = [f"{blocking}. Required cells: {len(needs)}."]

    tested = builds(judgement)
    if tested:
        sentences.append(f"{'Build' if len(tested) == 1 else 'Builds'}: {some(tested, _MOST_NAMED)}.")
    if judgement.gate.narrowed_by:
        sentences.append(_narrowing(judgement))
    return " ".join(filter(None, [*sentences, gpu_caveat(judgement.verdict)]))


def builds(judgement: Judgement) -> list[str]:
    """List the versions of torch that were tested, with the age of each nightly."""
    described = set()
    for result in filter(torch_version, judgement.tested):
        days = build_age_days(result, judgement.now)
        described.add(f"torch {torch_version(result)}" + ("" if days is None else f" ({count(days, 'day')} old)"))
    return sorted(described)


def _narrowing(judgement: Judgement) -> str:
    options = judgement.gate.narrowed_by
    text = f"The cells were chosen by {options}."
    if judgement.left_out:
        text = f"Narrowed by {options}, which leaves out {some(judgement.left_out, _MOST_NAMED)}."
    if judgement.with_other_inputs:
        cells = some(judgement.with_other_inputs, _MOST_NAMED)
        text += f" That sets aside the file's pins or variables for {cells}."
    return text
