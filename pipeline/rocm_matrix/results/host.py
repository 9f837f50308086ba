"""What a result records about the machine that it ran on."""

from __future__ import annotations

from typing import Literal

import msgspec


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    """An AMD GPU as the host shows it, before any wheel is installed."""

    #: The hardware's own target; None if the host does not tell.
    gfx: str | None
    name: str | None = None
    integrated: bool | None = None
    memory_bytes: int | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """Something about the host that may explain a failure. An `error` stops a cell before its download."""

    kind: str
    severity: Literal["warning", "error"]
    message: str
    fix: str


class Host(msgspec.Struct, frozen=True, kw_only=True):
    """The facts of one machine."""

    name: str
    os: str
    gpus: tuple[Gpu, ...] = ()
    findings: tuple[Finding, ...] = ()
