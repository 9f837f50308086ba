"""From what a failure printed to its likely causes, by the signatures of the catalog."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from string import Template
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.diagnosis import context
from rocm_matrix.diagnosis.context import Clue, clues
from rocm_matrix.diagnosis.known_bugs import BuildFacts, with_known_bug_of_log
from rocm_matrix.diagnosis.log_details import LogDetails, Reading, read_log
from rocm_matrix.diagnosis.search import in_pieces
from rocm_matrix.diagnosis.signatures import Signature, load_addons, load_kinds, load_signatures, system_packages
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.matrix.versions import within
from rocm_matrix.results.check_id import DEVICE, TAG
from rocm_matrix.results.host import Host
from rocm_matrix.results.types import Check, Diagnosis

UNKNOWN = "unknown"
_MOST_CAUSES = 5
#: A cause that scores this far below the best is a mere symptom of it, such as the abort after an error.
_REACH = 45
#: A mixed set yields only to an error that names its own cause beyond doubt.
_MIXED_SET_SCORE = 93
#: What a cause loses in a log that mentions it only in warnings, and fails elsewhere.
_REMARK_PENALTY = 40
_LONGEST_LINE = 300
# A cause tends to come first, and a Python exception last.
_LINES_AT_EACH_END = 60
_INSTALL_COMMANDS = {"apt": "apt install", "dnf": "dnf install", "pacman": "pacman -S"}
_ANY_TARGET = "gfxNNNN"
_ANY_ADDON_FIX = (
    "Install a ROCm build of $addon for this torch, build it from source against this torch, or uninstall it."
)


class _Situation(NamedTuple):
    """What is known besides the text. For a log from elsewhere, that is what the log itself says."""

    #: `linux`, `windows` or `wsl`.
    system: str | None
    gfx: str | None
    #: The ROCm release.
    rocm: str | None
    clues: Mapping[str, Clue]
    #: The check whose text it is.
    check: Check | None = None
    #: Whether the check goes wrong with MIOpen off.
    without_miopen: bool = False


class _Candidate(NamedTuple):
    score: int
    diagnosis: Diagnosis
    #: Whether it puts the failure of the check down to the host.
    is_host_fault: bool = False
    #: Whether only the log's remarks, such as warnings, point to it.
    is_remark: bool = False


def diagnose(text: str) -> tuple[Diagnosis, ...]:
    """Give a log's likely causes, likeliest first: `unknown` if no signature fits a failure, none if it is healthy."""
    return diagnose_pieces(in_pieces(text))


def diagnose_pieces(pieces: Iterable[str]) -> tuple[Diagnosis, ...]:
    """Diagnose a log that is too large to hold."""
    reading = read_log(pieces)
    details = reading.details
    # A pasted list may be filtered, so that a package is not in it says nothing.
    torch_alone = {name: version for name, version in details.packages.items() if name == "torch"}
    build = details.build
    situation = _Situation(details.system, build.gfx, build.rocm, clues(None, torch_alone, None))
    candidates = _with_remarks_weighed(list(_candidates(reading, situation)), reading)
    for problem in context.problems(details.packages, details.system):
        candidates.append(_Candidate(_MIXED_SET_SCORE, filled(problem, details, details.gfx, None)))
    if not candidates and reading.has_failure:
        return (worded(UNKNOWN, details.system),)
    return tuple(with_known_bug_of_log(each.diagnosis, build, reading.phrases) for each in _ranked(candidates))


def _with_remarks_weighed(candidates: list[_Candidate], reading: Reading) -> list[_Candidate]:
    """Weigh the causes that a log only warns of, and that programs often do without, such as an add-on.

    They yield to what the log states outright, and are dropped if the program went on and nothing failed.
    """
    stated = {candidate.diagnosis.kind for candidate in candidates if not candidate.is_remark}
    weighed = []
    for candidate in candidates:
        kind = candidate.diagnosis.kind
        if kind in stated or not load_kinds()[kind].optional:
            weighed.append(candidate)
        elif reading.has_failure or not reading.went_on:
            weighed.append(candidate._replace(score=candidate.score - (_REMARK_PENALTY if stated else 0)))
    return weighed


