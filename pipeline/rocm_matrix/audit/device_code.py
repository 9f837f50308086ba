"""The `device-code` check: whether a package's own libraries hold code that a target can run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.audit.kpack import Archive, Marker
from rocm_matrix.audit.library import Library
from rocm_matrix.audit.package import Package, code_owner, library_name, make_check, unknown_check
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.results.check_id import DEVICE_CODE
from rocm_matrix.results.types import Check, Diagnosis, Metric
from rocm_matrix.util.text import some

_SHADOWED = Diagnosis(
    kind="kpack-shadowed",
    cause="A kpack archive for one xnack or sramecc setting holds less than the target's plain archive.",
    fix="Use a build from after August 2026, whose loader goes on to the next archive, or delete the smaller one.",
)
SPIRV = "amdgcnspirv"
_MAIN_LIBRARY = "torch_hip"
_ANY_TARGET = "@GFXARCH@"


def check_device_code(packages: Sequence[Package], name: str, gfx: str, catalog: Catalog) -> Check:
    """Check the device code of torch or torchvision.

    A lack of code fails torch. It only warns for torchvision, whose GPU operators few programs use.
    """
    coverage = find_coverage(packages, name, gfx, catalog)
    usable = [usable_targets(targets, gfx, catalog) for targets in coverage.bundles]
    covered = [targets for targets in usable if targets]
    built = sorted(set().union(*coverage.bundles))
    summary = f"{len(covered)} of {len(coverage.bundles)} bundles hold code for {gfx}{_conditions(covered, gfx)}"
    check_name = DEVICE_CODE if name == "torch" else f"{DEVICE_CODE}[{name}]"
    is_new_target = processor_of(gfx) not in catalog.targets

    if coverage.problems:
        check = unknown_check(check_name, coverage.problems, f". Of the rest, {summary}" if built else "")
    elif covered:
        check = _judge_covered(check_name, summary, coverage, _diagnose(coverage, name, gfx))
    elif is_new_target and any("-generic" in target for target in built):
        check = unknown_check(check_name, [f"the catalog does not say which generic code {gfx} runs", summary])
    elif name != "torch" and not coverage.bundles and not coverage.is_split:
        return make_check(check_name, "skipped", f"{name} was built without GPU operators")
    else:
        message = summary + _what_there_is(coverage, built)
        check = make_check(
            check_name, "failed" if name == "torch" else "warning", message, _diagnose(coverage, name, gfx)
        )
    metrics: dict[str, Metric] = {"covered": len(covered), "bundles": len(coverage.bundles), "targets": " ".join(built)}
    return replace(check, metrics=metrics)


def _judge_covered(check_name: str, summary: str, coverage: Coverage, lack: Diagnosis) -> Check:
    """Judge a package of which some bundles hold code for the target."""
    if coverage.uncovered_libraries:
        message = f"{summary}, but none in {some(coverage.uncovered_libraries, 4)}"
        return make_check(check_name, "warning", message, lack)
    if coverage.shadowing_archives:
        message = f"{summary}, but {some(coverage.shadowing_archives, 4)} may hide some"
        return make_check(check_name, "warning", message, _SHADOWED)
    return make_check(check_name, "passed", summary)


def _what_there_is(coverage: Coverage, built: list[str]) -> str:
    if built:
        return f"; there is code for {some(built, 40)}"
    if not coverage.bundles and not coverage.is_split:
        return ": torch has no AMD device code at all"
    return ""


def _diagnose(coverage: Coverage, name: str, gfx: str) -> Diagnosis:
    """Explain why code for the target would be missing from such a package."""
    if coverage.is_split:
        return Diagnosis(
            kind="device-package-missing",
            cause=f"This {name} keeps its kernels in a device wheel per target, and the set has none with {gfx} code.",
            fix=f"Install {name}[device-{gfx}] at the same version and from the same index.",
        )
    if coverage.bundles:
        return Diagnosis(
            kind="arch-not-in-build",
            cause=f"This {name} was not compiled for {gfx}, so its first kernel there will fail.",
            fix=f"Use a channel that builds {gfx}, such as multi-arch, or build with PYTORCH_ROCM_ARCH={gfx}.",
        )
    return Diagnosis(
        kind="wrong-torch-build",
        cause="This torch is a CPU or CUDA build, or a placeholder.",
        fix="Install torch from a ROCm channel, pinned with its full +rocm tag so that no other index can win.",
    )


def _conditions(covered: list[list[str]], gfx: str) -> str:
    """Say where the code is not the target's own, or runs only with a certain feature setting."""
    remarks = set()
    for targets in covered:
        processor = processor_of(targets[0])
        if processor == SPIRV:
            remarks.add("as SPIR-V, compiled at load")
        elif processor != processor_of(gfx):
            remarks.add(f"as {processor}")
        needed_by_all = set.intersection(*map(features_of, targets))
        for feature in needed_by_all - features_of(gfx):
            remarks.add(f"only with {feature}")
    if not remarks:
        return ""
    return f" (some or all {'; '.join(sorted(remarks))})"


class Coverage(NamedTuple):
    """The device code of one package, as the runtime would find it for one target."""

    #: Per bundle, every target that it has code for.
    bundles: list[set[str]]
    #: What could not be read or followed.
    problems: list[str]
    #: Archives for one setting of a feature that hold less than the plain archive which they hide.
    shadowing_archives: list[str]
    #: The main library, if it has no code for the target.
    uncovered_libraries: list[str]
    #: Whether the code was moved to kpack archives.
    is_split: bool


