"""The result of a cell and of a run. `results.json` is these types; fields may be added, never changed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec.structs import replace

from rocm_matrix.matrix.cell import Point
from rocm_matrix.matrix.schema import FaultKind, RunTable
from rocm_matrix.probe.registry import SUITES, Suite, Use
from rocm_matrix.results.check_id import CheckId
from rocm_matrix.results.host import Host
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.workarounds import CostlyCall, Workaround

SCHEMA = 1
CheckStatus = Literal["passed", "failed", "warning", "error", "skipped"]
CellStatus = Literal["passed", "failed", "error", "unavailable", "resolved", "skipped"]
Action = Literal["run", "check", "lock", "audit", "report"]
#: The actions that run checks on a device.
RUN_ACTIONS: tuple[Action, ...] = ("run", "check")
SkipReason = Literal[
    "not-claimed",  # The build does not offer the feature.
    "missing-hardware",  # The check needs a GPU, more GPUs, or more memory than there is.
    "cut-off",  # The cell ended before it got to the check.
    "left-out",  # `--skip` named it.
    "unavailable",  # The index has no whole set.
    "test-skipped",  # A project's test skipped itself.
    "not-compared",  # The user's program called an operator, and none of its calls could be compared.
]
WarningReason = Literal[
    "slow",  # The values are right, but there is a performance cliff.
    "host-fault",  # The host lacks something that an optional check needs, so the build was not judged.
]
#: How a check of the wheels failed. `wrong` is a wrong value.
Failure = Literal["wrong", "raised", "crashed", "hung"]
#: Why a cell has no result of its own making.
Incomplete = Literal["not-reached", "interrupted", "never-reported"]
#: What a result shows of one kind of work. `limited` work is right, apart from some extreme sizes or rare features.
Fitness = Literal["works", "slow", "limited", "broken", "untested"]
Metric = float | int | str | bool | None
#: Stands in `Results.wanted` for a GPU whose target is not known.
UNKNOWN_GPU = "unknown"
_INCOMPLETE_REASONS: dict[Incomplete, str] = {
    "not-reached": "not reached",
    "interrupted": "interrupted before it finished",
    "never-reported": "missing: never reported",
}


class BugLink(msgspec.Struct, frozen=True, kw_only=True):
    """A publicly reported bug that a failure resembles."""

    #: Its name in the catalog's known-bugs.toml.
    id: str
    summary: str
    url: str


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """One possible cause of a failure."""

    kind: str
    cause: str
    fix: str
    #: How to tell this cause from the others that print the same text.
    tell: str = ""
    known_bug: BugLink | None = None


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


class KnownFailure(msgspec.Struct, frozen=True, kw_only=True):
    """The waiver that covers a failed check."""

    reason: str
    link: str
    #: The last day on which it holds, as YYYY-MM-DD.
    expires: str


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
    #: Set if, and only if, the status is `skipped`.
    skip_reason: SkipReason | None = None
    #: The kinds of work that need what it checks. A check with none is basic: every kind needs it.
    uses: tuple[Use, ...] = ()
    #: For a check of an extreme size or a rare feature: what to avoid unless it passed. It can only limit its uses.
    avoid: str = ""
    #: Whether it went wrong twice with MIOpen on, and passed with MIOpen off. Only `setup` tries that.
    passes_without_miopen: bool = False
    #: Tells two kinds of warning from the rest.
    warning_reason: WarningReason | None = None
    #: The variables that were set for this check alone, to reach a path that the cell does not use.
    settings: dict[str, str] = {}
    #: Whether it failed, and passed when `--retries` ran it again.
    flaky: bool = False
    #: The line of `output` that points to the diagnosis, which is the one to search the web for.
    key_line: str = ""
    #: Set by `--waivers` on a failure that the matrix file's policy waives.
    known: KnownFailure | None = None
    #: How a failed check of the wheels failed. None for a stage, and for the user's own project or command.
    failure: Failure | None = None
    #: Set on a failure that is worse than in the baseline or an earlier run: how it went wrong there.
    worse_than: FaultKind | None = None
    #: The scripts in the cell's folder that reproduce its faults.
    repros: tuple[str, ...] = ()

    @property
    def id(self) -> CheckId:
        return CheckId.parse(self.name)

    @property
    def is_right(self) -> bool:
        """Whether the values were right. A warning of slowness does not change that, and any other problem does."""
        return self.status == "passed" or self.warning_reason == "slow"

    @property
    def is_limit(self) -> bool:
        """Whether it gives reason to avoid its extreme size or rare feature: that went wrong, or was not judged."""
        if not self.avoid or self.settings or self.is_right:
            return False
        return self.status != "skipped" or self.skip_reason == "left-out"

    @property
    def was_tried(self) -> bool:
        """Whether the build had its chance: the check ran, or the build declined it."""
        return self.status != "skipped" or self.skip_reason == "not-claimed"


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


class ProjectVersion(msgspec.Struct, frozen=True, kw_only=True):
    """The user's project, as a cell tested it."""

    #: None where the project is not in git.
    commit: str | None = None
    #: Whether tracked files differed from that commit.
    modified: bool = False
    #: Changes whenever one of the project's files does.
    digest: str = ""
    requirements: tuple[str, ...] = ()
    commands: tuple[tuple[str, ...], ...] = ()
    #: How many GPUs each of the commands asked for.
    gpus: tuple[int, ...] = ()


