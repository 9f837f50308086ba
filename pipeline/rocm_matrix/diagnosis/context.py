"""What the host and the installed packages say for or against each cause, where the text allows several."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name

from rocm_matrix.host.override import is_override
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.host import Host

_PROVEN = 40
_SUPPORTED = 20
_AGAINST = -30
#: A finding of these kinds is worked out from the variables' values, and is no mere suspicion.
_CERTAIN_KINDS = ("visibility-conflict",)
_DEVICE_PACKAGE = "device-package-missing"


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