class _ArchivedCode(NamedTuple):
    """What one stripped library finds in archives."""

    bundles: list[set[str]]
    problems: list[str]
    shadowing_archives: list[str]


def processor_of(target: str) -> str:
    """Give `gfx90a` for `gfx90a:xnack+`."""
    return target.partition(":")[0]


def features_of(target: str) -> set[str]:
    """Give `{"xnack+"}` for `gfx90a:xnack+`."""
    return set(target.split(":")[1:])


def usable_targets(targets: Iterable[str], gfx: str, catalog: Catalog) -> list[str]:
    """Select what the runtime would choose from: the processor's own code, else its generic target's, else SPIR-V."""
    opposite_features = {feature.translate(str.maketrans("+-", "-+")) for feature in features_of(gfx)}
    fitting = [target for target in targets if not opposite_features & features_of(target)]
    processor = processor_of(gfx)
    for wanted in (processor, catalog.target(processor).generic, SPIRV):
        chosen = [target for target in fitting if processor_of(target) == wanted]
        if chosen:
            return sorted(chosen)
    return []


def find_coverage(packages: Sequence[Package], name: str, gfx: str, catalog: Catalog) -> Coverage:
    """Collect the device code of the package `name` from all the packages of a set."""
    libraries = _own_libraries(packages, name)
    is_split = any(library.marker for library in libraries.values())
    holders = [name]
    if is_split:
        holders.append(f"amd-{name}-device-{processor_of(gfx)}")
    problems = [package.problem for package in packages if package.problem and package.name in holders]
    archives: dict[str, Archive] = {}
    for package in packages:
        archives.update(package.archives)

    bundles = []
    shadowing_archives = []
    uncovered_libraries = []
    for path, library in libraries.items():
        if library.problem:
            problems.append(f"{path}: {library.problem}")
        own_bundles = [set(targets) for targets in library.bundles]
        if library.marker:
            archived = _follow_marker(path, library.marker, library.indexes, archives, gfx, catalog)
            own_bundles += archived.bundles
            problems += archived.problems
            shadowing_archives += archived.shadowing_archives
        is_covered = any(usable_targets(targets, gfx, catalog) for targets in own_bundles)
        if library_name(path) == _MAIN_LIBRARY and not is_covered:
            uncovered_libraries.append(path)
        bundles += own_bundles
    return Coverage(bundles, problems, shadowing_archives, uncovered_libraries, is_split)


def _own_libraries(packages: Sequence[Package], name: str) -> dict[str, Library]:
    libraries = {}
    for package in packages:
        for path, library in package.libraries.items():
            if code_owner(path) == name:
                libraries[path] = library
    if not any(library_name(path) == _MAIN_LIBRARY for path in libraries):
        return libraries
    # With the usual names in use, any other is a vendored library that the catalog does not list.
    return {path: library for path, library in libraries.items() if library_name(path).startswith(("torch", "c10"))}


def _follow_marker(
    path: str, marker: Marker, indexes: Sequence[int], archives: dict[str, Archive], gfx: str, catalog: Catalog
) -> _ArchivedCode:
    """Look up a stripped library's bundles in the archives that its marker names."""
    named_targets = _searched_archives(path, marker.kpack_search_paths, archives)
    contents = {place: _bundles_of(marker.kernel_name, archives[place]) for place in named_targets}
    loaded = [place for place, target in named_targets.items() if not target or usable_targets([target], gfx, catalog)]

    problems = [f"{place}: {archives[place].problem}" for place in loaded if archives[place].problem]
    if not loaded and not any(_can_follow(search_path) for search_path in marker.kpack_search_paths):
        problems.append(f"{path}: it looks for its code in a place that this tool cannot follow")

    bundles = []
    for index in indexes or sorted(set().union(*contents.values())):
        targets = set()
        for place, held in contents.items():
            for target in held.get(index, ()):
                # An archive under another target's name is never opened for this one, whatever it holds.
                is_out_of_reach = place not in loaded and usable_targets([target], gfx, catalog)
                if target != SPIRV and not is_out_of_reach:
                    targets.add(target)
        bundles.append(targets)

    with_features = [place for place in loaded if features_of(named_targets[place])]
    plain_size = max((len(contents[place]) for place in loaded if place not in with_features), default=0)
    shadowing = [place for place in with_features if len(contents[place]) < plain_size]
    return _ArchivedCode(bundles, problems, shadowing)


def _can_follow(search_path: str) -> bool:
    return search_path.endswith(".kpack") and not posixpath.isabs(search_path)


def _searched_archives(library_path: str, search_paths: Iterable[str], archives: Iterable[str]) -> dict[str, str]:
    """Find the archives where a library looks, each with the target in its name. A fixed name gives no target."""
    named_targets = {}
    for search_path in search_paths:
        joined = posixpath.join(posixpath.dirname(library_path), search_path.replace("\\", "/"))
        pattern = re.escape(posixpath.normpath(joined))
        pattern = pattern.replace(_ANY_TARGET, "(?P<target>[^/]+)", 1).replace(_ANY_TARGET, "(?P=target)")
        for place in archives:
            match = re.fullmatch(pattern, place)
            if match:
                named_targets[place] = match.groupdict().get("target", "")
    return named_targets


def _bundles_of(kernel_name: str, archive: Archive) -> dict[int, tuple[str, ...]]:
    """Give the targets that an archive holds for one library, by the bundle's index."""
    pattern = re.compile(re.escape(kernel_name) + r"(?:#(\d{1,9}))?", re.ASCII)
    bundles = {}
    for key, targets in archive.bundles.items():
        match = pattern.fullmatch(key)
        if match:
            bundles[int(match[1] or 0)] = targets
    return bundles
