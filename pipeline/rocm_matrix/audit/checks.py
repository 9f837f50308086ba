"""The audit's checks, in order, on downloaded wheels or on an environment."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.audit.device_code import check_device_code
from rocm_matrix.audit.kernel_data import KERNEL_LIBRARIES, check_kernel_data
from rocm_matrix.audit.package import Package, make_check, unknown_check
from rocm_matrix.audit.scan import scan_installed, scan_wheel
from rocm_matrix.audit.set_check import Platform, check_set
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.results.check_id import DEVICE_CODE
from rocm_matrix.results.types import Check, Diagnosis
from rocm_matrix.util.text import some
from rocm_matrix.wheels.installed import Environment

_NAME = "exec-stack"
_DIAGNOSIS = Diagnosis(
    kind="exec-stack",
    cause="From glibc 2.41 on, a library that asks for an executable stack cannot be loaded at import.",
    fix="Use a newer build, or run `patchelf --clear-execstack` on each library that is named.",
)


def audit_wheels(files: Sequence[Path], platform: Platform, catalog: Catalog, scan_cache: Path) -> list[Check]:
    """Audit wheel files. The folder `scan_cache` keeps what each file holds, for other targets and processes."""
    packages = [scan_wheel(file, scan_cache) for file in files]
    return _run_checks(packages, platform, catalog, installed=False)


def audit_environment(environment: Environment, platform: Platform, catalog: Catalog, scan_cache: Path) -> list[Check]:
    """Audit installed packages. Of those that are no part of a wheel set, only the names count."""
    distributions = environment.installed()
    walked: set[Path] = set()
    packages = []
    # torch goes first, since its device wheels share its folder.
    for name in sorted(distributions, key=lambda name: not name.startswith("torch")):
        if catalog.is_channel_package(name):
            packages.append(scan_installed(distributions[name], scan_cache, walked))
        else:
            packages.append(Package(name=name, version=""))
    return _run_checks(packages, platform, catalog, installed=True)


def _run_checks(packages: list[Package], platform: Platform, catalog: Catalog, *, installed: bool) -> list[Check]:
    return [
        check_set(packages, platform, catalog, installed=installed),
        *_check_gpu_code(packages, platform, catalog),
        check_exec_stack(packages, platform.os),
    ]


def _check_gpu_code(packages: list[Package], platform: Platform, catalog: Catalog) -> list[Check]:
    gfx = platform.gfx
    names = {package.name for package in packages}
    if not platform.is_amd:
        return _skip_gpu_code(f"{gfx} is not an AMD target")
    if "torch" not in names:
        return _skip_gpu_code("there is no torch")
    checks = [check_device_code(packages, "torch", gfx, catalog)]
    for library in KERNEL_LIBRARIES:
        checks.append(check_kernel_data(packages, library, gfx, catalog))
    if "torchvision" in names:
        checks.append(check_device_code(packages, "torchvision", gfx, catalog))
    return checks


def _skip_gpu_code(reason: str) -> list[Check]:
    variants = [f"{DEVICE_CODE}[{library.name}]" for library in KERNEL_LIBRARIES]
    return [make_check(name, "skipped", reason) for name in (DEVICE_CODE, *variants)]


def check_exec_stack(packages: Sequence[Package], os: str) -> Check:
    """Warn of each library that asks for an executable stack."""
    if os != "linux":
        return make_check(_NAME, "skipped", "only Linux libraries can ask for an executable stack")
    libraries = {}
    for package in packages:
        libraries.update(package.libraries)
    asking = [path for path, library in libraries.items() if library.exec_stack]
    if asking:
        return make_check(_NAME, "warning", f"an executable stack is asked for by {some(asking, 8)}", _DIAGNOSIS)
    problems = [package.problem for package in packages if package.problem]
    for path, library in libraries.items():
        if library.exec_stack is None:
            problems.append(f"{path}: {library.problem}")
    if problems:
        return unknown_check(_NAME, problems)
    return make_check(_NAME, "passed", f"none of {len(libraries)} libraries asks for an executable stack")
