"""What the host and the installed packages say for or against each cause, where the text allows several."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.host import Host

_PROVEN, _FOUND, _AGAINST = 40, 20, -30


class Evidence(NamedTuple):
    """It moves a cause that the text suggests up or down. It never adds one."""

    kind: str
    points: int
    note: str = ""


def evidence(host: Host | None, packages: Mapping[str, str] | None, gfx: str | None) -> dict[str, Evidence]:
    installed = {re.sub(r"[-_.]+", "-", name).lower(): version for name, version in (packages or {}).items()}
    found = [*(_of_host(host) if host else ()), *(_of_packages(installed, gfx) if "torch" in installed else ())]
    return {each.kind: each for each in found}


def _of_host(host: Host) -> Iterator[Evidence]:
    if host.kfd == "ok" or host.wsl or host.os == "windows":
        yield Evidence("gpu-access-denied", _AGAINST)
    if host.gpus and not (any(gpu.integrated for gpu in host.gpus) and len(host.gpus) > 1):
        yield Evidence("igpu-selected", _AGAINST)
    if "HSA_OVERRIDE_GFX_VERSION" not in host.env or host.os == "windows":
        yield Evidence("gfx-override", _AGAINST)
    for finding in host.findings:
        yield Evidence(finding.kind, _PROVEN if finding.severity == "error" else _FOUND, finding.message)


def _of_packages(packages: Mapping[str, str], gfx: str | None) -> Iterator[Evidence]:
    torch = packages["torch"]
    if re.search(r"\+(?:cpu|cu\d|xpu)", torch) or any(name.startswith("nvidia-") for name in packages):
        if gfx is None or is_amd(gfx):
            yield Evidence("wrong-torch-build", _PROVEN, f"The installed torch {torch} is not a ROCm build.")
    elif "rocm" in torch:
        yield Evidence("wrong-torch-build", _AGAINST)
    if gfx and is_amd(gfx):
        yield _of_device_packages(packages, gfx)


def _of_device_packages(packages: Mapping[str, str], gfx: str) -> Evidence:
    kind = "device-package-missing"
    if "rocm-sdk-libraries" in packages or any("-device-gfx" in name for name in packages):
        needed = [f"amd-torch-device-{gfx}", f"rocm-sdk-device-{gfx}"]
        needed += [f"amd-torchvision-device-{gfx}"] if "torchvision" in packages else []
        if missing := [name for name in needed if name not in packages]:
            return Evidence(kind, _PROVEN, f"Not installed: {', '.join(missing)}.")
        return Evidence(kind, 0)  # A device wheel that is there has been broken before.
    families = [name for name in packages if name.startswith("rocm-sdk-libraries-gfx")]
    own = {f"rocm-sdk-libraries-{family.lower()}" for family in load_catalog().target(gfx).families}
    if families and own.isdisjoint(families):
        return Evidence(kind, _PROVEN, f"The installed {families[0]} is for another family than {gfx}.")
    return Evidence(kind, _AGAINST)
