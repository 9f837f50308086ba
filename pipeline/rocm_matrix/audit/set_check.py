"""The `set` check: whether the packages belong together, and to the target."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocm_matrix.audit.device_code import processor_of
from rocm_matrix.audit.package import WITH_DEVICE_CODE, Package, is_cuda_package, make_check, matches_any
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.pairing import COMPANIONS, is_paired
from rocm_matrix.matrix.platforms import applicable_requirements, marker_environment
from rocm_matrix.matrix.versions import build_of, pins_exactly, read_tag, satisfies, series
from rocm_matrix.results.types import Check, CheckStatus, Diagnosis
from rocm_matrix.util.text import some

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
_MAY_BE_PLACEHOLDERS = ("rocm", "rocm-sdk", "rocm-sdk-*", "rocm-profiler", "amd-*")
#: The real SDK of ROCm 7.1.1 for Windows has this version, which looks like a placeholder's.
_WINDOWS_SDK_VERSION = "0.1.dev0"
_LIBRARIES = "rocm-sdk-libraries"


def check_set(packages: Sequence[Package], platform: Platform, catalog: Catalog, *, installed: bool) -> Check:
    """Apply every rule to a set. `installed` tells an environment from downloaded files."""
    from_channel = [package for package in packages if catalog.is_channel_package(package.name)]
    by_name = {package.name: package for package in from_channel if has_valid_version(package)}
    wheel_set = WheelSet(by_name, platform, catalog)

    faults = [*unreadable_files(packages, installed=installed), *bad_versions(from_channel)]
    if "torch" in by_name and platform.is_amd:
        faults += other_platforms(wheel_set, packages, installed=installed)
        faults += placeholders(wheel_set)
        faults += missing_device_wheels(wheel_set)
        faults += wrong_sdk(wheel_set)
    if "torch" in by_name:
        faults += mixed_builds(wheel_set)
        faults += unpaired_companions(wheel_set)
        faults += unmet_requirements(wheel_set)
    if not faults:
        return make_check("set", "passed", _describe(wheel_set))

    faults.sort(key=lambda fault: _WORST_FIRST.index(fault.status))
    kinds = dict.fromkeys(fault.kind for fault in faults)
    diagnoses = [_diagnose(kind, wheel_set.gfx) for kind in kinds]
    message = some([fault.text for fault in faults], 6, "; ")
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


class Fault(NamedTuple):
    status: CheckStatus
    #: The kind of its diagnosis.
    kind: str
    text: str


def has_valid_version(package: Package) -> bool:
    try:
        Version(package.version)
    except InvalidVersion:
        return False
    return True


def unreadable_files(packages: Sequence[Package], *, installed: bool) -> Iterator[Fault]:
    """Find packages that are damaged, or that this host could not read."""
    for package in packages:
        if package.damaged:
            yield Fault("failed", "download-failed", package.problem)
        elif package.problem:
            yield Fault("warning" if installed else "error", "audit-unknown", f"unknown: {package.problem}")


def bad_versions(packages: Sequence[Package]) -> Iterator[Fault]:
    """Find a missing torch, and packages with a malformed version or with two versions."""
    if not any(package.name == "torch" for package in packages):
        yield Fault("failed", "no-matching-wheel", "there is no torch")
    for package in packages:
        if not has_valid_version(package):
            yield Fault("warning", "audit-unknown", f"unknown: {package.name} has the version {package.version!r}")
        versions = sorted({other.version for other in packages if other.name == package.name})
        if len(versions) > 1:
            yield Fault("failed", "version-mismatch", f"{package.name} is there as {' and as '.join(versions)}")


def other_platforms(wheel_set: WheelSet, packages: Sequence[Package], *, installed: bool) -> Iterator[Fault]:
    """Find CPU and CUDA builds among all the packages."""
    kind = "wrong-torch-build"
    torch = wheel_set.torch
    platform = read_tag(torch.version).platform
    cuda_required = [name for name in wheel_set.requirements(torch) if is_cuda_package(name)]
    cuda_present = [package.name for package in packages if is_cuda_package(package.name)]
    if platform not in ("rocm", "unknown"):
        yield Fault("failed", kind, f"torch {torch.version} is a {platform.upper()} build")
    elif cuda_required:
        yield Fault("failed", kind, f"torch {torch.version} is a CUDA build: it requires {some(cuda_required, 4)}")
    elif cuda_present:
        # In an environment they are mostly what an earlier torch left behind, and nothing loads them.
        yield Fault("warning" if installed else "failed", kind, f"CUDA packages: {some(cuda_present, 4)}")
    for companion in wheel_set.companions:
        if platform == "rocm" and not Version(companion.version).local:
            text = f"{companion.name} {companion.version} has no ROCm tag, like PyPI's CUDA build"
            yield Fault("warning", kind, text)


def placeholders(wheel_set: WheelSet) -> Iterator[Fault]:
    """Find the empty packages that reserve AMD's names on PyPI."""
    device_wheels = (f"amd-torch-device-{wheel_set.gfx}", f"rocm-sdk-device-{wheel_set.gfx}")
    for name, package in wheel_set.packages.items():
        if package.payload or package.problem or not matches_any(name, _MAY_BE_PLACEHOLDERS):
            continue
        version = Version(package.version)
        is_reservation = version.major == 0 and not version.local and package.version != _WINDOWS_SDK_VERSION
        if is_reservation or name in device_wheels:
            yield Fault("failed", "wrong-torch-build", f"{name} {package.version} is a placeholder, with nothing in it")


