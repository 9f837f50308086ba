"""Kernels that rocBLAS, hipBLASLt and AOTriton keep in files, and find by name."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rocm_matrix.audit.findings import check, some, unknown
from rocm_matrix.audit.scan import Package, library_name
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.records.results import Check, CheckStatus, Diagnosis

_TARGET = re.compile(r"gfx\d+(?:-\d+)?-generic|gfx[0-9a-f]+")
_INDEX = re.compile(r"TensileLibrary(?:_lazy)?(?:_gfx[^_.]+)?\.(?:dat|yaml)(?:\.zlib)?")
_IMAGES = re.compile(r"aotriton\.images/amd-(gfx[0-9a-fx]+)")
_TITLES = {"rocblas": "rocBLAS", "hipblaslt": "hipBLASLt", "aotriton": "AOTriton"}
#: What a lack of data means: the status, and the diagnosis with the target left open.
_LACK: dict[str, tuple[CheckStatus, str, str, str]] = {
    "rocblas": (
        "failed",
        "rocblas-missing-arch",
        "The set's rocBLAS has no kernels for {gfx}, so the first matrix product aborts the process.",
        "Use a build for {gfx}. On the multi-arch channel, install rocm[device-{gfx}] at the set's version.",
    ),
    "hipblaslt": (
        "warning",
        "hipblaslt-failure",
        "The set's hipBLASLt has no kernels for {gfx}. torch can fall back to hipBLAS, which may be slower.",
        "If linear layers fail, set TORCH_BLAS_PREFER_HIPBLASLT=0 and DISABLE_ADDMM_CUDA_LT=1.",
    ),
    "aotriton": (
        "warning",
        "sdpa-failure",
        "The set has no AOTriton kernels for {gfx}, so fused attention is likely to be missing.",
        "Install torch[device-{gfx}] with its shared device wheel if there is one, or use the math attention backend.",
    ),
}


def check_kernel_data(packages: Sequence[Package], library: str, gfx: str, catalog: Catalog) -> Check:
    name, title, processor = f"device-code[{library}]", _TITLES[library], gfx.partition(":")[0]
    folder = "aotriton.images/" if library == "aotriton" else f"{library}/library/"
    paths = [path[path.index(folder) :] for package in packages for path in package.kernel_data if folder in path]
    if library == "aotriton":
        built = {found[1] for path in paths if (found := _IMAGES.match(path))}
        served = any(re.fullmatch(group[:3] + group[3:].replace("x", "."), processor) for group in built)
    else:
        built = tensile_targets(paths)
        served = bool(built & {processor, catalog.target(processor).generic})
    if served:
        return check(name, "passed", f"{title} has kernels for {processor}")
    if problems := [package.problem for package in packages if package.problem and _may_hold_data(package.name)]:
        return unknown(name, some(problems, 3, "; "))
    if not paths and not _should_carry(packages, library):
        where = "this torch carries no AOTriton" if library == "aotriton" else f"the set relies on a system {title}"
        return check(name, "skipped", where)
    if paths and not built and any(processor in path for path in paths):
        return unknown(
            name, f"{folder} has files for {processor}, but is laid out in a way that this tool does not know"
        )
    status, kind, cause, fix = _LACK[library]
    diagnosis = Diagnosis(kind=kind, cause=cause.format(gfx=processor), fix=fix.format(gfx=processor))
    others = f"only for {some(sorted(built), 40)}" if built else "nor for any other target"
    return check(name, status, f"{title} has no kernels for {processor}, {others}", diagnosis)


def tensile_targets(paths: Sequence[str]) -> set[str]:
    """The targets with an index file. An index without a target serves those that have kernel files."""
    indexes = [_TARGET.findall(path) for path in paths if _INDEX.fullmatch(path.rpartition("/")[2])]
    targets = {named[-1] for named in indexes if named}
    if not all(indexes):
        targets.update(target for path in paths if path.endswith((".co", ".hsaco")) for target in _TARGET.findall(path))
    return targets


def _may_hold_data(name: str) -> bool:
    return name == "torch" or name.startswith(("rocm-sdk-libraries", "rocm-sdk-device-", "amd-torch-device-"))


def _should_carry(packages: Sequence[Package], library: str) -> bool:
    carried = {re.split(r"[-_]", library_name(path))[0] for package in packages for path in package.libraries}
    return library in carried or (
        library != "aotriton" and any(p.name.startswith("rocm-sdk-libraries") for p in packages)
    )
