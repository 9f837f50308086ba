"""Findings about files that the host lacks: the C++ headers, and paths that variables name. All are warnings."""

from __future__ import annotations

from collections.abc import Iterator

from rocm_matrix.host.catalog import host_catalog
from rocm_matrix.results.host import Finding, Host


def findings(host: Host) -> Iterator[Finding]:
    """Return a finding for missing C++ headers, and one for each variable that names a missing path."""
    if host.gpus and host.cxx_headers is False:
        yield _missing_headers(host)
    for name, paths in host.missing_paths.items():
        yield _missing_path(name, paths)


def _missing_headers(host: Host) -> Finding:
    if host.os == "windows":
        headers = "MSVC's C++ headers"
        fix = 'Install Visual Studio\'s C++ build tools, with the workload "Desktop development with C++".'
        source = "https://github.com/ROCm/legacy-rocm-build/issues/6150"
    else:
        headers = f"The C++ headers of GCC {host.gcc}" if host.gcc else "GCC's C++ headers"
        package = f"libstdc++-{host.gcc}-dev" if host.gcc else "g++"
        fix = f"Install them: {package} on Debian and Ubuntu, gcc-c++ on Fedora and openSUSE, or gcc on Arch."
        source = "https://github.com/ROCm/legacy-rocm-build/issues/1889"
    return Finding(
        kind="missing-headers",
        message=f"{headers} were not found. Many builds need them to compile kernels for BatchNorm and other layers.",
        fix=f"{fix} See {source}",
        explains="miopen-compile",
    )


def _missing_path(name: str, paths: tuple[str, ...]) -> Finding:
    variable = host_catalog().path_variables[name]
    fix = f"Unset {name}, also in launchers and shell profiles, or correct it."
    if variable.is_list:
        fix = f"Correct {name}, or take what does not exist out of it. This matters only if a library is not found."
    message = f"{name} names {paths[0]}, which does not exist."
    if len(paths) > 1:
        message = f"{name} names {len(paths)} paths that do not exist, such as {paths[0]}."
    return Finding(kind="missing-path", message=message, fix=fix, explains=variable.explains)
