"""Kernels that rocBLAS, hipBLASLt and AOTriton keep in files, and find by name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from rocm_matrix.audit.device_code import processor_of
from rocm_matrix.audit.package import Package, library_name, make_check, unknown_check
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.results.check_id import DEVICE_CODE
from rocm_matrix.results.types import Check, CheckStatus, Diagnosis
from rocm_matrix.util.text import some

_TARGET = re.compile(r"gfx\d+(?:-\d+)?-generic|gfx[0-9a-f]+")
_TENSILE_INDEX = re.compile(r"TensileLibrary(?:_lazy)?(?:_gfx[^_.]+)?\.(?:dat|yaml)(?:\.zlib)?")
_AOTRITON_GROUP = re.compile(r"aotriton\.images/amd-(gfx[0-9a-fx]+)")
_DATA_PACKAGES = ("rocm-sdk-libraries", "rocm-sdk-device-", "amd-torch-device-")


class KernelLibrary(NamedTuple):
    """A library with kernel files, and what it means when a target has none. `{gfx}` stands for the target."""

    name: str
    title: str
    folder: str
    #: Why the check is skipped for a set that does not carry the library.
    if_absent: str
    status: CheckStatus
    kind: str
    cause: str
    fix: str


_ROCBLAS = KernelLibrary(
    name="rocblas",
    title="rocBLAS",
    folder="rocblas/library/",
    if_absent="the set relies on a system rocBLAS",
    status="failed",
    kind="rocblas-missing-arch",
    cause="The set's rocBLAS has no kernels for {gfx}, so the first matrix product aborts the process.",
    fix="Use a build for {gfx}. On the multi-arch channel, install rocm[device-{gfx}] at the set's version.",
)
_HIPBLASLT = KernelLibrary(
    name="hipblaslt",
    title="hipBLASLt",
    folder="hipblaslt/library/",
    if_absent="the set relies on a system hipBLASLt",
    status="warning",
    kind="hipblaslt-failure",
    cause="The set's hipBLASLt has no kernels for {gfx}. torch can fall back to hipBLAS, which may be slower.",
    fix="If linear layers fail, set TORCH_BLAS_PREFER_HIPBLASLT=0 and DISABLE_ADDMM_CUDA_LT=1.",
)
_AOTRITON = KernelLibrary(
    name="aotriton",
    title="AOTriton",
    folder="aotriton.images/",
    if_absent="this torch carries no AOTriton",
    status="warning",
    kind="sdpa-failure",
    cause="The set has no AOTriton kernels for {gfx}, so fused attention is likely to be missing.",
    fix="Install torch[device-{gfx}] with its shared device wheel if there is one, or use the math attention backend.",
)
KERNEL_LIBRARIES = (_ROCBLAS, _HIPBLASLT, _AOTRITON)


def check_kernel_data(packages: Sequence[Package], library: KernelLibrary, gfx: str, catalog: Catalog) -> Check:
    """Check that a library of the set has kernel files for the target."""
    name = f"{DEVICE_CODE}[{library.name}]"
    processor = processor_of(gfx)
    paths = _paths_from_folder(packages, library.folder)
    if library is _AOTRITON:
        built = _aotriton_groups(paths)
        is_served = any(_group_holds(group, processor) for group in built)
    else:
        built = _tensile_targets(paths)
        is_served = processor in built or catalog.target(processor).generic in built
    if is_served:
        return make_check(name, "passed", f"{library.title} has kernels for {processor}")

    problems = [package.problem for package in packages if package.problem and _may_hold_data(package.name)]
    if problems:
        return unknown_check(name, problems)
    if not paths and not _carries(packages, library):
        return make_check(name, "skipped", library.if_absent)
    if not built and any(processor in path for path in paths):
        problem = f"{library.folder} has files for {processor}, but is laid out in a way that this tool does not know"
        return unknown_check(name, [problem])
    diagnosis = Diagnosis(
        kind=library.kind, cause=library.cause.format(gfx=processor), fix=library.fix.format(gfx=processor)
    )
    others = f"only for {some(sorted(built), 40)}" if built else "nor for any other target"
    return make_check(name, library.status, f"{library.title} has no kernels for {processor}, {others}", diagnosis)


def _paths_from_folder(packages: Sequence[Package], folder: str) -> list[str]:
    """List the kernel files in a folder of this name, without what comes before the name."""
    paths = []
    for package in packages:
        for path in package.kernel_data:
            if folder in path:
                paths.append(path[path.index(folder) :])
    return paths


def _aotriton_groups(paths: Sequence[str]) -> set[str]:
    matches = [_AOTRITON_GROUP.match(path) for path in paths]
    return {match[1] for match in matches if match}


def _group_holds(group: str, processor: str) -> bool:
    """Say whether a group such as `gfx11xx` holds a processor."""
    digits = group.removeprefix("gfx").replace("x", ".")
    return re.fullmatch(f"gfx{digits}", processor) is not None


def _tensile_targets(paths: Sequence[str]) -> set[str]:
    """Find the targets that have an index file. An index without a target serves those that have kernel files."""
    targets = set()
    has_common_index = False
    for path in paths:
        if _TENSILE_INDEX.fullmatch(path.rpartition("/")[2]):
            named = _TARGET.findall(path)
            if named:
                targets.add(named[-1])
            else:
                has_common_index = True
    if has_common_index:
        for path in paths:
            if path.endswith((".co", ".hsaco")):
                targets.update(_TARGET.findall(path))
    return targets


def _may_hold_data(package_name: str) -> bool:
    return package_name == "torch" or package_name.startswith(_DATA_PACKAGES)


def _carries(packages: Sequence[Package], library: KernelLibrary) -> bool:
    """Say whether the set has the library itself, and so should have its kernel files too."""
    for package in packages:
        if library is not _AOTRITON and package.name.startswith("rocm-sdk-libraries"):
            return True
        for path in package.libraries:
            if re.split(r"[-_]", library_name(path))[0] == library.name:
                return True
    return False
