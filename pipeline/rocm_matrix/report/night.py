"""The gate's verdict and the night's news, as the first lines of a report."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from rocm_matrix.matrix.versions import series
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.report import gate, terminal, wording
from rocm_matrix.report.changes import describe_change, describe_differences
from rocm_matrix.report.markdown import code, fenced, section, text
from rocm_matrix.report.waivers import Advice, advice_lines, advice_markdown
from rocm_matrix.results.changes import SHORTFALLS
from rocm_matrix.results.check_id import DEVICE, PROJECT, CheckId
from rocm_matrix.results.evidence import ran, torch_version, without_gpu
from rocm_matrix.results.gate import Judgement
from rocm_matrix.results.gate.proposal import waivable
from rocm_matrix.results.history import NightHistory
from rocm_matrix.results.news import Item, NewsKind
from rocm_matrix.results.settings import setting_changes
from rocm_matrix.results.signoff import Remark
from rocm_matrix.results.types import CellResult
from rocm_matrix.util.shells import command_line, shell_for
from rocm_matrix.util.text import one_line, some

#: The key of `wording.MEANINGS` whose look each kind of news borrows.
MARKS: dict[NewsKind, str] = {
    "newly broken": "failed",
    "lost a feature": "failed",
    "slower": "failed",
    "intermittent": "failed",
    "no verdict": "error",
    "perhaps slower": "warning",
    "fixed": "passed",
    "flaky": "warning",
    "still broken": "failed",
    "still slower": "warning",
    "known": "known",
}
# The page lists every item. The other reports stay short.
_MOST_PER_KIND = 10
_MOST_REMARKS = 20
_NEW_FAULTS: tuple[NewsKind, ...] = ("lost a feature", "slower", "intermittent", "perhaps slower")


#: The options of a rerun command that choose its cell.
_CHOOSING_A_CELL = ("--matrix", "--rocm", "--channel", "--gfx", "--os", "--python", "--torch", "--settings", "--cell")


class Night(msgspec.Struct, frozen=True, kw_only=True):
    """What the report of a nightly run leads with."""

    #: The gate's verdict, if it was asked for.
    judgement: Judgement | None = None
    #: Every night up to and including this one, if a history is kept.
    history: NightHistory | None = None
    news: tuple[Item, ...] = ()
    #: What was wrong with the history or the gate's own files.
    notices: tuple[str, ...] = ()
    #: The failures of earlier nights that still count against this night's wheels.
    standing_failures: tuple[CellResult, ...] = ()
    #: The matrix file that the results name.
    matrix: str | None = None
    #: How to accept the faults that block.
    advice: Advice | None = None


def verdict_line(night: Night) -> str:
    """Write the gate's verdict, led by what blocks it since this night."""
    assert night.judgement
    return gate.summary(night.judgement, newly_blocking(night))


def newly_blocking(night: Night) -> str:
    """Name the first thing that blocks the gate since this night, in a sentence. It is empty if there is none."""
    assert night.judgement
    faults = {
        (ruling.about.id, ruling.fault.check)
        for ruling in waivable(night.judgement)
        if ruling.fault and isinstance(ruling.about, CellResult)
    }
    is_first_night = night.history is None or len(night.history.days) < 2
    for item in () if is_first_night or night.judgement.passed else night.news:
        blocks = any((item.result.id, check) in faults for check in item.checks)
        is_required = any(need.cell.id == item.result.id for need in night.judgement.needs)
        if (item.kind == "newly broken" and is_required) or (item.kind in _NEW_FAULTS and blocks):
            return f"{item.kind} in {subject(item)}: {description(item).rstrip('.')}."
    return ""


def headline(night: Night) -> str | None:
    """Count the results with each kind of news, in one sentence."""
    if night.history is None:
        return None
    results = {(item.kind, subject(item)): item.kind for item in night.news}
    counts = ", ".join(f"{number} {kind}" for kind, number in Counter(results.values()).items())
    days = night.history.days
    if len(days) < 2:
        return f"The history begins with this night: {counts}." if counts else "The history begins with this night."
    if not counts:
        return f"Nothing changed since {days[-2]}."
    return f"Since {days[-2]}: {counts}."


def subject(item: Item) -> str:
    """Name the result that an item is about."""
    result = item.result
    return f"{result.id} on {result.host.name}" if result.host else result.id


def description(item: Item) -> str:
    """Say what happened, and to which checks."""
    detail = one_line(_detail(item), 300)
    if not item.checks:
        return detail
    return f"{some(item.checks, 4)}: {detail}".removesuffix(": ")


def _detail(item: Item) -> str:
    change = item.changes[0]
    result = item.result
    if item.kind == "known" and change.check and change.check.known:
        return wording.waiver(change.check.known)
    if item.kind in ("newly broken", "still broken", "flaky"):
        return change.check.message.partition("\n")[0] if change.check else result.reason
    if item.kind == "fixed":
        return f"passes in torch {torch_version(result)}"
    if change.kind == "no-outcome":
        return f"{result.status}: {result.reason}"
    return f"it {describe_change(change)}" if change.kind in SHORTFALLS else describe_change(change)


def background(item: Item) -> str:
    """Say between which builds a regression came in, and what else differed."""
    before = item.changes[0].before
    if item.kind == "intermittent" and before:
        return (
            f"It failed on {(before.started or 'an earlier night')[:10]}, with the same torch {torch_version(before)}."
        )
    if item.onset is None:
        return ""

    last_good, first_bad = item.onset
    sentences = []
    if first_bad.day:
        sentences.append(f"It has {'been slower' if item.kind == 'still slower' else 'failed'} since {first_bad.day}.")
    if last_good and last_good.torch == first_bad.torch:
        advice = "so the fault comes and goes, or lies in the host or the project"
        sentences.append(f"The same build, torch {last_good.torch}, was good before, {advice}.")
    elif last_good and first_bad.torch:
        sentences.append(f"Last good: torch {last_good.torch}. First bad: torch {first_bad.torch}.")
    elif first_bad.torch:
        sentences.append(f"First bad: torch {first_bad.torch}. The history has no good build before it.")
    other_settings = setting_changes(before, item.result) if before else []
    if other_settings:
        sentences.append(f"The settings changed too: {describe_differences(other_settings)}.")
    return " ".join(sentences)


