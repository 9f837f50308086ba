"""The types of a matrix file. The published JSON Schema is generated from them."""

from __future__ import annotations

import datetime
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, field
from msgspec.structs import replace

from rocm_matrix.matrix.catalog import Catalog, Channel, Table, Target
from rocm_matrix.matrix.cell import NO_SETTINGS, Point
from rocm_matrix.matrix.versions import covers
from rocm_matrix.probe.registry import Suite, Use

#: The axes that choose a wheel set. `Axes` and `Point` both have fields of these names.
AXES = ("rocm", "channel", "gfx", "os", "python", "torch")
ALL_AXES = (*AXES, "settings")
MAX_SECONDS = 1_000_000
Seconds = Annotated[float, Meta(gt=0, le=float(MAX_SECONDS))]
Text = Annotated[str, Meta(min_length=1)]
Arguments = Annotated[tuple[str, ...], Meta(min_length=1)]
Labels = Annotated[tuple[Text, ...], Meta(min_length=1)]
FaultKind = Literal[
    "wrong",
    "raised",
    "crashed",
    "hung",
    "failed",  # Any other failure, as of a project's test or an audit.
    "warning",
    "slower",  # Than the baseline, or than `min-rates` allows.
    "feature-lost",
    "not-compared",  # No benchmark could be compared with the baseline.
]


class Axes(Table, frozen=True, kw_only=True):
    """Values per axis. As a pattern, an axis that is left out matches every cell."""

    rocm: tuple[str, ...] = ()
    channel: tuple[str, ...] = ()
    gfx: tuple[str, ...] = ()
    os: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()

    def matches(self, point: Point) -> bool:
        if self.rocm and not any(covers(value, point.rocm) for value in self.rocm):
            return False
        if self.settings and (point.settings_name or NO_SETTINGS) not in self.settings:
            return False
        for axis in AXES:
            values = getattr(self, axis)
            if axis != "rocm" and values and getattr(point, axis) not in values:
                return False
        return True


class Variant(Axes, frozen=True, kw_only=True):
    """Cells, and how they are installed and run."""

    pins: dict[str, str] = {}
    device_all: bool | None = None
    env: dict[str, str] = {}


class MatrixTable(Variant, frozen=True, kw_only=True):
    """The product of these axes makes the cells."""

    reference: bool = False
    built_only: bool = False


class RunTable(Table, frozen=True, kw_only=True):
    """Defaults for the options of the same names."""

    suite: Suite | None = None
    checks: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    timeout: Seconds = 600
    data: str = "generated"
    pin_memory: bool = False
    each_gpu: bool = False
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    uses: tuple[Use, ...] = field(default=(), name="for")


class LocalSource(Table, frozen=True, kw_only=True):
    """A folder of wheels. `{gfx}`, `{python}`, `{wheels}` and `{rocm_tree}` are filled in where they occur."""

    wheels: Text
    rocm_tree: str | None = None
    env: dict[str, str] = {}
    build: tuple[str, ...] = ()
    build_timeout: Seconds = 86400


class ProjectCommand(Table, frozen=True, kw_only=True):
    """A command in its long form, which can ask for several GPUs or a deadline of its own."""

    run: Arguments
    gpus: Annotated[int, Meta(ge=1)] = 1
    timeout: Seconds | None = None


class Project(Table, frozen=True, kw_only=True):
    """The user's own project: installed on top of each wheel set, and run on its device."""

    requirements: tuple[Text, ...] = ()
    commands: tuple[Arguments | ProjectCommand, ...] = ()
    #: The deadline of each command.
    timeout: Seconds | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.requirements or self.commands)

    @property
    def all_commands(self) -> list[ProjectCommand]:
        """Each command in its long form."""
        return [each if isinstance(each, ProjectCommand) else ProjectCommand(run=each) for each in self.commands]


class Placement(Table, frozen=True, kw_only=True):
    """What to ask Slurm for, to get a node with one gfx target."""

    constraint: str | None = None
    gres: str | None = None
    partition: str | None = None