def missing_device_wheels(wheel_set: WheelSet) -> Iterator[Fault]:
    """Find the device wheels that a multi-arch set lacks for the target."""
    gfx = wheel_set.gfx
    packages = wheel_set.packages
    needed = set()
    for name in WITH_DEVICE_CODE:
        if name in packages:
            needed |= _device_wheels_of(wheel_set, packages[name])
    device_wheel = packages.get(f"amd-torch-device-{gfx}")
    if device_wheel:
        needed |= {name for name in wheel_set.requirements(device_wheel) if "-device-" in name}
    if _LIBRARIES in packages and not _has_kernel_data(packages[_LIBRARIES], gfx):
        needed.add(f"rocm-sdk-device-{gfx}")
    for name in sorted(needed - set(packages)):
        # A wheel that several targets share holds only attention kernels, and torch runs without those.
        yield Fault("failed" if name.endswith(gfx) else "warning", "device-package-missing", f"{name} is missing")


def _device_wheels_of(wheel_set: WheelSet, package: Package) -> set[str]:
    requirements = wheel_set.requirements(package, extra=f"device-{wheel_set.gfx}")
    declared = {name for name in requirements if "-device-" in name}
    if declared or package.archives:  # A self-built wheel may carry its own archives.
        return declared
    is_split = any(library.marker for library in package.libraries.values())
    has_device_extras = any("-device-gfx" in line for line in package.requires)
    if is_split or has_device_extras:
        return {f"amd-{package.name}-device-{wheel_set.gfx}"}
    return set()


def _has_kernel_data(package: Package, gfx: str) -> bool:
    return any(gfx in path for path in package.kernel_data)


def wrong_sdk(wheel_set: WheelSet) -> Iterator[Fault]:
    """Find ROCm libraries that are another family's, or that are missing."""
    by_family = {}
    for name, package in wheel_set.packages.items():
        if name.startswith(f"{_LIBRARIES}-gfx"):
            by_family[name.removeprefix(f"{_LIBRARIES}-")] = package
    if by_family and not any(_family_holds_target(wheel_set, family) for family in by_family):
        # The libraries' own files outrank the catalog's idea of a family.
        has_files = any(_has_kernel_data(package, wheel_set.gfx) for package in by_family.values())
        text = f"the ROCm libraries are for {some(by_family, 4)}, not for {wheel_set.gfx}"
        yield Fault("warning" if has_files else "failed", "arch-not-in-build", text)
    rocm = wheel_set.requirements(wheel_set.torch).get("rocm")
    has_libraries = any(name.startswith(_LIBRARIES) for name in wheel_set.packages)
    if rocm and "libraries" in rocm.extras and not has_libraries:
        yield Fault("warning", "missing-library", f"torch requires {rocm}, and there is no {_LIBRARIES}")


def _family_holds_target(wheel_set: WheelSet, family: str) -> bool:
    """Go by the catalog if it knows both the family and the target, and otherwise by the family's name."""
    targets = wheel_set.catalog.targets
    members = [gfx for gfx, target in targets.items() if family in map(str.lower, target.families)]
    if members and wheel_set.gfx in targets:
        return wheel_set.gfx in members
    prefix = family.partition("-")[0].rstrip("x")
    return wheel_set.gfx.startswith(prefix)


def mixed_builds(wheel_set: WheelSet) -> Iterator[Fault]:
    """Find packages from another build than torch's, and device wheels of another version than their package."""
    for package in wheel_set.packages.values():
        if not _is_from_torch_build(wheel_set, package):
            text = f"{package.name} {package.version} is not from the build of torch {wheel_set.torch.version}"
            yield Fault("failed", "version-mismatch", text)
        owner_name = package.name.removeprefix("amd-").partition("-device-")[0]
        owner = wheel_set.packages.get(owner_name, package)
        if Version(owner.version) != Version(package.version):
            text = f"{package.name} {package.version} holds the kernels of another {owner.name} than {owner.version}"
            yield Fault("failed", "version-mismatch", text)


