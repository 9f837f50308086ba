"""The page's benchmark charts. Each compares the same work on one device, by the rule that `best` uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from rocm_matrix.analysis.rates import measured_rates, percent_change, rate_change
from rocm_matrix.records import settings
from rocm_matrix.records.results import Benchmark, CellResult
from rocm_matrix.report import wording
from rocm_matrix.report.entries import Entry


class Bar(msgspec.Struct, frozen=True, kw_only=True):
    #: The name of its result.
    cell: str
    label: str
    median: float
    spread: float
    text: str
    #: How it stands to the fastest bar, in words and percent.
    standing: str
    #: Whether it is slower than the fastest beyond the threshold and the noise.
    slower: bool


class Chart(msgspec.Struct, frozen=True, kw_only=True):
    device: str
    name: str
    work: str
    #: Fastest first.
    bars: list[Bar]


class _Measured(NamedTuple):
    entry: Entry
    rate: Benchmark


def charts(named: Sequence[Entry], row_labels: Mapping[str, str]) -> list[Chart]:
    """Group the rates of all results into charts. `row_labels` maps a result's name to its row in the grid."""
    groups: dict[tuple[str, str, str], list[_Measured]] = {}
    for entry in named:
        device = _device_label(entry.cell)
        for name, rate in measured_rates(entry.cell).items():
            if rate.median > 0:
                groups.setdefault((device, name, rate.work), []).append(_Measured(entry, rate))
    return [
        Chart(device=device, name=name, work=work, bars=_bars(measured, row_labels))
        for (device, name, work), measured in groups.items()
    ]


def _device_label(cell: CellResult) -> str:
    device = wording.device(cell) or cell.gfx_label
    if cell.host:
        return f"{device} on {cell.host.name}"
    return device


def _bars(measured: Sequence[_Measured], row_labels: Mapping[str, str]) -> list[Bar]:
    ranked = sorted(measured, key=lambda each: each.rate.median, reverse=True)
    fastest = ranked[0]
    changes = [rate_change(fastest.rate, each.rate) for each in ranked]
    labels = _labels([each.entry for each in ranked], row_labels)
    bars = []
    for each, change, label in zip(ranked, changes, labels, strict=True):
        percent = f"{percent_change(fastest.rate, each.rate):+.0f}%"
        if each is fastest:
            standing = "fastest" if set(changes[1:]) <= {"slower"} else "tie"
        elif change == "slower":
            standing = f"{percent}, slower"
        elif change == "noisy":
            standing = f"{percent}, too noisy to tell"
        else:
            standing = f"{percent}, tie"
        if settings.differences(fastest.entry.cell.settings, each.entry.cell.settings):
            standing += ", other settings"
        rate = each.rate
        bars.append(
            Bar(
                cell=each.entry.name,
                label=label,
                median=rate.median,
                spread=rate.spread,
                text=wording.rate(rate),
                standing=standing,
                slower=change == "slower",
            )
        )
    return bars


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
