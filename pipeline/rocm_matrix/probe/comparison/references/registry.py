"""The table of references that are written here, for operators whose own CPU kernel will not do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..call import Call

#: It takes a call in float64 on the CPU, and returns what the operator returns, or a dictionary of outputs by place.
#: An output that is None or left out is not compared, and neither is an element that is NaN.
Reference = Callable[[Call], Any]

REFERENCES: dict[str, Reference] = {}


def reference(*families: str) -> Callable[[Reference], Reference]:
    """Register a function as the reference of these operators, and of their in-place forms."""

    def register(function: Reference) -> Reference:
        REFERENCES.update(dict.fromkeys(families, function))
        return function

    return register
