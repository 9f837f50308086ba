"""From what a failure printed to its likely causes, by the signatures of the catalog."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from rocm_matrix.diagnosis.hints import Evidence, evidence
from rocm_matrix.diagnosis.search import PIECE, Found, Search, any_of
from rocm_matrix.matrix.catalog import Table, read_facts
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.host import Host
from rocm_matrix.records.results import Check, Diagnosis

UNKNOWN = "unknown"
_MOST_CAUSES = 5
#: A cause that scores this far below the best is a mere symptom of it, such as the abort after an error.
_REACH = 45


class Kind(Table, frozen=True):
    cause: str
    fix: str
    tell: str = ""


class Signature(Table, frozen=True):
    """Phrases, and the weight that they give to each kind. signatures.toml explains the keys."""

    kinds: dict[str, int]
    phrases: tuple[str, ...]
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    stages: tuple[str, ...] = ()
    in_check: bool = False
    amd_only: bool = False
    cause: str | None = None
    fix: str | None = None

    def fits(self, found: Found, stage: str | None, gfx: str | None) -> bool:
        return (
            any_of(self.phrases, found)
            and (not self.needs or any_of(self.needs, found))
            and not any_of(self.unless, found)
            and (not self.stages or stage in self.stages)
            and not (self.in_check and stage is None)
            and not (self.amd_only and gfx and not is_amd(gfx))
        )


class Signatures(Table, frozen=True):
    harmless: tuple[str, ...]
    failure_marks: tuple[str, ...]
    kinds: dict[str, Kind]
    signatures: tuple[Signature, ...]


@functools.cache
def load_signatures() -> Signatures:
    return read_facts("signatures", Signatures)


@functools.cache
def _search() -> Search:
    known = load_signatures()
    phrases = (phrase for each in known.signatures for phrase in (*each.phrases, *each.needs, *each.unless))
    return Search(phrases, known.harmless, known.failure_marks)


def diagnose(
    text: str,
    *,
    stage: str | None = None,
    host: Host | None = None,
    packages: Mapping[str, str] | None = None,
    gfx: str | None = None,
) -> tuple[Diagnosis, ...]:
    """The likely causes, likeliest first: `unknown` for a failure that fits no signature, none for a healthy text."""
    found = _search().run(text[start : start + PIECE] for start in range(0, len(text), PIECE))
    return _ranked(found, stage, gfx, evidence(host, packages, gfx))


def diagnose_pieces(pieces: Iterable[str]) -> tuple[Diagnosis, ...]:
    """As `diagnose`, for a log that is too large to hold."""
    return _ranked(_search().run(pieces), None, None, {})


def diagnosed(check: Check, *, host: Host | None, packages: Mapping[str, str], gfx: str) -> Check:
    """The check with a diagnosis, if it needs one and has none."""
    if check.diagnosis or check.status not in ("failed", "error", "warning"):
        return check
    text = f"{check.message}\n{check.output}"
    causes = diagnose(text, stage=check.id.name, host=host, packages=packages, gfx=gfx) or (_plain(UNKNOWN),)
    return replace(check, diagnosis=causes[0], alternatives=causes[1:])


def _plain(kind: str) -> Diagnosis:
    known = load_signatures().kinds[kind]
    return Diagnosis(kind=kind, cause=known.cause, fix=known.fix, tell=known.tell)


def _ranked(found: Found, stage: str | None, gfx: str | None, facts: Mapping[str, Evidence]) -> tuple[Diagnosis, ...]:
    scored = []
    for signature in load_signatures().signatures:
        if not signature.fits(found, stage, gfx):
            continue
        for place, (kind, weight) in enumerate(signature.kinds.items()):
            cause, fact = _plain(kind), facts.get(kind, Evidence(kind, 0))
            if place == 0:
                cause = replace(cause, cause=signature.cause or cause.cause, fix=signature.fix or cause.fix)
            scored.append((weight + fact.points, replace(cause, cause=f"{cause.cause} {fact.note}".strip())))
    if not scored:
        return (_plain(UNKNOWN),) if found.failure else ()
    scored.sort(key=lambda pair: -pair[0])
    causes: dict[str, Diagnosis] = {}
    for score, cause in scored:
        if score >= scored[0][0] - _REACH:
            causes.setdefault(cause.kind, cause)
    return tuple(causes.values())[:_MOST_CAUSES]
