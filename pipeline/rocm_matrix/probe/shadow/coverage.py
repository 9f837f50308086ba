"""How many of a program's calls were checked. The orchestrator imports this file, so it does not import torch."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Literal

Kind = Literal["operator", "compiled", "triton", "replay"]


@dataclass
class Count:
    """The calls of one operator, one Triton kernel, all compiled graphs or all replayed ones."""

    kind: Kind
    name: str
    calls: int = 0
    checked: int = 0
    #: The calls that no budget would have checked, as for lack of a reference.
    uncheckable: int = 0
    #: The elements that the calls read and wrote. Moving data and drawing random numbers do not count.
    work: int = 0
    uncheckable_work: int = 0

    def add(self, other: Count) -> None:
        """Add the same calls of another process."""
        for field in fields(self):
            if field.name not in ("kind", "name"):
                setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))
