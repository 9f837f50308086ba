"""The `device-code` check: whether a package's own libraries hold code that a target can run."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from rocm_matrix.audit.coverage import SPIRV, Coverage, features_of, find_coverage, processor_of, usable_targets
from rocm_matrix.audit.package import Package
from rocm_matrix.audit.results import list_first, make_check, unknown_check
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.records.results import Check, Diagnosis, Metric
from rocm_matrix.records.stages import DEVICE_CODE

_SHADOWED = Diagnosis(
    kind="kpack-shadowed",
    cause="A kpack archive for one xnack or sramecc setting holds less than the target's plain archive.",
    fix="Use a build from after August 2026, whose loader goes on to the next archive, or delete the smaller one.",
)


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
        message = f"{summary}, but none in {list_first(coverage.uncovered_libraries)}"
        return make_check(check_name, "warning", message, lack)
    if coverage.shadowing_archives:
        message = f"{summary}, but {list_first(coverage.shadowing_archives)} may hide some"
        return make_check(check_name, "warning", message, _SHADOWED)
    return make_check(check_name, "passed", summary)


def _what_there_is(coverage: Coverage, built: list[str]) -> str:
    if built:
        return f"; there is code for {list_first(built, 40)}"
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
