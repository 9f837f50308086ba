"""Results under names of their own, arranged as release × channel against gfx."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from rocm_matrix.matrix.cell import NO_RELEASE, is_amd
from rocm_matrix.matrix.versions import LATEST, full_name, parse_release, read_tag
from rocm_matrix.results.evidence import torch_version
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.results.verdict import untested_gpus
from rocm_matrix.util.text import one_line, some

K = TypeVar("K", bound=Hashable)


class Entry(NamedTuple):
    name: str
    cell: CellResult


def entries(results: Results) -> list[Entry]:
    """Name each result by its cell's id, plus the least that tells it apart. CI systems keep history by name."""
    with_id = Counter(cell.id for cell in results.cells)
    with_id_and_action = Counter((cell.id, _static_action(cell)) for cell in results.cells)
    taken: Counter[str] = Counter()
    named = []
    for cell in results.cells:
        alike = with_id_and_action[cell.id, _static_action(cell)]
        parts = [cell.id]
        if _static_action(cell) and with_id[cell.id] > alike:
            parts.append(cell.action)
        if cell.host and cell.host.name and alike > 1:
            parts.append(cell.host.name)
        base = "-".join(re.sub(r"[^\w-]+", "_", part, flags=re.ASCII) for part in parts)
        named.append(Entry(unique(base, taken, "-"), cell))
    return named


def unique(base: str, taken: Counter[str], separator: str) -> str:
    """Give `base`, or `base` with the next free number, and add it to the names that are `taken`."""
    name = base
    while name in taken:
        taken[base] += 1
        name = f"{base}{separator}{taken[base]}"
    taken[name] = 1
    return name


def names(named: Sequence[Entry], limit: int = 3) -> str:
    """List the first few results, and count the rest."""
    return some([entry.name for entry in named], limit)


def grouped(named: Iterable[Entry], status: str, key: Callable[[CellResult], K]) -> dict[K, list[Entry]]:
    """Group the results that have this status."""
    groups: dict[K, list[Entry]] = {}
    for entry in named:
        if entry.cell.status == status:
            groups.setdefault(key(entry.cell), []).append(entry)
    return groups


def outside(named: Iterable[Entry], grid: Grid) -> list[Entry]:
    """Pick the results that a narrowed grid leaves out."""
    in_grid = row_labels(grid)
    return [entry for entry in named if entry.name not in in_grid]


def that_ran(named: Iterable[Entry]) -> list[Entry]:
    """Pick the results that reached a device."""
    return [entry for entry in named if entry.cell.device or entry.cell.status == "passed"]


def _static_action(cell: CellResult) -> str:
    return cell.action if cell.action in ("lock", "audit") else ""


class Row(NamedTuple):
    #: The ROCm build that was found or, failing that, what was asked for. Empty on a channel without releases.
    release: str
    #: The channel, then the OS, Python, torch series, build and settings wherever they tell rows apart.
    channel: str
    #: Per column. Several hosts may have a result for one cell.
    cells: dict[str, list[Entry]]

    @property
    def label(self) -> str:
        return f"{self.release} {self.channel}".strip()


class Grid(NamedTuple):
    columns: list[str]
    rows: list[Row]


def arrange(named: Sequence[Entry]) -> Grid:
    """Put each result into its row and column. A request such as `latest` gets a row for each build that it found."""
    rows = []
    for (asked, channel), together in _by_request(named).items():
        rows += [(asked, Row(build, channel, _by_column(group))) for build, group in _by_build(together).items()]
    with_label = Counter(row.label for _, row in rows)
    distinct = []
    for asked, row in rows:
        is_ambiguous = with_label[row.label] > 1 and row.release != asked
        distinct.append(row._replace(channel=f"{row.channel} (as {asked})") if is_ambiguous else row)
    return Grid(sorted({gfx for row in distinct for gfx in row.cells}, key=_column_order), distinct)


def _by_request(named: Sequence[Entry]) -> dict[tuple[str, str], list[Entry]]:
    """Group the results by the release that was asked for and the label of their channel, in the order of the rows."""
    cells = [entry.cell for entry in named]
    several_systems = len({cell.os for cell in cells if cell.os}) > 1
    all_pythons = {cell.python for cell in cells if cell.python}
    # The reference cell has a Python of its own, which need not lengthen every other row's label.
    rocm_pythons = {cell.python for cell in cells if cell.python and cell.rocm != NO_RELEASE}

    groups: dict[tuple[str, str], list[Entry]] = {}
    for entry in sorted(named, key=lambda entry: _row_order(entry.cell)):
        cell = entry.cell
        pythons = all_pythons if cell.rocm == NO_RELEASE else rocm_pythons
        channel = _channel_label(cell, with_os=several_systems, with_python=len(pythons) > 1)
        groups.setdefault((_asked_for(cell), channel), []).append(entry)
    return groups


