"""The wording that all reports share, so that none of them claims more than another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import CPU, CUDA
from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.report.workarounds import describe_costly_call, describe_workaround, worth_showing
from rocm_matrix.results.check_id import PROJECT
from rocm_matrix.results.evidence import bears_on
from rocm_matrix.results.types import Benchmark, BugLink, CellResult, Check, Fitness, KnownFailure
from rocm_matrix.results.waivers import is_known
from rocm_matrix.util.shells import Shell, command_line, shell_for
from rocm_matrix.util.text import assignments, clean, human_size, some

#: What each mark means, worst first. A mark is a cell's status, or `known` or `warning` where that says more.
MEANINGS = {
    "failed": "the wheels are at fault, unless only a project's own tests failed",
    "error": "no verdict: the host, the network or this tool is at fault",
    "known": "failed, but only in checks that the policy waives",
    "warning": "passed, but with a warning or a flaky check",
    "passed": "ran on the device that it names, and was right",
    "resolved": "no fault was found, but it was not run on a GPU",
    "unavailable": "the index has no complete wheel set",
    "skipped": "not run here",
}
_USE_LABELS: dict[Fitness, str] = {
    "works": "works",
    "slow": "slow",
    "limited": "limited",
    "broken": "broken",
    "untested": "not tested",
}


def mark(cell: CellResult) -> str:
    """Give a cell's key in MEANINGS."""
    if cell.status == "passed" and has_warning(cell):
        return "warning"
    if is_known(cell):
        return "known"
    return cell.status


def check_mark(check: Check) -> str:
    """Give a check's key in MEANINGS."""
    return "known" if check.known else check.status


def meaning(cell: CellResult) -> str:
    """Say what this cell's status means."""
    if mark(cell) != "failed":
        return MEANINGS[mark(cell)]
    failed = [check for check in cell.checks if check.status == "failed"]
    if failed and all(check.id.name == PROJECT for check in failed):
        return "the project failed with these wheels, and no check of the wheels did"
    return "the wheels are at fault"


def has_warning(cell: CellResult) -> bool:
    return any(check.status == "warning" or check.flaky for check in cell.checks)


def status_words(cell: CellResult) -> str:
    """Give a cell's status, and say if a pass was not a clean one."""
    if is_known(cell):
        return "known failure"
    if cell.status not in ("passed", "resolved"):
        return cell.status
    if any(check.status == "warning" for check in cell.checks):
        return f"{cell.status}, warning"
    if any(check.flaky for check in cell.checks):
        return f"{cell.status}, flaky"
    return cell.status


def reason(cell: CellResult) -> str:
    return cell.reason or meaning(cell)


def uses(statuses: Mapping[Use, Fitness]) -> str:
    """Say what a set is good for: `works: text, audio; broken: image`. It is empty if no use was tested."""
    return "; ".join(use_phrases(statuses).values())


def use_phrases(statuses: Mapping[Use, Fitness]) -> dict[Fitness, str]:
    """Return the parts of `uses`, by the fitness that each is about."""
    if all(status == "untested" for status in statuses.values()):
        return {}
    phrases = {}
    for status, label in _USE_LABELS.items():
        names = [use for use in USES if statuses.get(use) == status]
        if names:
            phrases[status] = f"{label}: {'every use' if len(names) == len(USES) else ', '.join(names)}"
    return phrases


def uses_sentence(statuses: Mapping[Use, Fitness]) -> str:
    """Say the same on a line of its own."""
    if all(statuses.get(use) == "works" for use in USES):
        return "Uses: every use works."
    return f"Uses: {uses(statuses) or 'none was tested'}."


def limits(checks: Iterable[Check]) -> list[str]:
    """Say what to avoid, once for all the checks that give the same advice, with the uses and those checks."""
    by_advice: dict[str, list[Check]] = {}
    for check in checks:
        if check.is_limit:
            by_advice.setdefault(check.avoid, []).append(check)
    phrases = []
    for avoid, group in by_advice.items():
        affected = ", ".join(use for use in USES if any(bears_on(check, use) for check in group))
        was_judged = any(check.status in ("failed", "warning") and not check.warning_reason for check in group)
        evidence = f"{some([check.name for check in group])} {'went wrong' if was_judged else 'could not be judged'}"
        phrases.append(f"{avoid.rstrip('.')} (for {affected}; {evidence})")
    return phrases


def left_out(cell: CellResult) -> str:
    """Name every check that `--skip` kept from running."""
    return ", ".join(check.name for check in cell.left_out)


def reservations(cell: CellResult, checks: Iterable[Check]) -> list[str]:
    """Return the sentences that must follow a set's uses: what to avoid, and what was not checked."""
    sentences = [f"Avoid: {limit}." for limit in limits(checks)]
    if cell.left_out:
        sentences.append(f"Left out by --skip, and so not known to work: {left_out(cell)}.")
    return sentences


def device(cell: CellResult) -> str:
    """Name what the checks really ran on. It is empty if they never reached a device."""
    if cell.device is None:
        return ""
    details = [{CPU: "the CPU, not a GPU", CUDA: "not an AMD GPU"}.get(cell.device.gfx, cell.device.gfx)]
    if cell.device.memory_bytes:
        details.append(human_size(cell.device.memory_bytes))
    return f"{cell.device.name} ({', '.join(details)})"


def main_packages(cell: CellResult) -> str:
    """List the wheels under test, torch first, without the dependencies that came along."""
    in_set = {file.name for file in cell.lock.wheel_set} if cell.lock else set()
    catalog = load_catalog()
    names = [name for name in cell.packages if name in in_set or catalog.is_channel_package(name)]
    names.sort(key=lambda name: name != "torch")
    return ", ".join(f"{name} {cell.packages[name]}" for name in names)