def bisect_line(item: Item, night: Night) -> str:
    """Write the command that finds the first bad nightly, or nothing."""
    return one_line(command_line(bisect_command(item, night.matrix), shell_for(item.result.os)), 2000)


def bisect_command(item: Item, matrix: str | None) -> list[str]:
    """Make the command that searches the nightlies between two builds. Other builds have nothing between them."""
    result = item.result
    if item.onset is None or item.onset.last_good is None or item.kind in ("lost a feature", "perhaps slower"):
        return []
    good, bad = item.onset.last_good.build_date, item.onset.first_bad.build_date
    if good is None or bad is None or good >= bad or not ran(result):
        return []

    command = ["rocm-matrix", "bisect", "--good", good.isoformat(), "--bad", bad.isoformat()]
    command += _options_of_cell(result, matrix)
    if "--torch" not in command:
        command += ["--torch", series(item.onset.first_bad.torch or "")]
    if item.checks and _can_be_selected(item.checks[0]):
        command += ["--checks", without_gpu(item.checks[0])]
    return command


def _options_of_cell(result: CellResult, matrix: str | None) -> list[str]:
    """Choose the cell as its own run did, so that it keeps the variables of the file's includes and overrides."""
    chosen = {flag: value for flag, value in itertools.pairwise(result.rerun) if flag in _CHOOSING_A_CELL}
    chosen["--cell"] = result.id
    if matrix:
        chosen.setdefault("--matrix", matrix)
    return [word for flag in _CHOOSING_A_CELL if flag in chosen for word in (flag, chosen[flag])]


def _can_be_selected(check: str) -> bool:
    """Say whether `--checks` takes this name. Its list is split at commas, which a test's name may hold."""
    name = without_gpu(check)
    if "," in name or name == DEVICE:
        return False
    return name in CHECKS or CheckId.parse(name).name == PROJECT


def blocking(night: Night) -> list[Remark]:
    """List what holds up the gate."""
    if night.judgement is None:
        return []
    return [remark for remark in gate.in_words(night.judgement.rulings) if remark.effect == "blocks"]


def night_markdown(night: Night) -> str:
    """Write the opening of `summary.md`. It is empty without a gate and a history."""
    paragraphs = []
    if night.judgement:
        paragraphs.append(f"**{text(verdict_line(night))}**")
    news = headline(night)
    if news:
        paragraphs.append(f"**{text(news)}**")
    paragraphs += [f"Note: {text(notice)}" for notice in night.notices]
    opening = "".join(f"{paragraph}\n\n" for paragraph in paragraphs)
    return opening + section("What changed", _news_blocks(night)) + section("Blocking", _remarks(night))


def _news_blocks(night: Night) -> Iterator[str]:
    shown, left_out = _first_of_each_kind(night.news)
    for item in shown:
        lines = [f"- **{item.kind.capitalize()}** in {text(subject(item))}: {text(description(item))}"]
        if background(item):
            lines[0] += f"<br>{text(background(item))}"
        if bisect_line(item, night):
            lines += [f"  {line}" for line in fenced(bisect_line(item, night)).splitlines()]
        yield "\n".join(lines)
    if left_out:
        yield f"- {left_out} more: see index.html."


def _remarks(night: Night) -> Iterator[str]:
    remarks = blocking(night)
    for remark in remarks[:_MOST_REMARKS]:
        yield f"- {code(remark.about)}: {text(remark.text)}"
    if len(remarks) > _MOST_REMARKS:
        yield f"- {len(remarks) - _MOST_REMARKS} more: see signoff.md, which `qualify` writes."
    if night.advice:
        yield f"\n{advice_markdown(night.advice)}"


def night_lines(night: Night, columns: int) -> Iterator[terminal.Line]:
    """Show the news and then the gate's verdict, so that both are on a terminal's last screen."""
    shown, left_out = _first_of_each_kind(night.news)
    if shown or night.notices or night.history or night.judgement:
        yield []
    for item in shown:
        title = f"{item.kind.capitalize()} in {subject(item)}"
        yield from terminal.paragraph(title, columns, style=terminal.STYLES[MARKS[item.kind]])
        yield from terminal.paragraph(description(item), columns, 2)
        yield from terminal.paragraph(background(item), columns, 2)
        if bisect_line(item, night):
            yield terminal.command("to narrow it down", bisect_line(item, night), 2)
    if left_out:
        yield [(f"{left_out} more: see index.html.", "")]
    for notice in night.notices:
        yield from terminal.paragraph(f"Note: {notice}", columns)
    yield from advice_lines(night.advice, columns)
    yield from terminal.paragraph(headline(night) or "", columns, style="bold")
    if night.judgement:
        style = terminal.EXIT_STYLES[0 if night.judgement.passed else 1]
        yield [(one_line(verdict_line(night)), style)]


def _first_of_each_kind(news: Sequence[Item]) -> tuple[list[Item], int]:
    """Pick the items to show, and count the others."""
    seen: Counter[NewsKind] = Counter()
    shown = []
    for item in news:
        seen[item.kind] += 1
        if seen[item.kind] <= _MOST_PER_KIND:
            shown.append(item)
    return shown, len(news) - len(shown)