def _by_build(together: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Split the results of one request by build, newest first. Those that found no build join the newest."""
    builds = [one_line(_build_name(entry.cell)) for entry in together]
    newest_first = sorted(set(filter(None, builds)), key=_numbers_in, reverse=True) or [_asked_for(together[0].cell)]
    groups: dict[str, list[Entry]] = {build: [] for build in newest_first}
    for build, entry in zip(builds, together, strict=True):
        groups[build or newest_first[0]].append(entry)
    return groups


def _by_column(together: Sequence[Entry]) -> dict[str, list[Entry]]:
    columns: dict[str, list[Entry]] = {}
    for entry in together:
        columns.setdefault(one_line(entry.cell.gfx_label), []).append(entry)
    return columns


def _asked_for(cell: CellResult) -> str:
    return "" if cell.rocm == NO_RELEASE else one_line(cell.rocm)


def _build_name(cell: CellResult) -> str:
    """Name the ROCm build that a cell found, as `7.2.1`, `10.1.0rc2` or `10.3.0a20261102`. It is empty if none was."""
    torch = torch_version(cell) or ""
    tag = read_tag(torch)
    release = parse_release(cell.release or "") or (tag.release if cell.rocm == LATEST else None)
    if release is None or cell.rocm == NO_RELEASE:
        return ""
    name = full_name(release)
    if tag.stage == "rc":
        return f"{name}rc{tag.serial}"
    if tag.stage == "dev":
        return f"{name} dev {tag.serial[:7]}".strip()
    if tag.stage == "nightly" and tag.date:
        as_amd_writes_it = f"{name}a{tag.date:%Y%m%d}"
        return as_amd_writes_it if as_amd_writes_it in torch else f"{name} of {tag.date}"
    return cell.rocm if release == parse_release(cell.rocm) else name


def _numbers_in(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]{1,9}", text)]


def without_skipped(grid: Grid) -> Grid:
    """Leave out the rows and columns in which every cell was skipped, unless that leaves nothing."""
    return _narrowed(grid, lambda cell: cell.status != "skipped")


def without_absent(grid: Grid, results: Results) -> Grid:
    """Leave out the rows and columns that no host set out to run. A GPU that should have run, and did not, stays."""
    missed = {gpu.gfx for gpu in untested_gpus(results)}

    def was_expected(cell: CellResult) -> bool:
        return cell.status != "skipped" or bool(cell.checks) or not cell.finished or cell.gfx in missed

    return _narrowed(grid, was_expected)


def _narrowed(grid: Grid, matters: Callable[[CellResult], bool]) -> Grid:
    """Keep the rows and columns that have a cell that matters, or all if none has."""
    rows = []
    columns = set()
    for row in grid.rows:
        in_row = {gfx for gfx, found in row.cells.items() if any(matters(cell) for _, cell in found)}
        if in_row:
            rows.append(row)
            columns |= in_row
    if not rows:
        return grid
    rows = [row._replace(cells={gfx: found for gfx, found in row.cells.items() if gfx in columns}) for row in rows]
    return Grid([gfx for gfx in grid.columns if gfx in columns], rows)


def row_labels(grid: Grid) -> dict[str, str]:
    """Map each result's name to the label of its row."""
    labels = {}
    for row in grid.rows:
        for together in row.cells.values():
            for entry in together:
                labels[entry.name] = row.label
    return labels


def _channel_label(cell: CellResult, *, with_os: bool, with_python: bool) -> str:
    parts = [cell.channel]
    if with_os:
        parts.append(cell.os)
    if with_python and cell.python:
        parts.append(f"py{cell.python}")
    if cell.torch:
        parts.append(f"torch{cell.torch}")
    if cell.build:
        parts.append(cell.build)
    if cell.settings_name:
        parts.append(cell.settings_name)
    return one_line(" ".join(parts))


def _numbers(version: str | None) -> tuple[int, ...]:
    return parse_release(version or "") or ()


def _row_order(cell: CellResult) -> tuple[object, ...]:
    """Sort `latest` first, then releases from the newest down, and last the channels without releases."""
    newest_first = [-part for part in _numbers(cell.rocm)]
    place = (cell.rocm == NO_RELEASE, cell.rocm != LATEST, newest_first)
    versions = (_numbers(cell.python), _numbers(cell.torch), cell.build or "")
    return (*place, cell.channel, cell.os, *versions, cell.settings_name or "")


def _column_order(label: str) -> tuple[bool, int, str]:
    gfx = label.partition(" ")[0]
    return not is_amd(gfx), len(gfx), label
