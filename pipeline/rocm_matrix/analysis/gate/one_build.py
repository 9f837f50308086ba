"""A release is one build: finding evidence that mixes several."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from rocm_matrix.analysis.builds import torch_version
from rocm_matrix.analysis.gate.needs import Need
from rocm_matrix.analysis.gate.remarks import Remark, blocks, flag
from rocm_matrix.matrix.cell import LOCAL
from rocm_matrix.records.results import CellResult
from rocm_matrix.versions.tags import Build, read_tag

_MOST_NAMED = 4


def mixed_builds(evidence: Sequence[CellResult], needs: Iterable[Need]) -> Iterator[Remark]:
    """Block where results that stand for one release tested different builds of it."""
    pinned = {need.cell.id: need.pins.get("torch") for need in needs}
    with_torch = [result for result in evidence if torch_version(result)]
    for release in _grouped(with_torch, lambda result: (result.rocm, result.channel, result.build)):
        about = f"ROCm {release[0].rocm} on {release[0].channel}"
        candidates = [result for result in release if _build(result).stage == "rc"]
        if _differ(candidates, _build):
            advice = 'Select one, as with rocm = "10.1.0rc2", and remove the other results'
            yield blocks(about, f"a release is one build, but {_which_tested_what(candidates)}. {advice}")
            continue
        # Each OS and each series of torch has builds of its own.
        for alike in _grouped(release, lambda result: (result.os, result.torch, pinned.get(result.id))):
            yield from _mixed_within(alike, about)
    yield from _rebuilt_files(evidence)


def _mixed_within(alike: Sequence[CellResult], about: str) -> Iterator[Remark]:
    one_cell_differs = any(_differ(cell, torch_version) for cell in _grouped(alike, lambda result: result.id))
    if one_cell_differs or _differ(alike, _build):
        advice = "Pin one, and remove the other results"
        yield blocks(about, f"a release is one build, but {_which_tested_what(alike)}. {advice}")
    elif _differ(alike, torch_version):
        yield flag(about, f"the cells have different versions of torch: {_which_tested_what(alike)}")


def _rebuilt_files(evidence: Iterable[CellResult]) -> Iterator[Remark]:
    """Block on a wheel that had other bytes at one time than at another."""
    hashes: dict[tuple[str, str], set[str]] = {}
    for result in evidence:
        for file in result.lock.wheel_set if result.lock else ():
            if not file.sha256:
                continue
            # The indexes of two targets, like the local folders of two hosts, may use one name for different files.
            places = [result.id] if result.channel == LOCAL else [result.id, file.url]
            for place in places:
                hashes.setdefault((file.filename, place), set()).add(file.sha256)
    for (filename, _), seen in hashes.items():
        if len(seen) > 1:
            yield blocks(filename, "a release is one build, but the results have different bytes under this name")


def _build(result: CellResult) -> Build:
    return read_tag(torch_version(result) or "")


def _differ(results: Iterable[CellResult], key: Callable[[CellResult], Hashable]) -> bool:
    return len(set(map(key, results))) > 1


def _grouped(results: Iterable[CellResult], key: Callable[[CellResult], Hashable]) -> list[list[CellResult]]:
    groups: dict[Hashable, list[CellResult]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def _which_tested_what(results: Iterable[CellResult]) -> str:
    parts = []
    for same_version in _grouped(results, torch_version):
        tests = sorted({f"the {result.action} of {result.gfx}" for result in same_version})
        parts.append(f"torch {torch_version(same_version[0])} was in {shortened_list(tests)}")
    return "; ".join(parts)


def shortened_list(items: Sequence[str]) -> str:
    """Join the first few items, and count the rest."""
    text = ", ".join(items[:_MOST_NAMED])
    if len(items) > _MOST_NAMED:
        text += f" and {len(items) - _MOST_NAMED} more"
    return text