def diagnosed(
    check: Check, *, host: Host | None, packages: Mapping[str, str], gfx: str, without_miopen: bool = False
) -> Check:
    """Return the check with a diagnosis, if it needs one and has none.

    A check that failed by the host's fault becomes an `error`.
    `without_miopen` says that it goes wrong with MIOpen off.
    """
    if check.diagnosis or check.status not in ("failed", "error", "warning"):
        return check
    reading = read_log(in_pieces(f"{check.message}\n{check.output}"))
    system = reading.details.system
    if host:
        system = "wsl" if host.wsl else host.os
    rocm = BuildFacts(gfx, None, torch=packages.get("torch")).rocm
    situation = _Situation(system, gfx, rocm, clues(host, packages, gfx), check, without_miopen)
    ranked = _ranked(_candidates(reading, situation))
    if not ranked and check.status == "warning" and not reading.has_failure:
        return check
    if not ranked:
        return replace(check, diagnosis=worded(UNKNOWN, system))
    best, *others = ranked
    if best.is_host_fault and check.status == "failed":
        check = replace(check, status="error", failure=None)
    return replace(check, diagnosis=best.diagnosis, alternatives=tuple(other.diagnosis for other in others))


def shows_host_fault(text: str) -> bool:
    """Tell whether the text of an error or a crash proves that the host stopped the check, as a full disk does."""
    reading = read_log(in_pieces(text))
    proofs = [signature for signature in load_signatures().signatures if signature.host_fault_in_any_check]
    return any(_text_fits(signature, reading) for signature in proofs)


def _candidates(reading: Reading, situation: _Situation) -> Iterator[_Candidate]:
    for signature in load_signatures().signatures:
        if _text_fits(signature, reading) and _situation_fits(signature, situation):
            for kind in signature.kinds:
                yield _candidate(kind, signature, reading, situation)


def _text_fits(signature: Signature, reading: Reading) -> bool:
    if signature.phrases and not reading.has_any(signature.phrases):
        return False
    if signature.needs and not reading.has_any(signature.needs):
        return False
    if signature.in_addon and reading.details.addon is None:
        return False
    if signature.warning and reading.has_any(load_signatures().went_on) and not reading.has_failure:
        return False
    return not reading.has_any(signature.unless)


def _situation_fits(signature: Signature, situation: _Situation) -> bool:
    if signature.systems and situation.system not in signature.systems:
        return False
    if signature.amd_only and situation.gfx and not is_amd(situation.gfx):
        return False
    if signature.blames_miopen and situation.without_miopen:
        return False
    if signature.targets and not any(fnmatchcase(situation.gfx or "", target) for target in signature.targets):
        return False
    if signature.releases and not (situation.rocm and within(situation.rocm, signature.releases)):
        return False
    check = situation.check
    if check is None:
        return not (signature.in_check or signature.stages or signature.slow)
    if signature.slow and check.warning_reason != "slow":
        return False
    return not signature.stages or any(_is_stage(check, stage) for stage in signature.stages)


def _is_stage(check: Check, stage: str) -> bool:
    """Match a check's name or, for a `stage` such as `cliff[conv`, the start of its variant too."""
    if "[" in stage:
        return check.name.startswith(stage)
    return check.id.name == stage


def _candidate(kind: str, signature: Signature, reading: Reading, situation: _Situation) -> _Candidate:
    is_first_kind = kind == next(iter(signature.kinds))
    diagnosis = worded(kind, situation.system, signature if is_first_kind else None)
    diagnosis = filled(diagnosis, reading.details, situation.gfx, signature.addon or reading.details.addon)
    clue = situation.clues.get(kind, Clue(kind, 0))
    if clue.note:
        diagnosis = replace(diagnosis, cause=f"{diagnosis.cause} {clue.note}")
    if clue.fix:
        diagnosis = replace(diagnosis, fix=f"{clue.fix} If that is not it: {diagnosis.fix}")
    is_host_fault = is_first_kind and _blames_host(signature, clue, situation.check)
    is_remark = reading.stated.isdisjoint(signature.phrases)
    return _Candidate(signature.kinds[kind] + clue.points, diagnosis, is_host_fault, is_remark)


