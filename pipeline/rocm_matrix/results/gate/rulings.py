"""What the gate finds in the evidence. `report/gate.py` has the sentence for each rule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from rocm_matrix.matrix.schema import Waiver
from rocm_matrix.results.faults import Fault
from rocm_matrix.results.signoff import Effect
from rocm_matrix.results.types import CellResult
from rocm_matrix.results.waivers import can_be_waived, waiver_covering, waiver_naming

Rule = Literal[
    # How a required cell ended.
    "never-reported",
    "no-verdict",
    "void-pass",
    "only-resolved",
    "cell-failed",
    "check-failed",
    "stage-failed",
    "tests-aborted",
    "tests-stopped-early",
    "checks-left-open",
    "cell-left-open",
    "later-run",
    "required-check-absent",
    "required-check-not-passed",
    "required-variants-absent",
    "rate-absent",
    "rate-too-low",
    "all-tests-skipped",
    "no-tests-reported",
    "no-device-code",
    "audit-warned",
    "ran-under-override",
    "hash-missing",
    "passed-on-retry",
    "checks-left-out",
    "warned",
    # Whether it tested what the matrix file describes.
    "other-version",
    "one-device-wheel",
    "variable-missing",
    "variable-unrecorded",
    "requirement-missing",
    "command-missing",
    "command-on-other-gpus",
    "command-lacks-gpus",
    "commands-not-run",
    "inherited-settings",
    "fewer-checks-than-asked",
    "fewer-checks-than-usual",
    "gpus-missed",
    "gpus-hidden",
    "too-few-gpus",
    "not-each-gpu",
    "host-absent",
    "too-few-hosts",
    "host-idle",
    # Its age, and the baseline.
    "result-undated",
    "result-too-old",
    "result-from-the-future",
    "build-undated",
    "build-too-old",
    "no-baseline",
    "own-baseline",
    "slower",
    "perhaps-slower",
    "feature-lost",
    "rate-not-compared",
    "no-rate-compared",
    "other-settings",
    # The release as a whole.
    "mixed-candidates",
    "mixed-builds",
    "mixed-versions",
    "rebuilt-file",
    "pattern-unmatched",
    "value-absent",
    "waiver-expired",
    "waiver-unmatched",
    "waiver-unneeded",
    "waivers-file-absent",
    "unreadable",
    "not-required",
    "other-matrix-file",
    "several-commits",
    "nothing-required",
    "left-open",
    # A wheelhouse against a sign-off.
    "signoff-failed",
    "failed-since",
    "file-unhashed",
    "file-changed",
    "file-unsigned",
    "tool-unrecorded",
    "cell-unsigned",
    "lock-changed",
    "locked-file-missing",
    "signed-cell-missing",
    "signed-file-missing",
]


class Ruling(NamedTuple):
    """One rule that applies. `blocks` fails the gate, `waived` would have, and `flag` only asks for a look."""

    effect: Effect
    rule: Rule
    #: The result that it is about, or else a cell's id, a file's name or a key of the matrix file.
    about: CellResult | str
    #: The values that the rule went by, under the names that its sentence uses.
    facts: Mapping[str, object]
    #: The waiver that lifted it. If it still blocks: one that names its check, and does not cover this fault.
    waiver: Waiver | None = None
    #: What a waiver would have to name. None where none can help.
    fault: Fault | None = None


def blocks(rule: Rule, about: CellResult | str, **facts: object) -> Ruling:
    return Ruling("blocks", rule, about, facts)


def flag(rule: Rule, about: CellResult | str, **facts: object) -> Ruling:
    return Ruling("flag", rule, about, facts)


def unless_waived(ruling: Ruling, fault: Fault, waivers: Sequence[Waiver]) -> Ruling:
    """Let a waiver that covers the fault lift a ruling on a result."""
    assert isinstance(ruling.about, CellResult)
    if not can_be_waived(fault.check):
        return ruling
    waiver = waiver_covering(fault, ruling.about, waivers)
    if waiver:
        return ruling._replace(effect="waived", waiver=waiver)
    return ruling._replace(fault=fault, waiver=waiver_naming(fault.check, ruling.about, waivers))


def any_blocks(rulings: Iterable[Ruling]) -> bool:
    return any(ruling.effect == "blocks" for ruling in rulings)