class Slurm(Table, frozen=True, kw_only=True):
    """Settings of `run --executor slurm`."""

    partition: str | None = None
    account: str | None = None
    minutes: Annotated[int, Meta(gt=0)] = 120
    cpus: Annotated[int, Meta(gt=0)] | None = None
    memory: str | None = None
    gfx: dict[str, Placement] = {}


class Requirement(Axes, frozen=True, kw_only=True):
    """Cells that a release needs. With `level = "audit"`, a clean audit is enough."""

    level: Literal["run", "audit"] = "run"
    checks: tuple[str, ...] = ()
    #: How many GPUs of the target one run must have tested, each in turn or together.
    gpus: Annotated[int, Meta(ge=1)] | None = None
    #: The hosts that must each have passed: their names, or how many.
    hosts: tuple[Text, ...] | Annotated[int, Meta(ge=1)] = ()
    #: The least rate of each named benchmark, in that benchmark's own unit.
    min_rates: dict[str, Annotated[float, Meta(gt=0, le=1e18)]] = {}


class Waiver(Axes, frozen=True, kw_only=True):
    """A known failure that does not hold up a release until it expires."""

    check: Text
    #: The kinds of fault that it covers. With none, it covers any that is no worse than before.
    failure: tuple[FaultKind, ...] = ()
    #: The kinds of diagnosis for which it covers an exception. With none, it covers any exception.
    diagnosis: tuple[Text, ...] = ()
    #: For a benchmark: the lowest rate that it covers.
    min_rate: Annotated[float, Meta(ge=0, le=1e18)] | None = None
    reason: Text
    link: Text
    expires: datetime.date


class Policy(Table, frozen=True, kw_only=True):
    """What `qualify` demands."""

    require: tuple[Requirement, ...] = ()
    waive: tuple[Waiver, ...] = ()
    #: A file with more `[[policy.waive]]` tables, relative to the matrix file.
    waivers: Text | None = None
    baseline: str | None = None
    max_age_days: Annotated[float, Meta(gt=0, le=1e5)] | None = None
    #: The oldest acceptable build. Only nightlies carry a date.
    max_build_age_days: Annotated[float, Meta(gt=0, le=1e5)] | None = None
    #: The slowdown against the baseline, in percent, that fails the gate.
    threshold: Annotated[float, Meta(ge=0, lt=100)] | None = None


class MatrixFile(Table, frozen=True, kw_only=True):
    """A rocm-matrix matrix file."""

    matrix: MatrixTable = MatrixTable()
    include: tuple[Variant, ...] = ()
    exclude: tuple[Axes, ...] = ()
    override: tuple[Variant, ...] = ()
    settings: dict[str, dict[str, str]] = {}
    run: RunTable = RunTable()
    channels: dict[str, Channel] = {}
    targets: dict[str, Target] = {}
    local: dict[str, LocalSource] = {}
    project: Project = Project()
    #: Per target, the labels of a runner, or a list of labels for each of several runners.
    runners: dict[str, tuple[Text | Labels, ...]] = {}
    slurm: Slurm = Slurm()
    policy: Policy | None = None

    def runners_of(self, cell: Point) -> list[tuple[str, ...]]:
        """Return the labels of each runner that the file names for a cell."""
        entries = self.runners.get(cell.gfx if cell.os == "linux" else f"{cell.gfx}-{cell.os}", ())
        labels = tuple(entry for entry in entries if isinstance(entry, str))
        return [labels] if labels else [entry for entry in entries if isinstance(entry, tuple)]


class WaiverList(Table, frozen=True, kw_only=True):
    waive: tuple[Waiver, ...] = ()


class WaiversFile(Table, frozen=True, kw_only=True):
    """The file that `[policy] waivers` names."""

    policy: WaiverList = WaiverList()


Pattern = TypeVar("Pattern", bound=Axes)


def widened(pattern: Pattern, catalog: Catalog) -> Pattern:
    """Add the channels that continue a pattern's own, since `stable` also names the multi-arch cells."""
    channels = list(pattern.channel)
    for name in pattern.channel:
        # A sign-off is read without its matrix file, which may have defined the channel.
        later = catalog.channels[name].continues_as if name in catalog.channels else None
        if later:
            channels.append(later)
    return replace(pattern, channel=tuple(channels))