def capabilities(cell: CellResult) -> str:
    """List the optional features by answer: `no: fp8; yes: triton`."""
    by_answer: dict[str, list[str]] = {}
    for name, answer in cell.capabilities.items():
        by_answer.setdefault(answer, []).append(name)
    return "; ".join(f"{answer}: {', '.join(names)}" for answer, names in sorted(by_answer.items()))


def project(cell: CellResult) -> str:
    """Name the commit of the user's project that was tested."""
    if cell.project is None or cell.project.commit is None:
        return ""
    if cell.project.modified:
        return f"commit {cell.project.commit}, with uncommitted changes"
    return f"commit {cell.project.commit}"


def project_tests(cell: CellResult) -> str:
    """Count the tests of the project's commands."""
    totals = dict.fromkeys(("passed", "failed", "skipped"), 0)
    for check in cell.checks:
        for status in totals:
            totals[status] += int(check.metrics.get(f"tests_{status}") or 0)
    if not any(totals.values()):
        return ""
    return ", ".join(f"{number:,} {status}" for status, number in totals.items())


def facts(cell: CellResult) -> list[tuple[str, str]]:
    """List what there is to say of a cell that ran, besides its checks, as labels and texts."""
    pairs = [
        ("device", device(cell)),
        ("host", cell.host.name if cell.host else ""),
        ("packages", main_packages(cell)),
        ("settings", assignments(cell.settings or {})),
        *(("workaround", describe_workaround(workaround)) for workaround in cell.workarounds),
        *(("time", describe_costly_call(costly)) for costly in worth_showing(cell.costly_calls)),
        ("uses", uses(cell.uses)),
        *(("avoid", limit) for limit in limits(cell.checks)),
        ("left out by --skip", left_out(cell)),
        ("capabilities", capabilities(cell)),
        ("project", project(cell)),
        ("project tests", project_tests(cell)),
    ]
    pairs += [("note", note) for note in notes(cell)]
    if cell.host:
        pairs += [("host finding", f"{finding.message} {finding.fix}") for finding in cell.host.findings]
    return [(label, text) for label, text in pairs if text]


def notes(cell: CellResult) -> list[str]:
    """List the notes of a cell and of its lock, each once."""
    of_lock = cell.lock.notes if cell.lock else ()
    return list(dict.fromkeys((*cell.notes, *of_lock)))


def remarks(cell: CellResult) -> list[str]:
    """List what there is to say of a cell that was only resolved."""
    if cell.capabilities:
        return [*notes(cell), f"capabilities: {capabilities(cell)}"]
    return notes(cell)


def figure(value: float) -> str:
    """Write a measured value with three digits, or as a whole number from 100 on."""
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def rate(benchmark: Benchmark) -> str:
    details = [f"spread {benchmark.spread:.1%}"]
    if benchmark.backend:
        details.append(benchmark.backend)
    return f"{figure(benchmark.median)} {benchmark.unit} ({', '.join(details)})"


def outcome(check: Check) -> str:
    """Give what a check has to say: its rate if it passed with one, and else its message."""
    if check.benchmark and check.status == "passed" and not check.flaky:
        return rate(check.benchmark)
    return check.message


def waiver(known: KnownFailure) -> str:
    """Give the expiry, the reason and the link of a known failure."""
    return f"waived until {known.expires}: {known.reason} {known.link}"


def known_bug(bug: BugLink) -> str:
    """Return what a publicly reported bug does, and its link."""
    return f"{bug.summary} {bug.url}"


def advice(check: Check) -> Iterator[tuple[str, str]]:
    """Give a check's diagnosis as labels and texts, with the less likely causes last."""
    if check.known:
        yield "known", waiver(check.known)
    if check.is_limit:
        yield "avoid", check.avoid
    if check.key_line:
        yield "printed", check.key_line
    if check.diagnosis:
        yield "kind", check.diagnosis.kind
        yield "cause", check.diagnosis.cause
        yield "fix", check.diagnosis.fix
        if check.diagnosis.known_bug:
            yield "known bug", known_bug(check.diagnosis.known_bug)
        if check.diagnosis.tell and check.alternatives:
            yield "to confirm", check.diagnosis.tell
    for other in check.alternatives:
        sentences = [f"{other.kind}:", other.cause, other.tell, other.fix]
        yield "or", " ".join(sentence for sentence in sentences if sentence)


def flatten(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Turn any record into names and texts, so that a new field shows without a change here."""
    if isinstance(value, msgspec.Struct):
        yield from flatten(msgspec.structs.asdict(value), key)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from flatten(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, (list, tuple)):
        if any(isinstance(item, (msgspec.Struct, dict)) for item in value):
            yield from flatten(dict(enumerate(value)), key)
        else:
            yield from flatten(", ".join(map(str, value)), key)
    elif isinstance(value, bool):
        yield key, "yes" if value else "no"
    elif isinstance(value, int) and key.endswith("_bytes"):
        yield key.removesuffix("_bytes"), human_size(value)
    elif value is not None and value != "":
        yield key, str(value)


def shell_of(cell: CellResult) -> Shell:
    """Give the usual shell of the host that ran a cell."""
    return shell_for(cell.host.os if cell.host else cell.os)


def shell_name(cell: CellResult) -> str:
    """Name that shell for a reader."""
    return "PowerShell" if shell_of(cell) == "powershell" else "bash"


def rerun(cell: CellResult) -> str:
    """Write the command that runs a cell again, for the shell of its host."""
    return command_line([clean(word) for word in cell.rerun], shell_of(cell))
