"""The gate's verdict, as files to keep with a release and as lines for the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from rocm_matrix.report import gate, terminal
from rocm_matrix.report.markdown import code, section, table, text
from rocm_matrix.report.waivers import Advice, advice_lines
from rocm_matrix.results import storage
from rocm_matrix.results.gate import Judgement
from rocm_matrix.results.gate.rulings import Ruling, any_blocks
from rocm_matrix.results.gate.wheelhouse import Wheelhouse
from rocm_matrix.results.signoff import Remark, SignedResult, SignOff, signed_result
from rocm_matrix.results.storage import SIGNOFF, SIGNOFF_MARKDOWN
from rocm_matrix.results.types import ProjectVersion
from rocm_matrix.util.files import write_atomically
from rocm_matrix.util.text import assignments, one_line

_TITLES = {"blocks": "Blocking", "waived": "Waived", "flag": "Worth a look"}
_STYLES = {"blocks": "bold red", "waived": "yellow", "flag": "bold"}
_NO_POLICY = "No policy, so every cell is required."


def make_signoff(judgement: Judgement, selection: Sequence[str] = ()) -> SignOff:
    """Record what the gate found. `selection` are the options that chose its cells."""
    matrix = judgement.gate.matrix
    required: dict[str, str] = {need.cell.id: need.level for need in judgement.needs}
    return SignOff(
        passed=judgement.passed,
        summary=gate.summary(judgement),
        signed=judgement.now.strftime("%Y-%m-%dT%H:%M:%SZ"),
        matrix=matrix.name or None,
        matrix_sha256=matrix.sha256 or None,
        policy=matrix.file.policy,
        waivers_sha256=matrix.waivers_sha256,
        selection=tuple(selection),
        left_out=tuple(judgement.left_out),
        builds=tuple(gate.builds(judgement)),
        required=required,
        remarks=tuple(gate.in_words(judgement.rulings)),
        evidence=tuple(signed_result(result, required[result.id]) for result in judgement.evidence),
    )


def write_signoff(signoff: SignOff, out: Path) -> None:
    storage.write_json(out / SIGNOFF, signoff)
    write_atomically(out / SIGNOFF_MARKDOWN, render_signoff(signoff))


def render_signoff(signoff: SignOff) -> str:
    """Write the sign-off as Markdown."""
    parts = [f"# Sign-off\n\n**{text(signoff.summary)}**\n\n"]
    parts += [f"- {fact}\n" for fact in _facts(signoff)]
    parts.append("\n")
    for effect, title in _TITLES.items():
        lines = [f"- {code(each.about)}: {text(each.text)}" for each in signoff.remarks if each.effect == effect]
        parts.append(section(title, lines, SIGNOFF))
    if signoff.evidence:
        head = ["Cell", "Required", "Result", "Checks", "Host", "Device", "Settings", "Started"]
        parts.append(section("Evidence", table(head, map(_row, signoff.evidence)), SIGNOFF))
    wheels = {(name, digest or "not fetched") for each in signoff.evidence for name, digest in each.wheels.items()}
    if wheels:
        rows = [[code(name), code(digest)] for name, digest in sorted(wheels)]
        parts.append(section("Wheels", table(["File", "sha256"], rows), SIGNOFF))
    return "".join(parts)


def _facts(signoff: SignOff) -> Iterator[str]:
    yield f"Signed: {signoff.signed}"
    for build in signoff.builds:
        yield f"Build: {text(build)}"
    if signoff.matrix and signoff.matrix_sha256:
        yield f"Matrix file: {text(signoff.matrix)}, sha256 {code(signoff.matrix_sha256)}"
    if signoff.policy and signoff.policy.waivers and signoff.waivers_sha256:
        yield f"Waivers file: {text(signoff.policy.waivers)}, sha256 {code(signoff.waivers_sha256)}"
    if signoff.selection:
        yield f"Options: {text(' '.join(signoff.selection))}"
    projects = {_describe_project(each.project) for each in signoff.evidence if each.project}
    for project in sorted(projects):
        yield f"Project: {project}"
    if not signoff.policy:
        yield _NO_POLICY


def _describe_project(project: ProjectVersion) -> str:
    if project.commit is None:
        return "not in git" if project.digest else "its commit was not recorded"
    if project.modified:
        return f"commit {code(project.commit)}, with changes that were not committed"
    return f"commit {code(project.commit)}"


def _row(result: SignedResult) -> list[str]:
    device = f"{result.device.name} ({result.device.gfx})" if result.device else "none"
    return [
        code(result.cell),
        text(result.level),
        text(f"{result.status} ({result.action})"),
        text(result.suite or ""),
        text(result.host or ""),
        text(device),
        _settings(result),
        text(result.started or ""),
    ]


def _settings(result: SignedResult) -> str:
    if result.settings:
        return code(assignments(result.settings))
    if result.device is None:
        return ""
    return "not recorded" if result.settings is None else "none"


def signoff_lines(signoff: SignOff, advice: Advice | None, columns: int) -> Iterator[terminal.Line]:
    """Show the gate's remarks and then its verdict."""
    yield from _remark_lines(signoff.remarks, columns)
    yield from advice_lines(advice, columns)
    if not signoff.policy:
        yield [(_NO_POLICY, "")]
    yield verdict_line(signoff.summary, passed=signoff.passed)


def verification_lines(
    rulings: Sequence[Ruling], wheelhouse: Wheelhouse, signoff: SignOff, columns: int
) -> Iterator[terminal.Line]:
    """Show how a wheelhouse stands to a sign-off."""
    yield from _remark_lines(gate.in_words(rulings), columns)
    if any_blocks(rulings):
        yield verdict_line(f"Not verified: {gate.count_remarks(rulings, 'blocks')} blocking.", passed=False)
        return
    summary = f"Verified: {len(wheelhouse.hashes)} files agree with the sign-off of {signoff.signed}."
    if wheelhouse.locks:
        summary += f" They cover {len(wheelhouse.locks)} of its {len(signoff.required)} cells."
    yield verdict_line(summary, passed=True)


def verdict_line(summary: str, *, passed: bool) -> terminal.Line:
    return [(one_line(summary, 2000), terminal.EXIT_STYLES[0 if passed else 1])]


def _remark_lines(remarks: Sequence[Remark], columns: int) -> Iterator[terminal.Line]:
    for effect in reversed(_TITLES):  # What blocks comes last, next to the verdict.
        with_effect = [remark for remark in remarks if remark.effect == effect]
        if not with_effect:
            continue
        yield [(_TITLES[effect], _STYLES[effect])]
        for remark in with_effect:
            yield from terminal.paragraph(f"{remark.about}: {remark.text}", columns, 2)
        yield []
