"""Naming a mixed wheel set from a list of packages that someone pasted. The list may be cut or filtered."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping

from packaging.version import InvalidVersion, Version

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.records.results import Diagnosis
from rocm_matrix.versions.pairing import COMPANIONS, is_paired
from rocm_matrix.versions.tags import build_of, read_tag

_REINSTALL = "`rocm-matrix setup --env PATH` finds and installs a complete set."


def problems(listed: Mapping[str, str], system: str | None) -> Iterator[Diagnosis]:
    """Say what does not belong together. Nothing is said of an environment that has no trace of ROCm."""
    packages = {name: version for name, version in listed.items() if _is_version(version)}
    torch = packages.get("torch")
    of_rocm = [name for name, version in packages.items() if "rocm" in name or read_tag(version).platform == "rocm"]
    if torch is None or not of_rocm:
        return
    if _is_for_another_platform(torch, packages):
        yield Diagnosis(
            kind="wrong-torch-build",
            cause=f"torch {torch} is not a ROCm build, beside {_spelled(of_rocm[:3], packages)}. "
            "A later install has probably replaced it with PyPI's.",
            fix=f"Install the ROCm build of torch again, and pin it. {_REINSTALL}",
        )
        return
    strangers = [name for name in packages if name != "torch" and _is_stranger(name, packages[name], torch, system)]
    if strangers:
        yield Diagnosis(
            kind="version-mismatch",
            cause=f"This is a mixed set: torch {torch} does not belong with {_spelled(strangers, packages)}.",
            fix=f"Install torch and {', '.join(strangers)} again in one command, from one index. {_REINSTALL}",
        )
    is_multi_arch = "rocm-sdk-libraries" in packages
    if is_multi_arch and not any(name.startswith("amd-torch-device-") for name in packages):
        yield Diagnosis(
            kind="device-package-missing",
            cause=f"torch {torch} is a multi-arch build, and no amd-torch-device package with its kernels is listed.",
            fix=f'Install "torch[device-$gfx]=={torch}" from the same index, and torchvision with that extra too.',
        )


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def _spelled(names: list[str], packages: Mapping[str, str]) -> str:
    return " and ".join(f"{name} {packages[name]}" for name in names)


def _is_for_another_platform(torch: str, packages: Mapping[str, str]) -> bool:
    if read_tag(torch).platform in ("cpu", "cuda", "xpu"):
        return True
    # PyPI's wheels have no tag. A distribution's own ROCm build may have none either, but nor do its companions.
    has_rocm_companion = any(read_tag(packages.get(name, "")).platform == "rocm" for name in COMPANIONS)
    needs_cuda = any(name.startswith("nvidia-cu") for name in packages)
    return Version(torch).local is None and (has_rocm_companion or needs_cuda)


def _is_stranger(name: str, version: str, torch: str, system: str | None) -> bool:
    """Say whether a package is not of torch's build."""
    own = read_tag(torch)
    other = build_of(name, version)
    if name in COMPANIONS:
        is_from_pypi = own.platform == "rocm" and Version(version).local is None
        if is_from_pypi and (name == "torchvision" or system != "windows"):  # There, PyPI's torchaudio needs no CUDA.
            return True
        if is_paired(load_catalog(), torch, name, version) is False:
            return True
    elif not name.startswith(("rocm", "amd-torch")) or own.release is None:
        return False
    # PyTorch's own nightlies build a companion against the torch of the day before.
    if Version(torch).is_devrelease and own.date and other.date and own.release == other.release:
        return abs(own.date - other.date) > datetime.timedelta(days=1)
    return not own.agrees_with(other)
