"""A workaround, as `rocm-workarounds.json`, a result and the answer of `tune` hold it."""

from __future__ import annotations

from typing import Literal

import msgspec

Fault = Literal["wrong", "raised", "crashed", "hung", "slow"]


class Workaround(msgspec.Struct, frozen=True, kw_only=True):
    """Which calls of an operator are computed in another way, and why."""

    #: As in `torch.ops.aten`: `mm`, or `sum.dim_IntList`. Its `out=` and in-place forms are covered too.
    operator: str
    dtype: str
    #: Which convolutions it covers: `3-D`, or `1-D and 2-D`.
    kind: str = ""
    #: It covers a call whose named sizes, such as `rows` or `batch*steps`, are all over these and up to those.
    over: dict[str, int] = {}
    up_to: dict[str, int] = {}
    #: The first that fits a call computes it.
    ways: tuple[str, ...]
    #: The first way, in words.
    how: str = ""
    fault: Fault
    #: The call on which it was found, and where the user's program made that.
    call: str = ""
    place: str = ""
    #: That call's time and memory with it, and without it if torch's own kernel returned.
    seconds: float | None = None
    seconds_before: float | None = None
    memory_bytes: int | None = None
    memory_bytes_before: int | None = None


class WorkaroundFile(msgspec.Struct, frozen=True, kw_only=True):
    """Workarounds, and the one build and model of GPU on which they apply."""

    schema: int = 1
    torch: str = ""
    #: A gfx target, the name of another maker's GPU, or `cpu`.
    gpu: str = ""
    #: Of two that cover a call, the earlier one gets it, and the later one gets the calls that it makes.
    workarounds: tuple[Workaround, ...] = ()

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


class CostlyCall(msgspec.Struct, frozen=True, kw_only=True):
    """The calls of a user's program that are alike, and the device's time that they took."""

    call: str
    #: `FILE:LINE` of the first of them, and its module path.
    place: str = ""
    calls: int
    #: Of all of them, without what only the first one pays.
    seconds: float
    #: Of the time of all the program's operator calls.
    share: float
    #: How many times as long it takes as this GPU's own rates allow, if that is far too long.
    slowdown: float | None = None
    #: What the first calls of each new shape of its operator cost together, if each pays for a search.
    search_seconds: float | None = None
    #: A script in the cell's folder that makes the call.
    script: str = ""

    @property
    def is_slow(self) -> bool:
        return bool(self.slowdown or self.search_seconds)
