"""What the search asks of a worker, and what it is told. The orchestrator imports this file, so it needs no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Values = Literal["own", "noise", "offset", "large", "tiny", "constant", "outliers"]
Guise = Literal[
    "own", "contiguous", "transposed", "sliced", "out", "in-place", "causal", "masked", "any-backend", "gradients"
]
#: `unfit`: no way of the workaround computed the call. `invalid`: torch rejects it. `unjudged`: it has no reference.
Verdict = Literal["right", "wrong", "raised", "crashed", "hung", "unfit", "invalid", "unjudged"]


@dataclass(frozen=True)
class Variation:
    """A change to a call."""

    #: The new length of each axis.
    sizes: tuple[int, ...] = ()
    dtype: str = ""
    #: An operator that does the same work, such as `addmm` for `mm`, or `3-D` for a 2-D convolution.
    relative: str = ""
    values: Values = "own"
    #: Another layout, form or option.
    guise: Guise = "own"


@dataclass(frozen=True)
class Extent:
    """One axis of a call."""

    #: Empty if a workaround cannot be limited by it.
    name: str
    length: int
    can_shrink: bool
    can_grow: bool
    can_be_cut: bool


@dataclass(frozen=True)
class Outline:
    """A call, and what can be tried on it."""

    operator: str
    dtype: str
    kind: str
    text: str
    extents: tuple[Extent, ...]
    #: The ways that may fit it, each with its description.
    ways: dict[str, str]
    #: Those of them that fit every call of its operator.
    general_ways: tuple[str, ...]
    other_dtypes: tuple[str, ...]
    relatives: tuple[str, ...]
    guises: tuple[Guise, ...]
    hard_values: tuple[Values, ...]
    times: int
    torch: str
    gpu: str

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(extent.length for extent in self.extents)


@dataclass(frozen=True)
class Demands:
    """What an attempt is to find out."""

    #: Whether the first workaround is on trial, so that the call must not run without it.
    has_candidate: bool = False
    is_judged: bool = True
    #: How many more runs must agree with each other.
    repeats: int = 0
    #: Whether the CPU can afford the whole call with its gradients.
    is_small: bool = False
    is_timed: bool = False


@dataclass(frozen=True)
class Attempt:
    """What came of running a call with some workarounds."""

    verdict: Verdict
    detail: str = ""
    #: Whether repeats of the call disagreed.
    varies: bool = False
    #: Whether the results were right, and only the gradients that torch's own backward kernel made of them were not.
    only_gradients: bool = False
    #: The places, in the list of workarounds, of those that computed something.
    served_by: tuple[int, ...] = ()
    #: The root of the mean squared error against float64, relative to the result's own.
    error: float | None = None
    seconds: float | None = None
    memory_bytes: int | None = None

    @property
    def is_faulty(self) -> bool:
        return self.verdict in ("wrong", "raised", "crashed", "hung")
