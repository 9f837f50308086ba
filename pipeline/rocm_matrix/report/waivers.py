"""Proposed waivers as TOML, and the advice that leads to them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomli_w

from rocm_matrix.diagnosis.known_bugs import BuildFacts, with_known_bug
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import ALL_AXES, Waiver
from rocm_matrix.report import gate, markdown, terminal
from rocm_matrix.results.evidence import torch_version
from rocm_matrix.results.gate import Judgement
from rocm_matrix.results.gate.proposal import LIFETIME, Proposal, propose, waivable
from rocm_matrix.results.gate.rulings import Ruling
from rocm_matrix.results.types import BugLink, CellResult, Results
from rocm_matrix.results.waivers import can_be_proposed, mark_known, valid_waivers
from rocm_matrix.util.files import user_path
from rocm_matrix.util.shells import command_line, quoted, usual_shell
from rocm_matrix.util.text import count, one_line, short_path

_USUAL_FILE = "waivers.toml"
_NO_LINK = "(not reported yet)"
_LONGEST_REASON = 200


class Advice(NamedTuple):
    """How to accept the faults that block."""

    sentence: str
    command: str


def how_to_waive(judgement: Judgement, results: Path, arguments: Sequence[str]) -> Advice | None:
    """Return the advice for a gate that waivers would help. `arguments` are the options that chose its cells."""
    matrix = judgement.gate.matrix
    if not matrix.name or not waivable(judgement):
        return None
    return _advice(matrix, str(results), arguments)


def how_to_waive_run(results: Results, matrix: Matrix, out: Path, arguments: Sequence[str]) -> Advice | None:
    """Return the advice for a run of a project or under a policy, if waivers would help it."""
    if matrix.file.policy is None and not matrix.file.project.commands:
        return None
    marked = mark_known(results, valid_waivers(matrix))
    if not any(not check.known and can_be_proposed(check, cell) for cell in marked.cells for check in cell.failures):
        return None
    return _advice(matrix, short_path(out), arguments)


def _advice(matrix: Matrix, results: str, arguments: Sequence[str]) -> Advice:
    named = matrix.file.policy.waivers if matrix.file.policy else None
    sentence = "To accept these faults as known, so that only new ones block, "
    if not named:
        sentence += f'put waivers = "{_USUAL_FILE}" under [policy] in {matrix.name}, and '
    sentence += "run this command. Read what it adds"
    file = short_path(matrix.folder / user_path(named or _USUAL_FILE))
    words = ["rocm-matrix", "qualify", results, *arguments, "--propose-waivers"]
    command = f"{command_line(words, usual_shell())} >> {quoted(file, usual_shell())}"
    return Advice(sentence, one_line(command, 2000))


def advice_lines(advice: Advice | None, columns: int) -> Iterator[terminal.Line]:
    if advice:
        yield from terminal.paragraph(f"{advice.sentence}:", columns)
        yield [(f"  {advice.command}", "")]
        yield []


def advice_markdown(advice: Advice) -> str:
    return f"{markdown.text(advice.sentence)}:\n\n{markdown.fenced(advice.command)}"


def proposed_waivers(judgement: Judgement) -> list[Waiver]:
    """Write a waiver, with its reason and link, for each fault that blocks."""
    expires = judgement.now.date() + LIFETIME
    # A matrix file takes no text with a zero byte.
    return [_as_waiver(proposal, expires) for proposal in propose(judgement) if "\0" not in proposal.check]


def _as_waiver(proposal: Proposal, expires: datetime.date) -> Waiver:
    bug = _known_bug(proposal.example)
    reason = gate.sentence(proposal.example).partition("\n")[0]
    return Waiver(
        **msgspec.structs.asdict(proposal.cells),
        check=proposal.check,
        failure=proposal.kinds,
        diagnosis=() if None in proposal.diagnoses else tuple(filter(None, proposal.diagnoses)),
        min_rate=proposal.min_rate,
        reason=one_line(f"Resembles a known bug: {bug.summary}" if bug else reason, _LONGEST_REASON),
        link=bug.url if bug else _NO_LINK,
        expires=expires,
    )


def _known_bug(ruling: Ruling) -> BugLink | None:
    """Return the bug that the run recorded or, failing that, one that the catalog has learnt of since."""
    result = ruling.about
    assert isinstance(result, CellResult)
    assert ruling.fault
    build = BuildFacts(result.runs_as or result.gfx, result.os, result.release, torch_version(result))
    for check in result.checks:
        if check.name == ruling.fault.check:
            diagnosis = with_known_bug(check, build).diagnosis
            return diagnosis.known_bug if diagnosis else None
    return None


def outcome_lines(proposed: Sequence[Waiver], with_them: Judgement) -> Iterator[str]:
    """Say what the proposed waivers achieve, and what blocks in spite of them."""
    yield f"Proposed: {count(len(proposed), 'waiver')}."
    if proposed and not with_them.gate.policy.waivers:
        yield f'Add them to a file, and name it under [policy] in the matrix file: waivers = "{_USUAL_FILE}"'
    if with_them.passed:
        yield "With them, these results qualify." if proposed else "These results qualify as they are."
        return
    yield "These results would still not qualify, since this cannot be waived, or should not be:"
    for remark in gate.in_words(
        each for each in with_them.rulings if each.effect == "blocks" or each.rule == "later-run"
    ):
        yield f"- {remark.about}: {remark.text}"


def as_toml(waivers: Sequence[Waiver]) -> str:
    """Write waivers as tables that can be appended to a file. The text is ASCII, so no shell's encoding harms it."""
    tables = [f"\n[[policy.waive]]\n{tomli_w.dumps(_fields(waiver))}" for waiver in waivers]
    return re.sub(r"[^\x00-\x7e]", lambda found: f"\\U{ord(found[0]):08x}", "".join(tables))


def _fields(waiver: Waiver) -> dict[str, object]:
    fields: dict[str, object] = {"check": waiver.check}
    for key in ("failure", "diagnosis", *ALL_AXES):
        values = getattr(waiver, key)
        if values:
            fields[key] = values[0] if len(values) == 1 else list(values)
    if waiver.min_rate is not None:
        fields["min-rate"] = waiver.min_rate
    return fields | {"reason": waiver.reason, "link": waiver.link, "expires": waiver.expires}