class GpuCount(msgspec.Struct, frozen=True, kw_only=True):
    """How many GPUs of the cell's target there are, by the host's account and by torch's."""

    on_host: int
    #: Those that the visibility variables and the render nodes let through.
    expected: int
    seen: int

    @property
    def unexplained(self) -> int:
        """How many GPUs torch misses although nothing hides them."""
        return max(self.expected - self.seen, 0)


class Scope(msgspec.Struct, frozen=True, kw_only=True):
    """Which checks a cell set out to make."""

    suite: Suite = "default"
    #: These narrow the suite to the basic checks and their own.
    uses: tuple[Use, ...] = ()
    #: The names that `--checks` picked, in place of the suite.
    checks: tuple[str, ...] = ()
    #: The names that `--skip` left out.
    skip: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: RunTable) -> Scope:
        return cls(suite=table.suite or "default", uses=table.uses, checks=table.checks, skip=table.skip)

    def __str__(self) -> str:
        chosen: str = self.suite
        if self.checks:
            chosen = ",".join(self.checks)
        elif self.uses:
            chosen += f" for {','.join(self.uses)}"
        return f"{chosen} without {','.join(self.skip)}" if self.skip else chosen

    def includes(self, other: Scope) -> bool:
        """Say whether this scope is known to have every check of the other."""
        if not set(self.skip) <= set(other.skip):
            return False
        if self.checks or other.checks:
            return replace(self, skip=other.skip) == other
        has_the_uses = not self.uses or (bool(other.uses) and set(other.uses) <= set(self.uses))
        return has_the_uses and SUITES.index(self.suite) >= SUITES.index(other.suite)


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
    #: `scope` in words, or `shadow` where the user's program ran in place of the checks.
    suite: str | None = None
    scope: Scope | None = None
    #: Per optional feature: `yes`, `no` (the build does not claim it) or `broken`.
    capabilities: dict[str, str] = {}
    #: Per kind of work, what the checks show of it. Empty where no check ran.
    uses: dict[Use, Fitness] = {}
    #: The variables and torch switches that were in effect. None where they were not recorded.
    settings: dict[str, str] | None = None
    #: Those of them that the cell itself names, and that did not just happen to be set.
    named_settings: tuple[str, ...] = ()
    #: The workarounds that were active. Only a user's environment has any.
    workarounds: tuple[Workaround, ...] = ()
    #: Where the user's program spent the device's time, the costliest call first.
    costly_calls: tuple[CostlyCall, ...] = ()
    project: ProjectVersion | None = None
    notes: tuple[str, ...] = ()
    device: Device | None = None
    #: The variables that make a GPU of the tested target device 0. Empty where it is that without any.
    gpu_choice: dict[str, str] = {}
    #: None where torch was not asked, and where the host cannot tell.
    gpu_count: GpuCount | None = None
    #: The installed files, relative to site-packages, that had to be removed before torch saw the GPU under WSL.
    removed_files: tuple[str, ...] = ()
    host: Host | None = None
    lock: Lock | None = None
    #: A digest of the wheel set's installed files, by which a set is known in an environment that has no lock.
    installed: str | None = None
    action: Action = "run"
    run: str = ""
    #: False until the cell has ended by itself.
    finished: bool = True
    incomplete: Incomplete | None = None
    #: UTC, in ISO 8601.
    started: str | None = None
    seconds: float = 0.0
    matrix_sha256: str | None = None
    #: The arguments of the command that runs this cell again.
    rerun: tuple[str, ...] = ()
    #: The end of the cell's log.
    log: str = ""

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status == "failed"]

    @property
    def left_out(self) -> list[Check]:
        """The checks that `--skip` kept from running."""
        return [check for check in self.checks if check.skip_reason == "left-out"]

    @property
    def gfx_label(self) -> str:
        return f"{self.gfx} as {self.runs_as}" if self.runs_as else self.gfx


