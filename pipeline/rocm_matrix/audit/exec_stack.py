"""The `exec-stack` check: whether a library asks for an executable stack, which a new glibc refuses."""

from __future__ import annotations

from collections.abc import Sequence

from rocm_matrix.audit.package import Package
from rocm_matrix.audit.results import list_first, make_check, unknown_check
from rocm_matrix.records.results import Check, Diagnosis

_NAME = "exec-stack"
_DIAGNOSIS = Diagnosis(
    kind="exec-stack",
    cause="From glibc 2.41 on, a library that asks for an executable stack cannot be loaded at import.",
    fix="Use a newer build, or run `patchelf --clear-execstack` on each library that is named.",
)


def check_exec_stack(packages: Sequence[Package], os: str) -> Check:
    """Warn of each library that asks for an executable stack."""
    if os != "linux":
        return make_check(_NAME, "skipped", "only Linux libraries can ask for an executable stack")
    libraries = {}
    for package in packages:
        libraries.update(package.libraries)
    asking = [path for path, library in libraries.items() if library.exec_stack]
    if asking:
        return make_check(_NAME, "warning", f"an executable stack is asked for by {list_first(asking, 8)}", _DIAGNOSIS)
    problems = [package.problem for package in packages if package.problem]
    for path, library in libraries.items():
        if library.exec_stack is None:
            problems.append(f"{path}: {library.problem}")
    if problems:
        return unknown_check(_NAME, problems)
    return make_check(_NAME, "passed", f"none of {len(libraries)} libraries asks for an executable stack")
