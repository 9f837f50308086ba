"""The wording that all reports share, so that none of them claims more than another."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import CPU, CUDA
from rocm_matrix.records.merge import owner
from rocm_matrix.records.results import Benchmark, CellResult, Check, Diagnosis, Results
from rocm_matrix.report.shells import command_line
from rocm_matrix.text import human_size, printable, redact

K = TypeVar("K", bound=Hashable)
#: What each status means, worst first. `warning` is a passed cell that has one.
MEANINGS = {
    "failed": "the wheels are at fault",
    "error": "no verdict: the host, the network or this tool is at fault",
    "warning": "passed, but an advisory check did not",
    "passed": "ran on the device that it names, and was right",
    "resolved": "sound as far as can be told, but not run on a GPU",
    "unavailable": "the index has no whole wheel set",
    "skipped": "not run here",
}


class Entry(NamedTuple):
    """A result, and a name that no other result in the report has."""

    name: str
    cell: CellResult


class Problem(NamedTuple):
    """A failure, error or warning, with every result that has it."""

    check: Check
    entries: list[Entry]


def clean(text: str) -> str:
    return redact(printable(text))


def one_line(text: str, limit: int = 1000) -> str:
    line = " ".join(clean(text).split())
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def entries(results: Results) -> list[Entry]:
    """A name is the cell's id, plus the least that tells its results apart: CI systems keep history by name."""

    def kind(cell: CellResult) -> tuple[str, str]:
        return cell.id, cell.action if cell.action in ("lock", "audit") else ""

    of_id, of_kind = Counter(cell.id for cell in results.cells), Counter(map(kind, results.cells))
    taken: set[str] = set()
    named = []
    for cell in results.cells:
        action = kind(cell)[1] if of_id[cell.id] > of_kind[kind(cell)] else ""
        host = cell.host.name if cell.host and of_kind[kind(cell)] > 1 else ""
        base = "-".join(re.sub(r"[^\w-]+", "_", part, flags=re.ASCII) for part in (cell.id, action, host) if part)
        name, copies = base, 1
        while name in taken:
            copies += 1
            name = f"{base}-{copies}"
        taken.add(name)
        named.append(Entry(name, cell))
    return named


def mark(cell: CellResult) -> str:
    """The key of MEANINGS for a cell."""
    return "warning" if cell.status == "passed" and has_warning(cell) else cell.status


def has_warning(cell: CellResult) -> bool:
    return any(check.status == "warning" for check in cell.checks)


def status_words(cell: CellResult) -> str:
    return f"{cell.status}, warning" if cell.status in ("passed", "resolved") and has_warning(cell) else cell.status


def troubles(cell: CellResult) -> list[Check]:
    """The checks that went wrong. A cell whose status no check explains gets one named `cell`."""
    found = [check for check in cell.checks if check.status in ("failed", "error", "warning")]
    if cell.status in ("failed", "error") and not any(check.status == cell.status for check in found):
        found.insert(0, Check(name="cell", status=cell.status, message=cell.reason or MEANINGS[cell.status]))
    return found


def problems(named: Iterable[Entry]) -> list[Problem]:
    """Worst first. One outage gives hundreds of cells the same error, so equal ones are told once."""
    found: dict[tuple[str, str, str, Diagnosis | None], Problem] = {}
    for entry in named:
        for check in troubles(entry.cell):
            key = (check.status, check.name, check.message, check.diagnosis)
            found.setdefault(key, Problem(check, [])).entries.append(entry)
    return sorted(found.values(), key=lambda problem: list(MEANINGS).index(problem.check.status))


def advice(check: Check) -> Iterator[tuple[str, str]]:
    if check.diagnosis:
        yield "kind", check.diagnosis.kind
        yield "cause", check.diagnosis.cause
        yield "fix", check.diagnosis.fix
        if check.diagnosis.tell and check.alternatives:
            yield "to confirm", check.diagnosis.tell
    for other in check.alternatives:
        yield "or", " ".join(filter(None, (f"{other.kind}:", other.cause, other.tell, other.fix)))


