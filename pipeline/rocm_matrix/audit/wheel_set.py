"""The `set` check: whether the packages belong together, and to the target."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.markers import UndefinedComparison
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocm_matrix.audit.findings import check, some
from rocm_matrix.audit.scan import Package, facts, matches
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.records.results import Check, CheckStatus, Diagnosis
from rocm_matrix.versions.pairing import COMPANIONS, is_paired
from rocm_matrix.versions.tags import build_of, read_tag, series

_MARKERS = {
    "linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "platform_machine": "x86_64"},
    "windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "platform_machine": "AMD64"},
}
_SDK = ("rocm", "rocm-sdk", "rocm-sdk-*", "rocm-profiler")
_DIAGNOSES = {
    "no-matching-wheel": ("The set has no torch.", "Add a torch wheel for this OS and Python, or install one."),
    "download-failed": ("A wheel is cut short or damaged, and will not install.", "Delete it, then fetch it again."),
    "audit-unknown": ("The audit could not read a package.", "Check the file and its permissions, then audit again."),
    "wrong-torch-build": (
        "Packages for another platform, or placeholders, took the place of the ROCm ones.",
        "Remove them, and install the whole set from one ROCm index in one command, each pinned with its whole tag.",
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


class Fault(NamedTuple):
    status: CheckStatus
    kind: str
    text: str


class _Set(NamedTuple):
    packages: dict[str, Package]
    gfx: str
    os: str
    catalog: Catalog

    @property
    def torch(self) -> Package:
        return self.packages["torch"]

    def requirements(self, package: Package, extra: str = "") -> dict[str, Requirement]:
        found: dict[str, Requirement] = {}
        for line in package.requires:
            try:
                asked = Requirement(line)
                if not asked.marker or asked.marker.evaluate({**_MARKERS.get(self.os, {}), "extra": extra}):
                    found[canonicalize_name(asked.name)] = asked
            except (InvalidRequirement, UndefinedComparison, InvalidVersion, KeyError):
                continue  # The installer judges such a line.
        return found

    def pins(self, package: Package, other: Package) -> bool:
        """Whether a package asks for just this version of another."""
        asked = self.requirements(package).get(other.name)
        versions = (other.version, Version(other.version).public)
        return bool(asked and any(each.operator == "==" and each.version in versions for each in asked.specifier))


def check_set(packages: Sequence[Package], gfx: str, os: str, catalog: Catalog, *, installed: bool) -> Check:
    own = [package for package in packages if catalog.is_channel_package(package.name)]
    faults = list(_file_faults(packages, own, installed))
    found = _Set({p.name: p for p in own if _has_version(p)}, gfx.partition(":")[0], os, catalog)
    if "torch" in found.packages:
        if gfx.startswith("gfx"):
            faults += [*_platform(found, packages, installed), *_placeholders(found)]
            faults += [*_device_wheels(found), *_sdk(found)]
        faults += [*_one_build(found), *_pairing(found), *_requirements(found)]
    if not faults:
        return check("set", "passed", _describe(found))
    faults.sort(key=lambda fault: ("failed", "error", "warning").index(fault.status))
    first, *others = (_diagnosis(kind, found.gfx) for kind in dict.fromkeys(fault.kind for fault in faults))
    result = check("set", faults[0].status, some((fault.text for fault in faults), 6, "; "), first)
    return replace(result, alternatives=tuple(others))


def _diagnosis(kind: str, gfx: str) -> Diagnosis:
    cause, fix = _DIAGNOSES[kind]
    return Diagnosis(kind=kind, cause=cause.format(gfx=gfx), fix=fix.format(gfx=gfx))


def _describe(found: _Set) -> str:
    named = [found.packages[name] for name in ("torch", *COMPANIONS) if name in found.packages]
    guessed = any(is_paired(found.catalog, found.torch.version, p.name, p.version) is None for p in named[1:])
    doubt = "; the catalog does not know this pairing, so only an import can confirm it" if guessed else ""
    return ", ".join(f"{package.name} {package.version}" for package in named) + doubt


def _has_version(package: Package) -> bool:
    try:
        Version(package.version)
    except InvalidVersion:
        return False
    return True


def _file_faults(packages: Sequence[Package], own: list[Package], installed: bool) -> Iterator[Fault]:
    for package in packages:
        if package.damaged:
            yield Fault("failed", "download-failed", package.problem)
        elif package.problem:
            yield Fault("warning" if installed else "error", "audit-unknown", f"unknown: {package.problem}")
    if not any(package.name == "torch" for package in own):
        yield Fault("failed", "no-matching-wheel", "there is no torch")
    for package in own:
        if not _has_version(package):
            yield Fault("warning", "audit-unknown", f"unknown: {package.name} has the version {package.version!r}")
        if len(versions := sorted({other.version for other in own if other.name == package.name})) > 1:
            yield Fault("failed", "version-mismatch", f"{package.name} is there as {' and as '.join(versions)}")


def _platform(found: _Set, packages: Sequence[Package], installed: bool) -> Iterator[Fault]:
    def is_cuda(name: str) -> bool:
        return matches(name, facts().cuda_packages) and not matches(name, facts().harmless_packages)

    torch, platform = found.torch, read_tag(found.torch.version).platform
    if platform not in ("rocm", "unknown"):
        yield Fault("failed", "wrong-torch-build", f"torch {torch.version} is a {platform.upper()} build")
    elif needed := list(filter(is_cuda, found.requirements(torch))):
        yield Fault("failed", "wrong-torch-build", f"torch {torch.version} is a CUDA build: it requires {some(needed)}")
    elif present := [package.name for package in packages if is_cuda(package.name)]:
        # In an environment they are mostly what an earlier torch left behind, and nothing loads them.
        yield Fault("warning" if installed else "failed", "wrong-torch-build", f"CUDA packages: {some(present)}")
    for name in COMPANIONS:
        if platform == "rocm" and (each := found.packages.get(name)) and not Version(each.version).local:
            yield Fault(
                "warning", "wrong-torch-build", f"{name} {each.version} has no ROCm tag, like PyPI's CUDA build"
            )


def _placeholders(found: _Set) -> Iterator[Fault]:
    for name, package in found.packages.items():
        if package.payload or package.problem or not matches(name, (*_SDK, "amd-*")):
            continue
        version = Version(package.version)
        # The real SDK of Windows 7.1.1 is 0.1.dev0.
        reserved = version.major == 0 and not version.local and package.version != "0.1.dev0"
        if reserved or name in (f"amd-torch-device-{found.gfx}", f"rocm-sdk-device-{found.gfx}"):
            yield Fault("failed", "wrong-torch-build", f"{name} {package.version} is a placeholder, with nothing in it")


def _device_wheels(found: _Set) -> Iterator[Fault]:
    gfx, packages = found.gfx, found.packages
    needed = set()
    for package in (packages[name] for name in ("torch", "torchvision") if name in packages):
        declared = {name for name in found.requirements(package, f"device-{gfx}") if "-device-" in name}
        split = any(library.marker for library in package.libraries.values())
        # A self-built wheel may carry its own archives.
        if not declared and not package.archives and (split or any("-device-gfx" in r for r in package.requires)):
            declared = {f"amd-{package.name}-device-{gfx}"}
        needed |= declared
    if device := packages.get(f"amd-torch-device-{gfx}"):
        needed |= {name for name in found.requirements(device) if "-device-" in name}
    if (libraries := packages.get("rocm-sdk-libraries")) and not any(gfx in path for path in libraries.kernel_data):
        needed.add(f"rocm-sdk-device-{gfx}")
    for name in sorted(needed - set(packages)):
        # A wheel that several targets share holds only attention kernels, and torch runs without those.
        yield Fault("failed" if name.endswith(gfx) else "warning", "device-package-missing", f"{name} is missing")


def _sdk(found: _Set) -> Iterator[Fault]:
    prefix = "rocm-sdk-libraries-"
    families = [name.removeprefix(prefix) for name in found.packages if name.startswith(f"{prefix}gfx")]
    known = {family.lower() for target in found.catalog.targets.values() for family in target.families}

    def serves(family: str) -> bool:
        if family in known and found.gfx in found.catalog.targets:
            return family in map(str.lower, found.catalog.target(found.gfx).families)
        return found.gfx.startswith(family.partition("-")[0].rstrip("x"))

    if families and not any(map(serves, families)):
        # The libraries' own files outrank the catalog's idea of a family.
        holds = any(found.gfx in path for name in families for path in found.packages[prefix + name].kernel_data)
        text = f"the ROCm libraries are for {some(families)}, not for {found.gfx}"
        yield Fault("warning" if holds else "failed", "arch-not-in-build", text)
    asked = found.requirements(found.torch).get("rocm")
    if asked and "libraries" in asked.extras and not any(name.startswith(prefix[:-1]) for name in found.packages):
        yield Fault("warning", "missing-library", f"torch requires {asked}, and there is no rocm-sdk-libraries")


def _one_build(found: _Set) -> Iterator[Fault]:
    for package in found.packages.values():
        if not _same_build(found, package):
            text = f"{package.name} {package.version} is not from the build of torch {found.torch.version}"
            yield Fault("failed", "version-mismatch", text)
        host = found.packages.get(package.name.removeprefix("amd-").partition("-device-")[0], package)
        if Version(host.version) != Version(package.version):
            text = f"{package.name} {package.version} holds the kernels of another {host.name} than {host.version}"
            yield Fault("failed", "version-mismatch", text)


def _same_build(found: _Set, package: Package) -> bool:
    torch = found.torch
    ours, theirs = read_tag(torch.version), build_of(package.name, package.version)
    if ours.agrees_with(theirs):
        return True
    asked = found.requirements(torch).get(package.name)
    if asked and any(each.operator == "==" and each.version == package.version for each in asked.specifier):
        return True
    if ours.platform != theirs.platform:
        return False
    if ours.release is None or theirs.release is None:  # `rocmsdkDATE` names no release.
        return None in (ours.date, theirs.date) or ours.date == theirs.date
    if re.search(r"\+rocm\d+\.\d+\Z", torch.version) and ours.release[:2] == theirs.release[:2]:
        # PyTorch's tags have no patch number, and its nightly companions may be dated a day after their torch.
        return package.name not in COMPANIONS or found.pins(package, torch)
    return False


def _pairing(found: _Set) -> Iterator[Fault]:
    catalog, torch = found.catalog, found.torch
    for package in (found.packages[name] for name in COMPANIONS if name in found.packages):
        if is_paired(catalog, torch.version, package.name, package.version) is not False:
            continue
        avoided = f"{package.name}=={package.version}" in catalog.avoid
        if found.pins(package, torch) and not avoided:
            continue
        expected = catalog.pairing[series(torch.version)].get(package.name, ())
        # The table is sure of series, not of patch numbers, and not of what someone built from source.
        close = any(series(package.version) in re.findall(r"\d+\.\d+", each) for each in expected)
        self_built = read_tag(package.version).platform == "unknown" and Version(package.version).local
        text = f"torch {torch.version} goes with {package.name}{' or '.join(expected)}, not {package.version}"
        yield Fault("warning" if close or self_built else "failed", "version-mismatch", text)


def _requirements(found: _Set) -> Iterator[Fault]:
    for package in found.packages.values():
        known = any(
            s["torch"] == found.torch.version and s.get(package.name) == package.version
            for s in found.catalog.known_sets
        )
        for name, asked in found.requirements(package).items():
            if not (other := found.packages.get(name)) or (known and name == "torch"):
                continue
            spellings = (other.version, other.version.replace(".lw.", "."))
            if not any(asked.specifier.contains(each, prereleases=True) for each in spellings):
                text = f"{package.name} requires {name}{asked.specifier}, not {other.version}"
                yield Fault("warning" if "triton" in name else "failed", "version-mismatch", text)
