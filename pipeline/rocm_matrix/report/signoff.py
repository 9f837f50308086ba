"""The gate's verdict, as Markdown to file with a release and as lines for the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rocm_matrix.analysis.gate import Evidence, SignOff
from rocm_matrix.report import terminal
from rocm_matrix.report.markdown import code, section, table, text

JSON, MARKDOWN = "signoff.json", "signoff.md"
_TITLES = {"blocks": "Blocking", "waived": "Waived", "flag": "Worth a look"}
_STYLES = {"blocks": "bold red", "waived": "yellow", "flag": "bold"}
_NO_POLICY = "No policy, so every cell among the results is required."


def render_signoff(signoff: SignOff) -> str:
    facts = [f"- Signed: {signoff.signed}"]
    if signoff.matrix and signoff.matrix_sha256:
        facts.append(f"- Matrix file: {text(signoff.matrix)}, sha256 {code(signoff.matrix_sha256)}")
    if signoff.selection:
        facts.append(f"- Options: {text(' '.join(signoff.selection))}")
    if not signoff.policy:
        facts.append(f"- {_NO_POLICY}")
    parts = [f"# Sign-off\n\n**{text(signoff.summary)}**\n\n", "\n".join(facts), "\n\n"]
    for effect, title in _TITLES.items():
        remarks = (f"- {code(each.about)}: {text(each.text)}" for each in signoff.remarks if each.effect == effect)
        parts.append(section(title, remarks, JSON))
    wheels = {(name, digest or "not fetched") for each in signoff.evidence for name, digest in each.wheels.items()}
    if signoff.evidence:
        head = ["Cell", "Required", "Result", "Checks", "Host", "Device", "Started"]
        parts.append(section("Evidence", table(head, map(_row, signoff.evidence)), JSON))
    if wheels:
        rows = ([code(name), code(digest)] for name, digest in sorted(wheels))
        parts.append(section("Wheels", table(["File", "sha256"], rows), JSON))
    return "".join(parts)


def _row(each: Evidence) -> list[str]:
    device = f"{each.device.name} ({each.device.gfx})" if each.device else "none"
    said = (each.level, f"{each.status} ({each.action})", each.suite or "", each.host or "", device, each.started or "")
    return [code(each.cell), *map(text, said)]


def signoff_lines(signoff: SignOff, columns: int) -> Iterator[terminal.Line]:
    for effect in reversed(_TITLES):  # What blocks comes last, next to the verdict.
        if remarks := [each for each in signoff.remarks if each.effect == effect]:
            yield [(_TITLES[effect], _STYLES[effect])]
            for each in remarks:
                yield from terminal.paragraph(f"{each.about}: {each.text}", columns, 2)
            yield []
    if not signoff.policy:
        yield [(_NO_POLICY, "")]
    yield [(signoff.summary, terminal.EXIT_STYLES[0 if signoff.passed else 1])]
