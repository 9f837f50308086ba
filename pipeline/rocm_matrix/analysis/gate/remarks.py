"""What the gate has to say about the evidence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import msgspec

from rocm_matrix.analysis.waivers import can_be_waived, waiver_naming
from rocm_matrix.matrix.schema import Waiver
from rocm_matrix.records.evidence import owner
from rocm_matrix.records.results import CellResult, Check

Effect = Literal["blocks", "waived", "flag"]


class Remark(msgspec.Struct, frozen=True, kw_only=True):
    """`blocks` fails the gate, `waived` would have, and `flag` only asks for a look."""

    effect: Effect
    #: A cell's id, or a key of the matrix file.
    about: str
    text: str


def blocks(about: str, text: str) -> Remark:
    return Remark(effect="blocks", about=about, text=text)


def flag(about: str, text: str) -> Remark:
    return Remark(effect="flag", about=about, text=text)


def remark_on(result: CellResult, effect: Effect, text: str) -> Remark:
    """Make a remark about one result, which says on which host it was made."""
    if result.host:
        text = f"on {owner(result)}: {text}"
    return Remark(effect=effect, about=result.id, text=text)


def waived(result: CellResult, text: str, waiver: Waiver) -> Remark:
    return remark_on(result, "waived", f"{text} (waived until {waiver.expires}: {waiver.reason} {waiver.link})")


def unless_waived(result: CellResult, check: str, text: str, waivers: Iterable[Waiver]) -> Remark:
    """Make a remark that blocks, unless a waiver names the check."""
    waiver = waiver_naming(check, result, waivers)
    if waiver and can_be_waived(check):
        return waived(result, text, waiver)
    return remark_on(result, "blocks", text)


def outcome_of(check: Check) -> str:
    """Describe how a check ended."""
    return f"{check.name} {check.status}: {check.message}".removesuffix(": ")


def count(remarks: Iterable[Remark], effect: Effect) -> int:
    return sum(remark.effect == effect for remark in remarks)
