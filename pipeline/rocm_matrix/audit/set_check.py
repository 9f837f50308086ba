"""The `set` check: whether the packages belong together, and to the target."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from rocm_matrix.audit import set_rules
from rocm_matrix.audit.package import Package
from rocm_matrix.audit.results import list_first, make_check
from rocm_matrix.audit.wheel_set import Platform, WheelSet
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.records.results import Check, Diagnosis
from rocm_matrix.versions.pairing import is_paired

_WORST_FIRST = ("failed", "error", "warning")
#: The cause and the fix of each kind of fault. `{gfx}` stands for the target.
_DIAGNOSES = {
    "no-matching-wheel": ("The set has no torch.", "Add a torch wheel for this OS and Python, or install one."),
    "download-failed": ("A wheel is cut short or damaged, and will not install.", "Delete it, then fetch it again."),
    "audit-unknown": ("The audit could not read a package.", "Check the file and its permissions, then audit again."),
    "wrong-torch-build": (
        "Packages for another platform, or placeholders, took the place of the ROCm ones.",
        "Remove them, and install the complete set from one ROCm index in one command, each pinned with its full tag.",
    ),
    "version-mismatch": (
        "The packages come from different builds, or were not made for this torch.",
        "Install torch and its companions from one build in one command; `rocm-matrix lock` names such a set.",
    ),
    "device-package-missing": (
        "A multi-arch build keeps the kernels of each target in device wheels, and some for {gfx} are absent.",
        "Install torch[device-{gfx}] and torchvision[device-{gfx}], at the same versions and from the same index.",
    ),
    "arch-not-in-build": (
        "The ROCm libraries are those of another GPU family.",
        "Install the set from the index of the family that holds {gfx}, with ROCM_SDK_TARGET_FAMILY set to it.",
    ),
    "missing-library": (
        "torch loads ROCm from packages that the set lacks.",
        "Add the rocm sdist and its rocm-sdk wheels, from the same build as torch.",
    ),
}


def check_set(packages: Sequence[Package], platform: Platform, catalog: Catalog, *, installed: bool) -> Check:
    """Apply every rule to a set. `installed` tells an environment from downloaded files."""
    from_channel = [package for package in packages if catalog.is_channel_package(package.name)]
    by_name = {package.name: package for package in from_channel if set_rules.has_valid_version(package)}
    wheel_set = WheelSet(by_name, platform, catalog)

    faults = [*set_rules.unreadable_files(packages, installed=installed), *set_rules.bad_versions(from_channel)]
    if "torch" in by_name and platform.is_amd:
        faults += set_rules.other_platforms(wheel_set, packages, installed=installed)
        faults += set_rules.placeholders(wheel_set)
        faults += set_rules.missing_device_wheels(wheel_set)
        faults += set_rules.wrong_sdk(wheel_set)
    if "torch" in by_name:
        faults += set_rules.mixed_builds(wheel_set)
        faults += set_rules.unpaired_companions(wheel_set)
        faults += set_rules.unmet_requirements(wheel_set)
    if not faults:
        return make_check("set", "passed", _describe(wheel_set))

    faults.sort(key=lambda fault: _WORST_FIRST.index(fault.status))
    kinds = dict.fromkeys(fault.kind for fault in faults)
    diagnoses = [_diagnose(kind, wheel_set.gfx) for kind in kinds]
    message = list_first([fault.text for fault in faults], 6, "; ")
    check = make_check("set", faults[0].status, message, diagnoses[0])
    return replace(check, alternatives=tuple(diagnoses[1:]))


def _diagnose(kind: str, gfx: str) -> Diagnosis:
    cause, fix = _DIAGNOSES[kind]
    return Diagnosis(kind=kind, cause=cause.format(gfx=gfx), fix=fix.format(gfx=gfx))


def _describe(wheel_set: WheelSet) -> str:
    torch = wheel_set.torch
    text = ", ".join(f"{package.name} {package.version}" for package in (torch, *wheel_set.companions))
    for companion in wheel_set.companions:
        if is_paired(wheel_set.catalog, torch.version, companion.name, companion.version) is None:
            return f"{text}; the catalog does not know this pairing, so only an import can confirm it"
    return text
