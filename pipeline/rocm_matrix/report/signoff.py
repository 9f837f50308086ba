"""The gate's verdict, as files to keep with a release and as lines for the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from rocm_matrix.analysis.gate.record import SignedResult, SignOff
from rocm_matrix.analysis.gate.remarks import Remark
from rocm_matrix.analysis.gate.wheelhouse import Verification
from rocm_matrix.files import write_atomically
from rocm_matrix.records import storage
from rocm_matrix.records.results import ProjectVersion
from rocm_matrix.records.settings import describe
from rocm_matrix.report import terminal
from rocm_matrix.report.markdown import code, section, table, text
from rocm_matrix.report.wording import one_line

JSON = "signoff.json"
MARKDOWN = "signoff.md"
_TITLES = {"blocks": "Blocking", "waived": "Waived", "flag": "Worth a look"}
_STYLES = {"blocks": "bold red", "waived": "yellow", "flag": "bold"}
_NO_POLICY = "No policy, so every cell is required."


def write_signoff(signoff: SignOff, out: Path) -> None:
    storage.write_json(out / JSON, signoff)
    write_atomically(out / MARKDOWN, render_signoff(signoff))


def remove_signoff(out: Path) -> None:
    for name in (JSON, MARKDOWN):
        (out / name).unlink(missing_ok=True)


def read_signoff(path: Path) -> SignOff:
    """Read a signoff.json, given the file or its folder."""
    return storage.read_json(path / JSON if path.is_dir() else path, SignOff)


def render_signoff(signoff: SignOff) -> str:
    """Write the sign-off as Markdown."""
    parts = [f"# Sign-off\n\n**{text(signoff.summary)}**\n\n"]
    parts += [f"- {fact}\n" for fact in _facts(signoff)]
    parts.append("\n")
    for effect, title in _TITLES.items():
        lines = [f"- {code(each.about)}: {text(each.text)}" for each in signoff.remarks if each.effect == effect]
        parts.append(section(title, lines, JSON))
    if signoff.evidence:
        head = ["Cell", "Required", "Result", "Checks", "Host", "Device", "Settings", "Started"]
        parts.append(section("Evidence", table(head, map(_row, signoff.evidence)), JSON))
    wheels = {(name, digest or "not fetched") for each in signoff.evidence for name, digest in each.wheels.items()}
    if wheels:
        rows = [[code(name), code(digest)] for name, digest in sorted(wheels)]
        parts.append(section("Wheels", table(["File", "sha256"], rows), JSON))
    return "".join(parts)


def _facts(signoff: SignOff) -> Iterator[str]:
    yield f"Signed: {signoff.signed}"
    for build in signoff.builds:
        yield f"Build: {text(build)}"
    if signoff.matrix and signoff.matrix_sha256:
        yield f"Matrix file: {text(signoff.matrix)}, sha256 {code(signoff.matrix_sha256)}"
    if signoff.selection:
        yield f"Options: {text(' '.join(signoff.selection))}"
    projects = {_describe_project(each.project) for each in signoff.evidence if each.project}
    for project in sorted(projects):
        yield f"Project: {project}"
    if not signoff.policy:
        yield _NO_POLICY


def _describe_project(project: ProjectVersion) -> str:
    if project.commit is None:
        return "not in git"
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
        return code(describe(result.settings))
    if result.device is None:
        return ""
    return "not recorded" if result.settings is None else "none"


def signoff_lines(signoff: SignOff, columns: int) -> Iterator[terminal.Line]:
    """Show the gate's remarks and then its verdict."""
    yield from _remark_lines(signoff.remarks, columns)
    if not signoff.policy:
        yield [(_NO_POLICY, "")]
    yield verdict_line(signoff.summary, passed=signoff.passed)


def verification_lines(verification: Verification, columns: int) -> Iterator[terminal.Line]:
    """Show how a wheelhouse stands to a sign-off."""
    yield from _remark_lines(verification.remarks, columns)
    yield verdict_line(verification.summary, passed=verification.passed)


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