class UntestedGpu(msgspec.Struct, frozen=True, kw_only=True, order=True):
    """A GPU that a run was to test, and on which it tested nothing. No other host's GPU stands in for it."""

    #: A target, or `unknown`.
    gfx: str
    #: The host's name. Empty if no cell of the run got as far as recording it.
    host: str = ""
    run: str = ""


class IdleRun(msgspec.Struct, frozen=True, kw_only=True, order=True):
    """A run that skipped all its GPU cells, and that has no verdict or whose host has AMD's driver but no GPU."""

    run: str
    host: str
    #: The targets of those cells.
    targets: tuple[str, ...]
    reason: str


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
    #: In a merge, the failed cells of runs that later ones replaced in their folders. The gate and `best` count them.
    earlier_failures: tuple[CellResult, ...] = ()
    #: The passed cells of those runs that tried the wheels of an earlier failure again.
    earlier_passes: tuple[CellResult, ...] = ()
    #: In a merge, the wanted GPUs on which their own runs tested nothing.
    untested: tuple[UntestedGpu, ...] = ()
    #: The name of the host that made the run. A skipped cell does not record it.
    host: str = ""
    #: In a merge, the runs that tested no GPU. Other hosts' results replace their cells, so the gate goes by this.
    idle_runs: tuple[IdleRun, ...] = ()

    @property
    def all_cells(self) -> tuple[CellResult, ...]:
        """The current results, and those of earlier runs."""
        return (*self.cells, *self.earlier_failures, *self.earlier_passes)


def result_for(point: Point, status: CellStatus, reason: str) -> CellResult:
    """Make a result that holds nothing but the cell's coordinates and a status."""
    coordinates = {field: getattr(point, field) for field in Point.__struct_fields__}
    return CellResult(**coordinates, status=status, reason=reason)


def mark_incomplete(cell: CellResult, why: Incomplete) -> CellResult:
    """Return the result with `incomplete` set, and with the reason that goes with it."""
    return replace(cell, incomplete=why, reason=_INCOMPLETE_REASONS[why])


def first_problem(checks: Iterable[Check]) -> Check | None:
    """Find the check that decides a cell's status: a failure beats an error."""
    first_error = None
    for check in checks:
        if check.status == "failed":
            return check
        if check.status == "error" and first_error is None:
            first_error = check
    return first_error


def is_run(cell: CellResult) -> bool:
    return cell.action in RUN_ACTIONS
