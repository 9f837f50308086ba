"""Judging a wheel set without a GPU. Nothing from the wheels is run, and what cannot be read is unknown."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.audit.device_code import check_device_code
from rocm_matrix.audit.findings import check, some, unknown
from rocm_matrix.audit.kernel_data import check_kernel_data
from rocm_matrix.audit.scan import Package, scan_installed, scan_wheel
from rocm_matrix.audit.wheel_set import check_set
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.records.results import Check, Diagnosis
from rocm_matrix.wheels.environment import Environment

__all__ = ["audit_environment", "audit_wheels"]
_KERNEL_LIBRARIES = ("rocblas", "hipblaslt", "aotriton")


def audit_wheels(files: Sequence[Path], *, gfx: str, os: str, catalog: Catalog, scan_cache: Path) -> list[Check]:
    """`memo` is a folder that keeps what each file holds, for other targets and other processes."""
    return _judge([scan_wheel(file, scan_cache) for file in files], gfx, os, catalog, installed=False)


def audit_environment(
    environment: Environment, *, gfx: str, os: str, catalog: Catalog, scan_cache: Path
) -> list[Check]:
    """As `audit_wheels`. Of packages that are no part of a wheel set, only the names count."""
    walked: set[Path] = set()
    # torch goes first, since its device wheels share its folder.
    distributions = sorted(environment.distributions().items(), key=lambda item: not item[0].startswith("torch"))
    packages = [
        scan_installed(name, each, scan_cache, walked)
        if catalog.is_channel_package(name)
        else Package(name=name, version="")
        for name, each in distributions
    ]
    return _judge(packages, gfx, os, catalog, installed=True)


def _judge(packages: list[Package], gfx: str, os: str, catalog: Catalog, *, installed: bool) -> list[Check]:
    names = {package.name for package in packages}
    if gfx.startswith("gfx") and "torch" in names:
        code = [check_device_code(packages, "torch", gfx, catalog)]
        code += [check_kernel_data(packages, library, gfx, catalog) for library in _KERNEL_LIBRARIES]
        if "torchvision" in names:
            code.append(check_device_code(packages, "torchvision", gfx, catalog))
    else:
        reason = "there is no torch" if gfx.startswith("gfx") else f"{gfx} is not an AMD target"
        variants = ("", *(f"[{library}]" for library in _KERNEL_LIBRARIES))
        code = [check(f"device-code{variant}", "skipped", reason) for variant in variants]
    return [check_set(packages, gfx, os, catalog, installed=installed), *code, _check_exec_stack(packages, os)]


def _check_exec_stack(packages: list[Package], os: str) -> Check:
    if os != "linux":
        return check("exec-stack", "skipped", "only Linux libraries can ask for an executable stack")
    libraries = {path: library for package in packages for path, library in package.libraries.items()}
    if asking := [path for path, library in libraries.items() if library.exec_stack]:
        diagnosis = Diagnosis(
            kind="exec-stack",
            cause="From glibc 2.41 on, a library that asks for an executable stack cannot be loaded at import.",
            fix="Use a newer build, or run `patchelf --clear-execstack` on each library that is named.",
        )
        return check("exec-stack", "warning", f"an executable stack is asked for by {some(asking, 8)}", diagnosis)
    problems = [package.problem for package in packages if package.problem]
    problems += [f"{path}: {library.problem}" for path, library in libraries.items() if library.exec_stack is None]
    if problems:
        return unknown("exec-stack", some(problems, 3, "; "))
    return check("exec-stack", "passed", f"none of {len(libraries)} libraries asks for an executable stack")
