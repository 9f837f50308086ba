import os
import re
from pathlib import Path

import pytest

from rocm_matrix.matrix.catalog import load_catalog
from support.binaries import elf, fat_library

SDK = "_rocm_sdk_libraries/lib"


@pytest.mark.parametrize(
    ("name", "files", "status"),
    [
        ("rocblas", ["rocblas/library/TensileLibrary_lazy_gfx1151.dat"], "passed"),
        ("rocblas", ["rocblas/library/gfx1151/TensileLibrary_gfx1151-xnack-.dat.zlib"], "passed"),
        ("rocblas", ["rocblas/library/TensileLibrary_lazy_gfx11-generic.dat"], "passed"),
        ("rocblas", ["rocblas/library/TensileLibrary.dat", "rocblas/library/TensileLibrary_gfx1151.co"], "passed"),
        ("rocblas", ["rocblas/library/TensileLibrary.dat", "rocblas/library/TensileLibrary_gfx942.co"], "failed"),
        ("rocblas", ["rocblas/library/TensileLibrary_gfx942.dat", "rocblas/library/Kernels-gfx1151.hsaco"], "failed"),
        ("rocblas", ["hipblaslt/library/TensileLibrary_lazy_gfx1151.dat", "librocblas.so.5"], "failed"),
        ("rocblas", ["rocblas/library/gfx1151.new-format"], "warning"),
        ("rocblas", [], "skipped"),
        ("hipblaslt", ["hipblaslt/library/gfx1151/TensileLibrary_lazy_gfx1151.dat.zlib"], "passed"),
        ("hipblaslt", ["hipblaslt/library/TensileLibrary_lazy_gfx1150.dat"], "warning"),
        ("aotriton", ["aotriton.images/amd-gfx11xx/flash/a.aks2"], "passed"),
        ("aotriton", ["aotriton.images/amd-gfx115x/flash/a.aks2"], "passed"),
        ("aotriton", ["aotriton.images/amd-gfx110x/flash/a.aks2"], "warning"),
        ("aotriton", ["libaotriton_v2.so"], "warning"),
        ("aotriton", [], "skipped"),
    ],
)
def test_kernel_data(torch, audit, name, files, status):
    path = torch(fat_library("gfx1151"), **{f"torch/lib/{file}": elf() for file in files})
    assert audit(path)[f"device-code[{name}]"].status == status


def test_an_sdk_must_carry_rocblas_data_in_one_of_its_wheels(torch, wheel, audit):
    files = [torch(fat_library("gfx1151")), wheel("rocm-sdk-libraries", "10.0.0", {f"{SDK}/libother.so": elf()})]
    assert audit(*files)["device-code[rocblas]"].diagnosis.kind == "rocblas-missing-arch"
    data = {f"{SDK}/rocblas/library/TensileLibrary_lazy_gfx1151.dat": "x"}
    assert audit(*files, wheel("rocm-sdk-device-gfx1151", "10.0.0", data))["device-code[rocblas]"].status == "passed"


@pytest.mark.skipif("TESTS_KERNEL_DATA" not in os.environ, reason="TESTS_KERNEL_DATA names no folder of real data")
@pytest.mark.parametrize(("name", "status_if_missing"), [("rocblas", "failed"), ("hipblaslt", "warning")])
def test_real_kernel_data_serves_the_targets_that_it_has_code_objects_for(torch, audit, name, status_if_missing):
    """The folder holds Debian's librocblas5 and libhipblaslt1, unpacked. The audit goes by index files, not code."""
    files = {}
    for folder in Path(os.environ["TESTS_KERNEL_DATA"]).rglob("library"):
        if any(part.startswith(name) for part in folder.parts[-3:]):
            for path in folder.rglob("*.*"):
                files[f"torch/lib/{name}/library/{path.relative_to(folder).as_posix()}"] = ""
    code_objects = [path for path in files if path.endswith((".co", ".hsaco"))]
    built = set(re.findall(r"gfx\d+-(?:\d-)?generic|gfx[0-9a-f]+", " ".join(code_objects)))
    assert built
    wheel = torch(fat_library("gfx1151"), **files)
    for gfx, target in load_catalog().targets.items():
        expected = "passed" if built & {gfx, target.generic} else status_if_missing
        assert audit(wheel, gfx=gfx)[f"device-code[{name}]"].status == expected, gfx
