"""The gate's verdict and the night's news, as the first lines of a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from rocm_matrix.analysis.gate.remarks import Remark
from rocm_matrix.analysis.morning import Morning
from rocm_matrix.analysis.news import Item, NewsKind
from rocm_matrix.report import terminal, wording
from rocm_matrix.report.markdown import code, fenced, section, text
from rocm_matrix.report.shells import command_line

#: The key of `wording.MEANINGS` whose look each kind of news borrows.
MARKS: dict[NewsKind, str] = {
    "newly broken": "failed",
    "lost a feature": "failed",
    "slower": "failed",
    "no verdict": "error",
    "perhaps slower": "warning",
    "fixed": "passed",
    "flaky": "warning",
    "still broken": "failed",
    "known": "known",
}
# The page lists every item. The other reports stay short.
_MOST_PER_KIND = 10
_MOST_REMARKS = 20


def headline(morning: Morning) -> str | None:
    """Count the results with each kind of news, in one sentence."""
    if morning.history is None:
        return None
    results = {(item.kind, item.cell, item.host): item.kind for item in morning.news}
    counts = ", ".join(f"{number} {kind}" for kind, number in Counter(results.values()).items())
    days = morning.history.days
    if len(days) < 2:
        return f"The history begins with this night: {counts}." if counts else "The history begins with this night."
    if not counts:
        return f"Nothing changed since {days[-2]}."
    return f"Since {days[-2]}: {counts}."


def subject(item: Item) -> str:
    """Name the result that an item is about."""
    return f"{item.cell} on {item.host}" if item.host else item.cell


def description(item: Item) -> str:
    """Say what happened, and to which checks."""
    detail = wording.one_line(item.detail, 300)
    if not item.checks:
        return detail
    return f"{wording.some(item.checks, 4)}: {detail}".removesuffix(": ")


def background(item: Item) -> str:
    """Say between which builds a regression came in, and what else differed."""
    sentences = []
    if item.since:
        sentences.append(f"It has failed since {item.since}.")
    if item.last_good and item.last_good == item.first_bad:
        sentences.append(f"The same build, torch {item.last_good}, was good before, so look at the host and project.")
    elif item.last_good and item.first_bad:
        sentences.append(f"Last good: torch {item.last_good}. First bad: torch {item.first_bad}.")
    elif item.first_bad:
        sentences.append(f"First bad: torch {item.first_bad}. The history has no good build before it.")
    if item.other_settings:
        sentences.append(f"The settings changed too: {'; '.join(item.other_settings)}.")
    return " ".join(sentences)


def bisect_line(item: Item) -> str:
    """Give the command that finds the first bad nightly, or nothing."""
    if not item.bisect:
        return ""
    return wording.one_line(command_line(item.bisect, wording.shell_for(item.os)), 2000)


def blocking(morning: Morning) -> list[Remark]:
    """List what holds up the gate."""
    if morning.signoff is None:
        return []
    return [remark for remark in morning.signoff.remarks if remark.effect == "blocks"]


def morning_markdown(morning: Morning) -> str:
    """Write the opening of `summary.md`. It is empty without a gate and a history."""
    paragraphs = []
    if morning.signoff:
        paragraphs.append(f"**{text(morning.signoff.summary)}**")
    news = headline(morning)
    if news:
        paragraphs.append(f"**{text(news)}**")
    paragraphs += [f"Note: {text(notice)}" for notice in morning.notices]
    opening = "".join(f"{paragraph}\n\n" for paragraph in paragraphs)
    return opening + section("What changed", _news_blocks(morning.news)) + section("Blocking", _remarks(morning))


def _news_blocks(news: Sequence[Item]) -> Iterator[str]:
    shown, left_out = _first_of_each_kind(news)
    for item in shown:
        lines = [f"- **{item.kind.capitalize()}** in {text(subject(item))}: {text(description(item))}"]
        if background(item):
            lines[0] += f"<br>{text(background(item))}"
        if item.bisect:
            lines += [f"  {line}" for line in fenced(bisect_line(item)).splitlines()]
        yield "\n".join(lines)
    if left_out:
        yield f"- {left_out} more: see index.html."


def _remarks(morning: Morning) -> Iterator[str]:
    remarks = blocking(morning)
    for remark in remarks[:_MOST_REMARKS]:
        yield f"- {code(remark.about)}: {text(remark.text)}"
    if len(remarks) > _MOST_REMARKS:
        yield f"- {len(remarks) - _MOST_REMARKS} more: see signoff.md, which `qualify` writes."


def morning_lines(morning: Morning, columns: int) -> Iterator[terminal.Line]:
    """Show the news and then the gate's verdict, so that both are on a terminal's last screen."""
    shown, left_out = _first_of_each_kind(morning.news)
    if shown or morning.notices or morning.history or morning.signoff:
        yield []
    for item in shown:
        title = f"{item.kind.capitalize()} in {subject(item)}"
        yield from terminal.paragraph(title, columns, style=terminal.STYLES[MARKS[item.kind]])
        yield from terminal.paragraph(description(item), columns, 2)
        yield from terminal.paragraph(background(item), columns, 2)
        if item.bisect:
            yield terminal.command("to narrow it down", bisect_line(item), 2)
    if left_out:
        yield [(f"{left_out} more: see index.html.", "")]
    for notice in morning.notices:
        yield from terminal.paragraph(f"Note: {notice}", columns)
    yield from terminal.paragraph(headline(morning) or "", columns, style="bold")
    if morning.signoff:
        style = terminal.EXIT_STYLES[0 if morning.signoff.passed else 1]
        yield [(wording.one_line(morning.signoff.summary), style)]


def _first_of_each_kind(news: Sequence[Item]) -> tuple[list[Item], int]:
    """Pick the items to show, and count the others."""
    seen: Counter[NewsKind] = Counter()
    shown = []
    for item in news:
        seen[item.kind] += 1
        if seen[item.kind] <= _MOST_PER_KIND:
            shown.append(item)
    return shown, len(news) - len(shown)
