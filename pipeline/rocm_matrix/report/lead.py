"""What the page leads with: a headline, and the set to install on each GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocm_matrix.probe.registry import USES
from rocm_matrix.report import best, gate, recipes, wording
from rocm_matrix.report.night import Night, newly_blocking
from rocm_matrix.report.night import headline as news_headline
from rocm_matrix.report.verdict import describe_gap, gpu_caveat, outcome
from rocm_matrix.results.best import Choice
from rocm_matrix.results.gate import Judgement
from rocm_matrix.results.types import CellResult
from rocm_matrix.results.verdict import Verdict
from rocm_matrix.util.shells import command_line
from rocm_matrix.util.text import clean

_MARKS_BY_EXIT_CODE = {0: "passed", 1: "failed", 3: "error"}


class Headline(NamedTuple):
    #: The key of `wording.MEANINGS` whose look it has.
    mark: str
    title: str
    detail: str


class Answer(NamedTuple):
    """A GPU's best set. All but the first two fields are empty if it has none."""

    subject: str
    choice: Choice
    cautions: Sequence[str] = ()
    conditions: Sequence[str] = ()
    #: The name of the shell that the commands are for.
    shell: str = ""
    use: str = ""
    by_hand: str = ""


def headline(judged: Verdict, choices: Sequence[Choice], night: Night) -> Headline:
    """Return the gate's verdict if there is one, else the answer, and failing that the verdict on the cells."""
    of_cells = _verdict_headline(judged)
    judgement = night.judgement
    if judgement:
        news = newly_blocking(night)
        detail = f"{news[:1].upper()}{news[1:]} {gate.details(judgement)}".lstrip()
        return Headline(_gate_mark(judgement, of_cells.mark), gate.title(judgement), detail)
    if not choices or not judged.ran_on_amd_gpu:
        return of_cells
    detail = outcome(judged)
    if judged.failed and judged.gap:
        detail += f" Also, {describe_gap(judged.gap)}"
    if night.news:  # Its section lies below the grid.
        detail += f" {news_headline(night)}"
    title = _one_gpu(choices[0]) if len(choices) == 1 else _several_gpus(choices)
    return Headline(_answer_mark(choices, of_cells.mark), title, detail)


def _verdict_headline(judged: Verdict) -> Headline:
    """Lead with the verdict or, where no ROCm cell ran, with that. The banner is then never green."""
    mark = _MARKS_BY_EXIT_CODE[judged.exit_code]
    if mark == "passed" and judged.known:
        mark = "known"
    if mark == "passed" and judged.doubted:
        mark = "warning"
    caveat = gpu_caveat(judged)
    if not caveat:
        return Headline(mark, outcome(judged), "")
    return Headline("resolved" if mark == "passed" else mark, caveat, outcome(judged))


def _gate_mark(judgement: Judgement, of_cells: str) -> str:
    """The banner is green only if the cells' own would be too."""
    if not judgement.passed:
        return "failed"
    return "warning" if of_cells in ("failed", "error") else of_cells


def _answer_mark(choices: Sequence[Choice], of_cells: str) -> str:
    """The banner is red only if some GPU is left without a set, and green only if nothing at all went wrong."""
    if any(choice.cell is None and choice.exit_code == 1 for choice in choices):
        return "failed"
    falls_short = any(choice.exit_code != 0 for choice in choices)
    return "warning" if of_cells == "failed" or (of_cells == "passed" and falls_short) else of_cells


def _one_gpu(choice: Choice) -> str:
    if choice.best is None:
        return f"No wheel set passed for {best.subject(choice)}."
    title = f"Best for {best.subject(choice)}: torch {choice.best.result.packages.get('torch', '(version unknown)')}"
    served = choice.best.served()
    if choice.exit_code == 0:
        return title
    if 0 < len(served) < len(USES):
        return f"{title}, for {len(served)} of the {len(USES)} uses"
    return f"{title}, although it failed some checks"


def _several_gpus(choices: Sequence[Choice]) -> str:
    total = len(choices)
    in_full = sum(choice.cell is not None and choice.exit_code == 0 for choice in choices)
    in_part = sum(choice.cell is not None for choice in choices) - in_full
    if not in_full and not in_part:
        return f"No wheel set passed on any of {total} GPUs."
    if not in_full:
        return f"A wheel set works in part on {in_part} of {total} GPUs."
    others = f", and in part on {in_part}" if in_part else ""
    return f"A wheel set works on {in_full} of {total} GPUs{others}."


def answer(choice: Choice) -> Answer:
    """Put a choice into words and commands."""
    cell = choice.cell
    if cell is None:
        return Answer(best.subject(choice), choice)
    described = Answer(best.subject(choice), choice, best.caveats(choice, cell), best.conditions(cell))
    if cell.lock is None:
        return described
    by_hand = recipes.commands(cell, "pip", wording.shell_of(cell))
    return described._replace(shell=wording.shell_name(cell), use=_use_command(cell), by_hand=by_hand)


def _use_command(cell: CellResult) -> str:
    """Write it for the report's own folder, since a report is often downloaded, and cannot know where it will lie."""
    return command_line(["rocm-matrix", "use", clean(cell.id), "--from", ".", "--env", "PATH"], wording.shell_of(cell))