def grouped(named: Iterable[Entry], status: str, key: Callable[[CellResult], K]) -> dict[K, list[Entry]]:
    groups: dict[K, list[Entry]] = {}
    for entry in named:
        if entry.cell.status == status:
            groups.setdefault(key(entry.cell), []).append(entry)
    return groups


def reason(cell: CellResult) -> str:
    return cell.reason or MEANINGS[cell.status]


def some(named: Sequence[Entry], limit: int = 3) -> str:
    more = f" and {len(named) - limit} more" if len(named) > limit else ""
    return ", ".join(entry.name for entry in named[:limit]) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def device(cell: CellResult) -> str:
    """What the checks really ran on. Empty if they never reached a device."""
    if not cell.device:
        return ""
    kind = {CPU: "the CPU, not a GPU", CUDA: "not an AMD GPU"}.get(cell.device.gfx, cell.device.gfx)
    memory = f", {human_size(cell.device.memory_bytes)}" if cell.device.memory_bytes else ""
    return f"{cell.device.name} ({kind}{memory})"


def main_packages(cell: CellResult) -> str:
    """The wheels under test, without the dependencies that came along."""
    own = {file.name for file in cell.lock.wheel_set} if cell.lock else set()
    chosen = [name for name in cell.packages if name in own or load_catalog().is_channel_package(name)]
    return ", ".join(f"{name} {cell.packages[name]}" for name in sorted(chosen, key=lambda name: name != "torch"))


def capabilities(cell: CellResult) -> str:
    by_answer: dict[str, list[str]] = {}
    for name, answer in cell.capabilities.items():
        by_answer.setdefault(answer, []).append(name)
    return "; ".join(f"{answer}: {', '.join(names)}" for answer, names in sorted(by_answer.items()))


def facts(cell: CellResult) -> list[tuple[str, str]]:
    """What to say of a cell that ran, besides its checks."""
    findings = [("host finding", f"{each.message} {each.fix}") for each in (cell.host.findings if cell.host else ())]
    pairs = [("device", device(cell)), ("host", owner(cell) if cell.host else ""), ("packages", main_packages(cell))]
    pairs += [("capabilities", capabilities(cell)), *(("note", note) for note in notes(cell)), *findings]
    return [(label, text) for label, text in pairs if text]


def notes(cell: CellResult) -> list[str]:
    return list(dict.fromkeys((*cell.notes, *(cell.lock.notes if cell.lock else ()))))


def remarks(cell: CellResult) -> list[str]:
    """What to say of a cell that was only resolved."""
    return notes(cell) + ([f"capabilities: {capabilities(cell)}"] if cell.capabilities else [])


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def rate(benchmark: Benchmark) -> str:
    backend = f", {benchmark.backend}" if benchmark.backend else ""
    return f"{figure(benchmark.median)} {benchmark.unit} (spread {benchmark.spread:.1%}{backend})"


def flatten(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Any record as names and texts, so that a new field shows without a change here."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, (list, tuple)) and any(isinstance(item, (msgspec.Struct, dict)) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flatten(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, (list, tuple)):
        yield from flatten(", ".join(map(str, value)), key)
    elif key.endswith("_bytes") and isinstance(value, int):
        yield key.removesuffix("_bytes"), human_size(value)
    elif value is not None and value != "":
        yield key, ("yes" if value else "no") if isinstance(value, bool) else str(value)


def rerun(cell: CellResult) -> str:
    """For the shell of the host that ran the cell: PowerShell on Windows, else a POSIX one."""
    if not cell.rerun:
        return ""
    words = [clean(word) for word in cell.rerun]
    windows = (cell.host.os if cell.host else cell.os).lower().startswith("windows")
    return command_line(words, "powershell" if windows else "bash")
