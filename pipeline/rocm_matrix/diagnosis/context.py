"""What the host and the installed packages say for or against each cause, and whether they are a mixed set."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocm_matrix.host.visibility import is_override
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.matrix.pairing import COMPANIONS, is_paired
from rocm_matrix.matrix.versions import build_of, read_tag
from rocm_matrix.results.host import Host
from rocm_matrix.results.types import Diagnosis

_PROVEN = 40
_SUPPORTED = 20
_AGAINST = -30
#: A finding of these kinds is worked out from the variables' values, and is no mere suspicion.
_CERTAIN_KINDS = ("visibility-conflict",)
_DEVICE_PACKAGE = "device-package-missing"
_REINSTALL = "`rocm-matrix setup --env PATH` finds and installs a complete set."


class Clue(NamedTuple):
    """A fact that moves a cause which the text suggests up or down. It never adds one."""

    kind: str
    points: int
    note: str = ""
    #: Set for a finding of the host, whose fix has the host's own values.
    fix: str = ""


def clues(host: Host | None, packages: Mapping[str, str], gfx: str | None) -> dict[str, Clue]:
    """Give the clue for each kind of failure that has one."""
    installed: dict[str, str] = {canonicalize_name(name): version for name, version in packages.items()}
    found: list[Clue] = []
    if host:
        found.extend(_of_host(host))
    if "torch" in installed:
        found.extend(_of_torch(installed, gfx))
    if "torch" in installed and gfx and is_amd(gfx):
        found.append(_of_device_packages(installed, gfx))
    return {clue.kind: clue for clue in found}


def _of_host(host: Host) -> Iterator[Clue]:
    if host.kfd == "ok" or host.wsl or host.os == "windows":
        yield Clue("gpu-access-denied", _AGAINST)
    has_both_kinds = len(host.gpus) > 1 and any(gpu.integrated for gpu in host.gpus)
    if host.gpus and not has_both_kinds:
        yield Clue("igpu-selected", _AGAINST)
    if host.os == "windows" or not any(map(is_override, host.env)):
        yield Clue("gfx-override", _AGAINST)
    for finding in reversed(host.findings):  # Of two for one kind, the first counts.
        is_certain = finding.severity == "error" or finding.kind in _CERTAIN_KINDS
        points = _PROVEN if is_certain else _SUPPORTED
        yield Clue(finding.explains or finding.kind, points, finding.message, finding.fix)


def _of_torch(packages: Mapping[str, str], gfx: str | None) -> Iterator[Clue]:
    torch = packages["torch"]
    if "rocm" in torch:
        yield Clue("wrong-torch-build", _AGAINST)
        return
    is_for_another_platform = re.search(r"\+(?:cpu|cu\d|xpu)", torch) or any(
        name.startswith("nvidia-cu") for name in packages
    )
    if is_for_another_platform and (gfx is None or is_amd(gfx)):
        yield Clue("wrong-torch-build", _PROVEN, f"The installed torch {torch} is not a ROCm build.")


def _of_device_packages(packages: Mapping[str, str], gfx: str) -> Clue:
    is_multi_arch = "rocm-sdk-libraries" in packages or any("-device-gfx" in name for name in packages)
    if is_multi_arch:
        needed = [f"amd-torch-device-{gfx}", f"rocm-sdk-device-{gfx}"]
        if "torchvision" in packages:
            needed.append(f"amd-torchvision-device-{gfx}")
        missing = [name for name in needed if name not in packages]
        if missing:
            return Clue(_DEVICE_PACKAGE, _PROVEN, f"Not installed: {', '.join(missing)}.")
        return Clue(_DEVICE_PACKAGE, 0)  # A device wheel that is there has been broken before.

    installed = [name for name in packages if name.startswith("rocm-sdk-libraries-gfx")]
    fitting = {f"rocm-sdk-libraries-{family.lower()}" for family in load_catalog().target(gfx).families}
    if installed and fitting.isdisjoint(installed):
        return Clue(_DEVICE_PACKAGE, _PROVEN, f"The installed {installed[0]} is for another family than {gfx}.")
    return Clue(_DEVICE_PACKAGE, _AGAINST)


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
