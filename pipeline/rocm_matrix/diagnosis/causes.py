"""From what a failure printed to its likely causes, by the signatures of the catalog."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.diagnosis import advice, mixed_set
from rocm_matrix.diagnosis.context import Clue, clues
from rocm_matrix.diagnosis.reading import Reading, read_log
from rocm_matrix.diagnosis.search import in_pieces
from rocm_matrix.diagnosis.signatures import Signature, load_signatures
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.host import Host
from rocm_matrix.records.results import Check, Diagnosis
from rocm_matrix.records.stages import DEVICE, TAG

UNKNOWN = "unknown"
_MOST_CAUSES = 5
#: A cause that scores this far below the best is a mere symptom of it, such as the abort after an error.
_REACH = 45
#: A mixed set yields only to an error that names its own cause beyond doubt.
_MIXED_SET_SCORE = 93


class _Situation(NamedTuple):
    """What is known besides the text. For a log from elsewhere, that is what the log itself says."""

    #: `linux`, `windows` or `wsl`.
    system: str | None
    gfx: str | None
    clues: Mapping[str, Clue]
    #: The check whose text it is.
    check: Check | None = None


class _Candidate(NamedTuple):
    score: int
    diagnosis: Diagnosis
    is_host_fault: bool = False


def diagnose(text: str) -> tuple[Diagnosis, ...]:
    """Give a log's likely causes, likeliest first: `unknown` if no signature fits a failure, none if it is healthy."""
    return diagnose_pieces(in_pieces(text))


def diagnose_pieces(pieces: Iterable[str]) -> tuple[Diagnosis, ...]:
    """Diagnose a log that is too large to hold."""
    reading = read_log(pieces)
    details = reading.details
    # A pasted list may be filtered, so that a package is not in it says nothing.
    torch_alone = {name: version for name, version in details.packages.items() if name == "torch"}
    situation = _Situation(details.system, details.gfx, clues(None, torch_alone, None))
    candidates = list(_candidates(reading, situation))
    for problem in mixed_set.problems(details.packages, details.system):
        candidates.append(_Candidate(_MIXED_SET_SCORE, advice.filled(problem, details, details.gfx, None)))
    if not candidates and reading.has_failure:
        return (advice.worded(UNKNOWN, details.system),)
    return tuple(candidate.diagnosis for candidate in _ranked(candidates))


def diagnosed(check: Check, *, host: Host | None, packages: Mapping[str, str], gfx: str) -> Check:
    """Return the check with a diagnosis, if it needs one and has none.

    An import or a first use of the GPU that failed by the host's fault becomes an `error`.
    """
    if check.diagnosis or check.status not in ("failed", "error", "warning"):
        return check
    reading = read_log(in_pieces(f"{check.message}\n{check.output}"))
    system = reading.details.system
    if host:
        system = "wsl" if host.wsl else host.os
    situation = _Situation(system, gfx, clues(host, packages, gfx), check)
    ranked = _ranked(_candidates(reading, situation))
    if not ranked and check.status == "warning" and not reading.has_failure:
        return check
    if not ranked:
        return replace(check, diagnosis=advice.worded(UNKNOWN, system))
    best, *others = ranked
    if best.is_host_fault and check.status == "failed" and check.id.name in (TAG, DEVICE):
        check = replace(check, status="error")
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
    diagnosis = advice.worded(kind, situation.system, signature if is_first_kind else None)
    diagnosis = advice.filled(diagnosis, reading.details, situation.gfx, signature.addon or reading.details.addon)
    clue = situation.clues.get(kind, Clue(kind, 0))
    if clue.note:
        diagnosis = replace(diagnosis, cause=f"{diagnosis.cause} {clue.note}")
    if clue.fix:
        diagnosis = replace(diagnosis, fix=f"{clue.fix} If that is not it: {diagnosis.fix}")
    is_host_fault = signature.host_fault or (signature.host_fault_if_found and bool(clue.fix))
    return _Candidate(signature.kinds[kind] + clue.points, diagnosis, is_first_kind and is_host_fault)


def _ranked(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Keep the best candidate of each kind, best first, and leave out mere symptoms."""
    ordered = sorted(candidates, key=lambda candidate: -candidate.score)
    by_kind: dict[str, _Candidate] = {}
    for candidate in ordered:
        if candidate.score >= ordered[0].score - _REACH:
            by_kind.setdefault(candidate.diagnosis.kind, candidate)
    return list(by_kind.values())[:_MOST_CAUSES]
