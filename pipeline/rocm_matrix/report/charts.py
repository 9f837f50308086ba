"""The page's charts: the same work on one device, as bars. The page compares those that its filters leave."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from rocm_matrix.report import wording
from rocm_matrix.report.grid import Entry
from rocm_matrix.results.rates import measured_rates
from rocm_matrix.results.settings import same_settings
from rocm_matrix.results.types import Benchmark, CellResult


class Bar(msgspec.Struct, frozen=True, kw_only=True):
    #: The name of its result.
    cell: str
    label: str
    median: float
    spread: float
    drift: float
    text: str
    #: Equal for the bars that ran with the same settings. None where those were not recorded.
    settings: int | None


class Chart(msgspec.Struct, frozen=True, kw_only=True):
    device: str
    name: str
    work: str
    #: Fastest first.
    bars: list[Bar]


class _Measured(NamedTuple):
    entry: Entry
    rate: Benchmark
    settings: int | None


def charts(named: Sequence[Entry], row_labels: Mapping[str, str]) -> list[Chart]:
    """Group the rates of all results into charts. `row_labels` maps a result's name to its row in the grid."""
    groups: dict[tuple[str, str, str], list[_Measured]] = {}
    settings = _settings_numbers(named)
    for entry in named:
        device = _device_label(entry.cell)
        for name, rate in measured_rates(entry.cell).items():
            if rate.median > 0:
                groups.setdefault((device, name, rate.work), []).append(
                    _Measured(entry, rate, settings.get(entry.name))
                )
    return [
        Chart(device=device, name=name, work=work, bars=_bars(measured, row_labels))
        for (device, name, work), measured in groups.items()
    ]


def _device_label(cell: CellResult) -> str:
    device = wording.device(cell) or cell.gfx_label
    if cell.host:
        return f"{device} on {cell.host.name}"
    return device


def _settings_numbers(named: Sequence[Entry]) -> dict[str, int]:
    """Number each choice of settings from 1, and map the name of each result that recorded its own to that number."""
    examples: list[CellResult] = []
    numbers = {}
    for name, cell in named:
        if cell.settings is None:
            continue
        alike = (number for number, example in enumerate(examples, start=1) if same_settings(example, cell))
        numbers[name] = next(alike, len(examples) + 1)
        if numbers[name] > len(examples):
            examples.append(cell)
    return numbers


def _bars(measured: Sequence[_Measured], row_labels: Mapping[str, str]) -> list[Bar]:
    ranked = sorted(measured, key=lambda each: each.rate.median, reverse=True)
    labels = _labels([each.entry for each in ranked], row_labels)
    return [
        Bar(
            cell=entry.name,
            label=label,
            median=rate.median,
            spread=rate.spread,
            drift=rate.drift,
            text=wording.rate(rate),
            settings=settings,
        )
        for (entry, rate, settings), label in zip(ranked, labels, strict=True)
    ]


def _labels(named: Sequence[Entry], row_labels: Mapping[str, str]) -> list[str]:
    """Label each result by its row. Where two share one, add when they ran or, failing that, their names."""
    in_row = Counter(row_labels[entry.name] for entry in named)
    at_once = Counter((row_labels[entry.name], entry.cell.started) for entry in named)
    labels = []
    for name, cell in named:
        row = row_labels[name]
        if in_row[row] == 1:
            labels.append(row)
        elif cell.started and at_once[row, cell.started] == 1:
            labels.append(f"{row}, {cell.started[:19].replace('T', ' ')}")
        else:
            labels.append(name)
    return labels
