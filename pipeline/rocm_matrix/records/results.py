"""The result of a cell and of a run. `results.json` is these types; fields may be added, never changed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import msgspec

from rocm_matrix.matrix.cell import Point
from rocm_matrix.matrix.schema import AXES
from rocm_matrix.records.host import Host
from rocm_matrix.records.lock import Lock

SCHEMA = 1
CheckStatus = Literal["passed", "failed", "warning", "error", "skipped"]
CellStatus = Literal["passed", "failed", "error", "unavailable", "resolved", "skipped"]
Action = Literal["run", "check", "lock", "audit", "report"]
#: The actions that run checks on a device.
RUN_ACTIONS: tuple[Action, ...] = ("run", "check")
Metric = float | int | str | bool | None
#: Stands in `Results.wanted` for a GPU whose target is not known.
UNKNOWN_GPU = "unknown"
NOT_REACHED = "not reached"
INTERRUPTED = "interrupted before it finished"


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """One possible cause of a failure."""

    kind: str
    cause: str
    fix: str
    #: How to tell this cause from the others that print the same text.
    tell: str = ""


class Benchmark(msgspec.Struct, frozen=True, kw_only=True):
    """A rate: higher is faster. Two rates compare only if their `work` and their device are the same."""

    unit: str
    work: str
    samples: tuple[float, ...]
    median: float
    #: The samples' interquartile range, as a share of the median.
    spread: float
    #: The share by which the rate may fall from one run to the next for reasons that the samples cannot show.
    drift: float = 0.0
    first_call_seconds: float = 0.0
    peak_memory_bytes: int | None = None
    backend: str | None = None


class Check(msgspec.Struct, frozen=True, kw_only=True):
    """One stage, check or benchmark of a cell. A variant follows the name in brackets."""

    name: str
    status: CheckStatus
    message: str = ""
    metrics: dict[str, Metric] = {}
    diagnosis: Diagnosis | None = None
    #: Less likely causes, where the output allows several.
    alternatives: tuple[Diagnosis, ...] = ()
    benchmark: Benchmark | None = None
    #: What the check printed, with the Python stack if it raised, crashed or hung.
    output: str = ""
    seconds: float = 0.0

    @property
    def base_name(self) -> str:
        return self.name.partition("[")[0]


class Device(msgspec.Struct, frozen=True, kw_only=True):
    """The device that the checks ran on, as the installed torch names it."""

    #: A gfx target, `cuda` for a GPU that is not AMD's, or `cpu`.
    gfx: str
    name: str
    #: Its place among the devices that torch listed before the others were hidden.
    index: int | None = None
    memory_bytes: int | None = None
    #: The GPU's UUID or PCI address, where torch gives one.
    identity: str | None = None


class CellResult(Point, frozen=True, kw_only=True):
    """What became of one cell on one host."""

    status: CellStatus
    #: Why the status is not `passed`, in one line.
    reason: str = ""
    release: str | None = None
    #: The target that the GPU posed as under HSA_OVERRIDE_GFX_VERSION.
    runs_as: str | None = None
    packages: dict[str, str] = {}
    checks: tuple[Check, ...] = ()
    #: The suite that was run, or the names that `--checks` picked, with commas.
    suite: str | None = None
    #: Per optional feature: `yes`, `no` (the build does not claim it) or `broken`.
    capabilities: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    device: Device | None = None
    host: Host | None = None
    lock: Lock | None = None
    action: Action = "run"
    run: str = ""
    #: False until the cell has ended by itself.
    finished: bool = True
    #: UTC, in ISO 8601.
    started: str | None = None
    seconds: float = 0.0
    matrix_sha256: str | None = None
    #: The arguments of the command that runs this cell again.
    rerun: tuple[str, ...] = ()
    #: The end of the cell's log.
    log: str = ""

    @property
    def gfx_label(self) -> str:
        return f"{self.gfx} as {self.runs_as}" if self.runs_as else self.gfx


class Results(msgspec.Struct, frozen=True, kw_only=True):
    """The results of one run, or of several merged."""

    schema: int
    cells: tuple[CellResult, ...]
    action: Action = "run"
    run: str = ""
    #: UTC, in ISO 8601.
    started: str | None = None
    #: The matrix file's name or path, as it was given.
    matrix: str | None = None
    #: GPUs that were named or detected, so that one of their cells must run. `unknown` is one without a known target.
    wanted: tuple[str, ...] = ()


def result_for(point: Point, status: CellStatus, reason: str) -> CellResult:
    """A result that holds nothing but the cell's coordinates and a status."""
    coordinates = {field: getattr(point, field) for field in ("id", "build", *AXES)}
    return CellResult(**coordinates, status=status, reason=reason)


def first_problem(checks: Iterable[Check]) -> Check | None:
    """The check that decides a cell's status: a failure beats an error."""
    problems = [check for check in checks if check.status in ("failed", "error")]
    return min(problems, key=lambda check: check.status != "failed", default=None)


def is_run(cell: CellResult) -> bool:
    return cell.action in RUN_ACTIONS


def ran(cell: CellResult) -> bool:
    """Whether the wheels were put to a real test, with an outcome."""
    return is_run(cell) and cell.status in ("passed", "failed")