def _blames_host(signature: Signature, clue: Clue, check: Check | None) -> bool:
    """Return whether a signature shows that the host made a check fail. A wrong value is never the host's fault."""
    if check is None or check.failure == "wrong":
        return False
    is_found = signature.host_fault_if_found and bool(clue.fix)
    if check.id.name in (TAG, DEVICE):
        return signature.host_fault or is_found
    return check.failure in ("raised", "crashed") and (signature.host_fault_in_any_check or is_found)


def _ranked(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Keep the best candidate of each kind, best first, and leave out mere symptoms."""
    ordered = sorted(candidates, key=lambda candidate: -candidate.score)
    by_kind: dict[str, _Candidate] = {}
    for candidate in ordered:
        if candidate.score >= ordered[0].score - _REACH:
            by_kind.setdefault(candidate.diagnosis.kind, candidate)
    return list(by_kind.values())[:_MOST_CAUSES]


def key_line(check: Check) -> str:
    """Give the first printed line that by itself points to the check's diagnosis, or else to any known cause.

    It is empty if there is none, or if the check's message says it already.
    """
    if check.diagnosis is None:
        return ""
    lines = [line.strip() for line in check.output.splitlines() if line.strip()]
    candidates = dict.fromkeys(lines[:_LINES_AT_EACH_END] + lines[-_LINES_AT_EACH_END:])
    found = ""
    for line in candidates:
        kinds = [cause.kind for cause in diagnose(line) if cause.kind != UNKNOWN]
        if check.diagnosis.kind in kinds:
            found = line
            break
        if kinds and not found:
            found = line
    if found in check.message:
        return ""
    return found[:_LONGEST_LINE]


def worded(kind: str, system: str | None, signature: Signature | None = None) -> Diagnosis:
    """Give the words of a kind, or a signature's closer ones. They may still hold placeholders."""
    general = load_kinds()[kind]
    diagnosis = Diagnosis(kind=kind, cause=general.cause, fix=general.fix_on(system), tell=general.tell)
    if signature is None:
        return diagnosis
    return replace(diagnosis, cause=signature.cause or diagnosis.cause, fix=signature.fix_on(system) or diagnosis.fix)


def filled(diagnosis: Diagnosis, details: LogDetails, gfx: str | None, addon: str | None) -> Diagnosis:
    """Put a log's own values in place of the placeholders, which failure-kinds.toml lists."""
    values = {
        "gfx": gfx or _ANY_TARGET,
        "addon": addon or "the add-on",
        "addon_fix": addon_fix(addon or "the add-on", gfx),
        "caller": details.caller or "the package that calls it",
        "library": details.library or "the library",
        "install": _install_advice(details),
    }
    cause = Template(diagnosis.cause).safe_substitute(values)
    return replace(diagnosis, cause=cause, fix=Template(diagnosis.fix).safe_substitute(values))


def addon_fix(name: str, gfx: str | None) -> str:
    """Say what to do about an add-on that does not fit the installed torch."""
    addon = load_addons().get(name)
    fix = addon.fix if addon else _ANY_ADDON_FIX
    return Template(fix).safe_substitute(addon=name, gfx=gfx or _ANY_TARGET)


def _install_advice(details: LogDetails) -> str:
    packages = system_packages(details.library or "")
    if details.installer in packages:
        packages = {details.installer: packages[details.installer]}
    commands = [f"`sudo {_INSTALL_COMMANDS[installer]} {package}`" for installer, package in packages.items()]
    if not commands:
        return f"Install the system package that holds {details.library or 'the library named in the output'}"
    return f"Run {' or '.join(commands)}"
