"""The `device-code` check: whether a package's own libraries hold code that a target can run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rocm_matrix.audit.findings import check, some, unknown
from rocm_matrix.audit.kpack import Archive
from rocm_matrix.audit.library import Library
from rocm_matrix.audit.scan import Package, library_name, owner
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.records.results import Check, Diagnosis, Metric

SPIRV = "amdgcnspirv"
MAIN = "torch_hip"


class Coverage(NamedTuple):
    #: Per bundle, every target that it has code for.
    bundles: list[set[str]]
    problems: list[str]
    #: Archives for one setting of a feature that hold less than the plain archive behind them.
    shadows: list[str]
    #: The main library, if it has no code for the target.
    bare: list[str]
    split: bool


def usable(targets: Iterable[str], gfx: str, catalog: Catalog) -> list[str]:
    """Those that the runtime would choose from: the processor's own, else its generic target's, else SPIR-V."""
    processor, *settings = gfx.split(":")
    opposite = {setting[:-1] + ("-" if setting.endswith("+") else "+") for setting in settings}
    fitting = [target for target in targets if not opposite.intersection(target.split(":")[1:])]
    for wanted in (processor, catalog.target(processor).generic, SPIRV):
        if chosen := [target for target in fitting if target.partition(":")[0] == wanted]:
            return sorted(chosen)
    return []


def check_device_code(packages: Sequence[Package], name: str, gfx: str, catalog: Catalog) -> Check:
    """For torch a lack of code fails. For torchvision, whose GPU operators few programs use, it warns."""
    title = "device-code" if name == "torch" else f"device-code[{name}]"
    found = _coverage(packages, name, gfx, catalog)
    chosen = [each for targets in found.bundles if (each := usable(targets, gfx, catalog))]
    built = sorted({target for targets in found.bundles for target in targets})
    metrics: dict[str, Metric] = {"covered": len(chosen), "bundles": len(found.bundles), "targets": " ".join(built)}
    count = f"{len(chosen)} of {len(found.bundles)} bundles hold code for {gfx}{_remarks(chosen, gfx)}"
    if found.problems:
        return unknown(title, some(found.problems, 3, "; ") + (f". Of the rest, {count}" if built else ""), metrics)
    if chosen and found.bare:
        return check(title, "warning", f"{count}, but none in {some(found.bare)}", _why(found, name, gfx), metrics)
    if chosen and found.shadows:
        cause = "A kpack archive for one xnack or sramecc setting holds less than the target's plain archive."
        fix = "Use a build from after August 2026, whose loader goes on to the next archive, or delete the smaller one."
        shadowed = Diagnosis(kind="kpack-shadowed", cause=cause, fix=fix)
        return check(title, "warning", f"{count}, but {some(found.shadows)} may hide some", shadowed, metrics)
    if chosen:
        return check(title, "passed", count, metrics=metrics)
    if gfx.partition(":")[0] not in catalog.targets and any("-generic" in target for target in built):
        return unknown(title, f"the catalog does not say which generic code {gfx} runs; {count}", metrics)
    if not found.bundles and not found.split:
        if name != "torch":
            return check(title, "skipped", f"{name} was built without GPU operators")
        count += ": torch has no AMD device code at all"
    message = f"{count}; there is code for {some(built, 40)}" if built else count
    return check(title, "failed" if name == "torch" else "warning", message, _why(found, name, gfx), metrics)


def _why(found: Coverage, name: str, gfx: str) -> Diagnosis:
    if found.split:
        return Diagnosis(
            kind="device-package-missing",
            cause=f"This {name} keeps its kernels in a device wheel per target, and the set has none with {gfx} code.",
            fix=f"Install {name}[device-{gfx}] at the same version and from the same index.",
        )
    if found.bundles:
        return Diagnosis(
            kind="arch-not-in-build",
            cause=f"This {name} was not compiled for {gfx}, so its first kernel there will fail.",
            fix=f"Use a channel that builds {gfx}, such as multi-arch, or build with PYTORCH_ROCM_ARCH={gfx}.",
        )
    return Diagnosis(
        kind="wrong-torch-build",
        cause="This torch is a CPU or CUDA build, or a placeholder.",
        fix="Install torch from a ROCm channel, pinned with its whole +rocm tag so that no other index can win.",
    )


def _remarks(chosen: list[list[str]], gfx: str) -> str:
    remarks = set()
    for targets in chosen:
        if (processor := targets[0].partition(":")[0]) != gfx.partition(":")[0]:
            remarks.add("as SPIR-V, compiled at load" if processor == SPIRV else f"as {processor}")
        needed = set.intersection(*(set(target.split(":")[1:]) for target in targets)) - set(gfx.split(":"))
        remarks.update(f"only with {setting}" for setting in needed)
    return f" (some or all {'; '.join(sorted(remarks))})" if remarks else ""


def _coverage(packages: Sequence[Package], name: str, gfx: str, catalog: Catalog) -> Coverage:
    libraries = {path: each for p in packages for path, each in p.libraries.items() if owner(path) == name}
    if any(library_name(path) == MAIN for path in libraries):
        # With the usual names in use, any other is a vendored library that the catalog does not list.
        libraries = {path: each for path, each in libraries.items() if library_name(path).startswith(("torch", "c10"))}
    archives = {path: archive for package in packages for path, archive in package.archives.items()}
    found = Coverage([], [], [], [], split=any(library.marker for library in libraries.values()))
    found.problems.extend(p.problem for p in packages if p.problem and p.name == name)
    if found.split:
        own = f"amd-{name}-device-{gfx.partition(':')[0]}"
        found.problems.extend(p.problem for p in packages if p.problem and p.name == own)
    for path, library in libraries.items():
        if library.problem:
            found.problems.append(f"{path}: {library.problem}")
        first = len(found.bundles)
        found.bundles.extend(map(set, library.bundles))
        _follow_marker(path, library, archives, gfx, catalog, found)
        if library_name(path) == MAIN and not any(usable(each, gfx, catalog) for each in found.bundles[first:]):
            found.bare.append(path)
    return found


def _follow_marker(
    path: str, library: Library, archives: dict[str, Archive], gfx: str, catalog: Catalog, found: Coverage
) -> None:
    if not library.marker:
        return
    kernel, searched = library.marker.kernel_name, library.marker.kpack_search_paths
    places = _places(path, searched, archives)
    held = {place: _bundles_of(kernel, archives[place]) for place in places}
    loaded = [place for place, target in places.items() if not target or usable([target], gfx, catalog)]
    found.problems.extend(f"{place}: {archives[place].problem}" for place in loaded if archives[place].problem)
    if not loaded and not any(each.endswith(".kpack") and not posixpath.isabs(each) for each in searched):
        found.problems.append(f"{path}: it looks for its code in a place that this tool cannot follow")
    for index in library.indexes or sorted({index for bundles in held.values() for index in bundles}):
        # An archive under another target's name is never opened for this one, whatever it holds.
        found.bundles.append(
            {
                target
                for place, bundles in held.items()
                for target in bundles.get(index, ())
                if target != SPIRV and (place in loaded or not usable([target], gfx, catalog))
            }
        )
    most = max((len(held[place]) for place in loaded if ":" not in places[place]), default=0)
    found.shadows.extend(place for place in loaded if ":" in places[place] and len(held[place]) < most)


def _places(path: str, searched: Iterable[str], archives: Iterable[str]) -> dict[str, str]:
    """The archives where a library looks, each with the target in its name, if the search path leaves that open."""
    places: dict[str, str] = {}
    for each in searched:
        whole = posixpath.normpath(posixpath.join(posixpath.dirname(path), each.replace("\\", "/")))
        before, open_target, after = whole.partition("@GFXARCH@")
        pattern = re.escape(before) + ("([^/]+)" if open_target else "()") + re.escape(after)
        pattern = pattern.replace("@GFXARCH@", r"\1")
        places |= {place: found[1] for place in archives if (found := re.fullmatch(pattern, place))}
    return places


def _bundles_of(kernel: str, archive: Archive) -> dict[int, tuple[str, ...]]:
    numbered = re.compile(re.escape(kernel) + r"(?:#(\d{1,9}))?", re.ASCII)
    return {int(found[1] or 0): each for key, each in archive.bundles.items() if (found := numbered.fullmatch(key))}
