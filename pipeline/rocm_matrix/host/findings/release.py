"""Findings about what one release needs of the host: a system ROCm, a Windows driver, a Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rocm_matrix.host.catalog import WindowsDriver, host_catalog
from rocm_matrix.host.system_rocm import lacks_system_rocm, loadable_libraries
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.matrix.versions import full_name, parse_release, release_within, within
from rocm_matrix.results.host import Finding, Gpu, Host
from rocm_matrix.results.lock import Lock

_AMD_CHANNELS = ("stable", "multi-arch", "nightly", "rc")
_FIRST_WITH_ROCM_WHEELS = (7, 9, 0)


def findings(host: Host, cell: Cell, lock: Lock | None) -> Iterator[Finding]:
    """Hold the host against the release of the lock or, without one, against the release that the cell asks for."""
    release = parse_release(lock.release if lock and lock.release else cell.rocm)
    if release is None or cell.channel not in _AMD_CHANNELS:
        return
    name = full_name(release)
    is_flat = cell.channel == "stable" and release < _FIRST_WITH_ROCM_WHEELS
    if lock:
        is_flat = lock.layout == "flat"

    if cell.os == "windows":
        yield from _windows_driver(host, cell.gfx, name)
    elif is_flat:
        yield from _system_rocm(host, name, cell.env)
        yield from _libraries(host, {**host.env, **cell.env})
    if lock is None:  # A lock proves that there are wheels.
        yield from _python(cell, name)


def needs_missing_rocm(host: Host, cell: Cell) -> bool:
    """Say, with no network, whether a cell's wheels will need a system ROCm that the host lacks."""
    if not (is_amd(cell.gfx) and cell.channel == "stable" and parse_release(cell.rocm)):
        return False
    return release_within(cell.rocm, host_catalog().system_rocm_releases) and lacks_system_rocm(host, cell.env)


def missing_rocm_error(host: Host, torch: str, release: str | None, env: Mapping[str, str]) -> Finding | None:
    """Give an error if this version of torch is one of AMD's `.lw` builds, and the host has no ROCm for it."""
    if ".lw." not in torch or not lacks_system_rocm(host, env):
        return None
    library = host_catalog().system_rocm_library
    return Finding(
        kind="missing-library",
        severity="error",
        message=f"torch {torch} loads {library} and other libraries from a system ROCm, and this host has none.",
        fix=_install_fix(release or "of that release"),
    )


def _install_fix(release: str) -> str:
    return f"Install ROCm {release}, or take a multi-arch set (--channel multi-arch), which brings its own ROCm."


def _system_rocm(host: Host, release: str, env: Mapping[str, str]) -> Iterator[Finding]:
    installed = parse_release(host.system_rocm or "")
    if lacks_system_rocm(host, env):
        message = f"No system ROCm was found; the wheels of {release} may need one."
        yield Finding(kind="system-rocm", message=message, fix=_install_fix(release), explains="missing-library")
    elif installed and full_name(installed) != release:
        yield Finding(
            kind="system-rocm",
            message=f"The system ROCm is {host.system_rocm}, and these wheels are for {release}. That often works.",
            fix=f"If the import or a kernel fails: {_install_fix(release)}",
            explains="missing-library",
        )


def _libraries(host: Host, env: Mapping[str, str]) -> Iterator[Finding]:
    folder = f"{host.rocm_path}/lib"
    loadable = loadable_libraries(host, env)
    if folder not in host.library_folders or loadable is None:
        return
    missing = [name for name in host_catalog().rocm_libraries if name not in loadable]
    if not missing:
        return
    fix = f"Install ROCm's libraries, which {folder} lacks."
    if set(missing) <= set(host.library_folders[folder]):
        fix = f"Add {folder} to LD_LIBRARY_PATH."
    message = f"Neither LD_LIBRARY_PATH nor the loader's cache leads to {', '.join(missing)}."
    yield Finding(kind="missing-library", message=message, fix=fix)


def _windows_driver(host: Host, gfx: str, release: str) -> Iterator[Finding]:
    drivers = [driver for driver in host_catalog().windows_drivers if within(release, driver.releases)]
    gpus = [gpu for gpu in host.gpus if gpu.gfx == gfx] or [gpu for gpu in host.gpus if gpu.gfx is None]
    if not (drivers and gpus):
        return
    installed = _differing_number(gpus[0], drivers[0])
    if installed:
        wanted = drivers[0].package or drivers[0].release
        yield Finding(
            kind="windows-driver",
            message=f"ROCm {release} names the driver {wanted}, and this GPU has {installed}.",
            fix=f"If torch sees no GPU or crashes, install the driver {wanted}.",
        )


def _differing_number(gpu: Gpu, wanted: WindowsDriver) -> str | None:
    """Give the GPU's driver if it is not the wanted one. A driver has three numbers; only like compares with like."""
    pairs = [
        (gpu.driver_package, wanted.package),
        (gpu.driver_release, wanted.release),
        (gpu.driver_store, wanted.store),
    ]
    comparable = [(installed, needed) for installed, needed in pairs if installed and needed]
    if not comparable or any(installed == needed for installed, needed in comparable):
        return None
    installed, _ = comparable[0]
    return installed


def _python(cell: Cell, release: str) -> Iterator[Finding]:
    entries = [each for each in host_catalog().pythons if within(release, each.releases) and each.os in (None, cell.os)]
    if not entries or within(cell.python.rstrip("t"), entries[0].versions):
        return
    versions = entries[0].versions.removeprefix("==").removesuffix(".*")
    yield Finding(
        kind="python-without-wheels",
        message=f"ROCm {release} is not known to have {cell.os} wheels for Python {cell.python}.",
        fix=f"Choose a Python {versions} with --python; uv fetches it.",
    )