def _is_from_torch_build(wheel_set: WheelSet, package: Package) -> bool:
    torch = wheel_set.torch
    torch_build = read_tag(torch.version)
    build = build_of(package.name, package.version)
    if torch_build.agrees_with(build) or _torch_names_build(wheel_set, package):
        return True
    if torch_build.platform != build.platform:
        return False
    if torch_build.release is None or build.release is None:  # `rocmsdkDATE` names no release.
        return None in (torch_build.date, build.date) or torch_build.date == build.date
    # PyTorch's tags have no patch number, and its nightly companions may be dated a day after their torch.
    has_pytorch_tag = re.search(r"\+rocm\d+\.\d+\Z", torch.version)
    if has_pytorch_tag and torch_build.release[:2] == build.release[:2]:
        return package.name not in COMPANIONS or wheel_set.pins(package, torch)
    return False


def _torch_names_build(wheel_set: WheelSet, package: Package) -> bool:
    """Say whether torch pins a package with its whole version. A pin without the local tag fits any build."""
    if not wheel_set.pins(wheel_set.torch, package):
        return False
    specifier = wheel_set.requirements(wheel_set.torch)[package.name].specifier
    return not Version(package.version).local or "+" in str(specifier)


def unpaired_companions(wheel_set: WheelSet) -> Iterator[Fault]:
    """Find companions that were not made for this torch."""
    catalog = wheel_set.catalog
    torch = wheel_set.torch
    for package in wheel_set.companions:
        if is_paired(catalog, torch.version, package.name, package.version) is not False:
            continue
        is_avoided = f"{package.name}=={package.version}" in catalog.avoid
        if wheel_set.pins(package, torch) and not is_avoided:
            continue
        expected = " or ".join(catalog.pairing[series(torch.version)].get(package.name, ()))
        # The table is sure of series, not of patch numbers, and not of what someone built from source.
        is_right_series = series(package.version) in re.findall(r"\d+\.\d+", expected)
        is_self_built = read_tag(package.version).platform == "unknown" and Version(package.version).local
        text = f"torch {torch.version} goes with {package.name}{expected}, not {package.version}"
        yield Fault("warning" if is_right_series or is_self_built else "failed", "version-mismatch", text)


def unmet_requirements(wheel_set: WheelSet) -> Iterator[Fault]:
    """Find packages whose version is not one that another package of the set accepts."""
    for package in wheel_set.packages.values():
        for name, requirement in wheel_set.requirements(package).items():
            other = wheel_set.packages.get(name)
            if other is None or satisfies(other.version, requirement.specifier):
                continue
            if name == "torch" and _is_published_with_torch(wheel_set, package):
                continue
            text = f"{package.name} requires {name}{requirement.specifier}, not {other.version}"
            yield Fault("warning" if "triton" in name else "failed", "version-mismatch", text)


def _is_published_with_torch(wheel_set: WheelSet, package: Package) -> bool:
    for known in wheel_set.catalog.known_sets:
        if known["torch"] == wheel_set.torch.version and known.get(package.name) == package.version:
            return True
    return False


class Platform(NamedTuple):
    """What a wheel set is audited for. None of it need be this host's."""

    gfx: str
    os: str
    python: str

    @property
    def is_amd(self) -> bool:
        return self.gfx.startswith("gfx")


class WheelSet(NamedTuple):
    """The packages that come from a channel and have a valid version, by name."""

    packages: dict[str, Package]
    platform: Platform
    catalog: Catalog

    @property
    def gfx(self) -> str:
        """The target, without feature settings."""
        return processor_of(self.platform.gfx)

    @property
    def torch(self) -> Package:
        return self.packages["torch"]

    @property
    def companions(self) -> list[Package]:
        return [self.packages[name] for name in COMPANIONS if name in self.packages]

    def requirements(self, package: Package, extra: str = "") -> dict[str, Requirement]:
        """Give what a package requires on the platform, by name."""
        markers = marker_environment(self.platform.os, self.platform.python)
        requirements = applicable_requirements(package.requires, markers, extra)
        return {canonicalize_name(requirement.name): requirement for requirement in requirements}

    def pins(self, package: Package, other: Package) -> bool:
        """Say whether a package asks for just this version of another."""
        requirement = self.requirements(package).get(other.name)
        return requirement is not None and pins_exactly(requirement.specifier, other.version)
