import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import pytest

from rocm_matrix.audit import audit_environment, scan
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.wheels.environment import Environment
from support.binaries import KERNEL, bundle, elf, fat_library, kpack, kpack_library, library

VERSION = "2.13.0+rocm10.0.0"
SDK = "_rocm_sdk_libraries/lib"


@pytest.fixture
def torch(wheel):
    def make(main, **more):
        return wheel("torch", VERSION, {"torch/__init__.py": "", KERNEL: main, **more})

    return make


@pytest.mark.parametrize(
    ("built", "gfx", "status", "said"),
    [
        (["gfx1151"], "gfx1151", "passed", "1 of 1 bundles hold code for gfx1151"),
        (["gfx1030"], "gfx1031", "failed", "0 of 1 bundles hold code for gfx1031; there is code for gfx1030"),
        (["gfx11-generic"], "gfx1151", "passed", "as gfx11-generic"),
        (["gfx11-generic"], "gfx1200", "failed", "0 of 1"),
        (["gfx9-generic"], "gfx90a", "failed", "0 of 1"),
        (["gfx11-generic"], "gfx1199", "warning", "unknown:"),
        (["amdgcnspirv"], "gfx942", "passed", "SPIR-V"),
        (["gfx90a:xnack+"], "gfx90a", "passed", "only with xnack+"),
        (["gfx90a:xnack+"], "gfx90a:sramecc+:xnack-", "failed", "0 of 1"),
        (["gfx90a"], "gfx90a:sramecc+:xnack-", "passed", "1 of 1"),
    ],
)
def test_which_code_serves_which_target(torch, audit, built, gfx, status, said):
    check = audit(torch(fat_library(*built)), gfx=gfx)["device-code"]
    assert check.status == status
    assert said in check.message
    assert status != "failed" or check.diagnosis.kind == "arch-not-in-build"


def test_code_for_both_settings_is_not_conditional(torch, audit):
    check = audit(torch(fat_library("gfx90a:xnack+", "gfx90a:xnack-")), gfx="gfx90a")["device-code"]
    assert check.message == "1 of 1 bundles hold code for gfx90a"


def test_partial_coverage_passes_with_its_count(torch, audit):
    check = audit(torch(library(bundle("gfx942"), bundle("gfx942", "gfx1151"), bundle("gfx942"))))["device-code"]
    assert (check.status, check.metrics) == ("passed", {"covered": 1, "bundles": 3, "targets": "gfx1151 gfx942"})


def test_a_windows_wheel(wheel, audit):
    path = wheel("torch", VERSION, {"torch/lib/torch_hip.dll": fat_library("gfx1151", windows=True)})
    checks = audit(path, os="windows")
    assert (checks["device-code"].status, checks["exec-stack"].status) == ("passed", "skipped")
    assert audit(path, os="windows", gfx="gfx942")["device-code"].status == "failed"


@pytest.mark.parametrize("name", ["librocrand.so", "libmagma.so", "libunheard_of.so"])
def test_the_code_of_a_vendored_library_is_not_torchs(torch, audit, name):
    path = torch(fat_library("gfx942"), **{f"torch/lib/{name}": fat_library("gfx1151")})
    assert audit(path)["device-code"].status == "failed"


def test_code_only_beside_the_main_library_is_no_pass(torch, audit):
    check = audit(torch(fat_library("gfx942"), **{"torch/lib/libtorch_x.so": fat_library("gfx1151")}))["device-code"]
    assert (check.status, check.message) == ("warning", f"1 of 2 bundles hold code for gfx1151, but none in {KERNEL}")


def test_a_main_library_of_another_name_is_found(wheel, audit):
    path = wheel("torch", VERSION, {f"torch-{VERSION}.data/platlib/torch/lib/gpu.so": fat_library("gfx1151")})
    assert audit(path)["device-code"].status == "passed"


def test_a_cpu_build_fails_for_a_gpu_and_is_skipped_for_the_cpu(wheel, audit):
    path = wheel("torch", "2.9.1+cpu", {"torch/lib/libtorch_cpu.so": elf()})
    assert audit(path)["device-code"].diagnosis.kind == "wrong-torch-build"
    for gfx in ("cpu", "cuda"):
        statuses = {name: check.status for name, check in audit(path, gfx=gfx).items()}
        assert {name for name, status in statuses.items() if status != "skipped"} == {"set", "exec-stack"}
        assert statuses["set"] == "passed"


def test_an_unreadable_library_is_unknown(torch, audit):
    check = audit(torch(fat_library("gfx1151")[:5000]))["device-code"]
    assert (check.status, check.message.split(": ")[:2]) == ("warning", ["unknown", KERNEL])


def test_a_cut_wheel_fails_the_set_and_leaves_the_rest_unknown(torch, audit):
    path = torch(fat_library("gfx1151"))
    path.write_bytes(path.read_bytes()[:300])
    checks = audit(path)
    assert checks.pop("set").diagnosis.kind == "download-failed"
    assert all(check.message.startswith("unknown:") for check in checks.values())


def test_a_wheel_that_is_not_there_gives_no_verdict(audit):
    assert audit(Path(f"torch-{VERSION}-py3-none-any.whl"))["set"].status == "error"


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize(
    ("archives", "status", "said"),
    [
        ({"gfx1151": kpack("gfx1151", bundles=2)}, "passed", "2 of 3 bundles"),
        ({"gfx11-generic": kpack("gfx11-generic", bundles=3)}, "passed", "3 of 3 bundles"),
        ({"gfx1151": kpack("gfx1151"), "gfx942": b"damaged"}, "passed", "1 of 3 bundles"),
        ({}, "failed", "0 of 3 bundles"),
        ({"gfx942": kpack("gfx942")}, "failed", "there is code for gfx942"),
        ({"gfx942": kpack("gfx1151")}, "failed", "0 of 3"),
        ({"gfx1151": kpack("gfx942")}, "failed", "0 of 3"),
        ({"gfx1151": kpack("gfx1151", kernel="torch/lib/other.so")}, "failed", "0 of 3"),
        ({"gfx1151": kpack("amdgcnspirv")}, "failed", "0 of 3"),
        ({"gfx1151": kpack("gfx1151")[:-9]}, "warning", "unknown:"),
        ({"gfx1151": kpack("gfx1151", bundles=3), "gfx1151:xnack-": kpack("gfx1151:xnack-")}, "warning", "may hide"),
    ],
)
def test_kpack_archives_count_across_wheels(torch, wheel, audit, archives, status, said, windows):
    files = {f"torch/.kpack/torch_{name}.kpack": data for name, data in archives.items()}
    main = torch(kpack_library(bundles=3, windows=windows))
    check = audit(main, wheel("amd-torch-device-gfx1151", VERSION, files))["device-code"]
    assert check.status == status
    assert said in check.message
    assert status != "failed" or check.diagnosis.kind == "device-package-missing"


@pytest.mark.parametrize(
    ("searched", "status"),
    [("../.kpack/all.kpack", "passed"), ("elsewhere/all.kpack", "failed"), ("../.kpack/list.kpm", "warning")],
)
def test_an_archive_must_lie_where_its_library_looks(torch, audit, searched, status):
    path = torch(kpack_library(search_path=searched), **{"torch/.kpack/all.kpack": kpack("gfx1151")})
    assert audit(path)["device-code"].status == status


@pytest.mark.parametrize(
    ("data", "status"),
    [(fat_library("gfx1151"), "passed"), (fat_library("gfx942"), "warning"), (elf(), "skipped")],
    ids=["served", "not-served", "cpu-only"],
)
def test_torchvision_never_fails(torch, wheel, audit, data, status):
    checks = audit(
        torch(fat_library("gfx1151")), wheel("torchvision", "0.28.0+rocm10.0.0", {"torchvision/_C.so": data})
    )
    assert (checks["device-code[torchvision]"].status, checks["device-code"].metrics["bundles"]) == (status, 1)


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


@pytest.mark.parametrize(("stack", "status"), [("rw", "passed"), ("rwx", "warning"), (None, "warning")])
@pytest.mark.parametrize("name", ["libamdhip64.so.6", "libtorch_cpu.so"])
def test_an_executable_stack_warns(torch, audit, name, stack, status):
    check = audit(torch(fat_library("gfx1151"), **{f"torch/lib/{name}": elf(stack=stack)}))["exec-stack"]
    assert (check.status, name in check.message) == (status, status == "warning")


def test_names_from_a_wheel_cannot_redraw_the_terminal(torch, audit):
    path = torch(fat_library("gfx1151"), **{"torch/lib/\x1b[2J\x07.so": elf(stack="rwx")})
    assert audit(path)["exec-stack"].message.isprintable()


def test_a_wheel_is_read_once_for_all_targets_until_it_changes(torch, audit, monkeypatch, tmp_path):
    path, calls, read = torch(fat_library("gfx1151")), [], scan._read_wheel
    monkeypatch.setattr(scan, "_read_wheel", lambda *arguments: calls.append(1) or read(*arguments))
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(lambda gfx: audit(path, gfx=gfx)["device-code"].status, ["gfx1151", "gfx942"] * 2)
    assert (list(statuses), len(calls)) == (["passed", "failed"] * 2, 1)
    os.utime(torch(fat_library("gfx1150")), (1, 1))
    assert audit(path)["device-code"].status == "failed"
    for note in (tmp_path / "memo").glob("*.msgpack"):
        note.write_bytes(b"damaged")
    assert (audit(path, gfx="gfx1150")["device-code"].status, len(calls)) == ("passed", 3)


def test_a_memo_that_cannot_be_written_does_no_harm(torch, audit, tmp_path):
    (tmp_path / "memo").write_text("a file", encoding="utf-8")
    assert audit(torch(fat_library("gfx1151")))["device-code"].status == "passed"


def installed(tmp_path):
    site = tmp_path / "site"
    environment = Environment(interpreter=Path(sys.executable), python="3.12", search_path=(site,), scheme={})
    checks = audit_environment(
        environment, gfx="gfx1151", os="linux", catalog=load_catalog(), scan_cache=tmp_path / "memo"
    )
    return {check.name: check for check in checks}


def test_an_installed_file_that_cannot_be_opened_is_unknown(torch, tmp_path, monkeypatch):
    def failing(*_):
        raise OSError(5, "Input/output error")

    with ZipFile(torch(fat_library("gfx1151"))) as opened:
        opened.extractall(tmp_path / "site")
    monkeypatch.setattr(scan, "read_library", failing)
    assert installed(tmp_path)["device-code"].message == f"unknown: {KERNEL}: Input/output error"


def test_an_environment_is_judged_by_what_is_on_its_disk(torch, wheel, audit, tmp_path):
    archive, data = "torch/.kpack/torch_gfx1151.kpack", f"{SDK}/rocblas/library/TensileLibrary_lazy_gfx1151.dat"
    files = [
        torch(kpack_library()),
        wheel("amd-torch-device-gfx1151", VERSION, {archive: kpack("gfx1151")}),
        wheel("rocm-sdk-libraries", "10.0.0", {f"{SDK}/librocblas.so.5": elf(stack="rwx")}),
        wheel("rocm-sdk-device-gfx1151", "10.0.0", {data: "x"}),
    ]
    for file in files:
        with ZipFile(file) as opened:
            opened.extractall(site := tmp_path / "site")
    before = {path: path.stat().st_mtime_ns for path in site.rglob("*")}
    assert installed(tmp_path) == audit(*files)
    assert {path: path.stat().st_mtime_ns for path in site.rglob("*")} == before
    assert installed(tmp_path)["set"].status == installed(tmp_path)["device-code"].status == "passed"

    with ZipFile(wheel("nvidia-cublas-cu12", "12.1")) as opened:
        opened.extractall(site)
    (site / archive).unlink()
    (site / data).unlink()
    checks = installed(tmp_path)
    assert [checks[n].status for n in ("set", "device-code", "device-code[rocblas]")] == ["warning", "failed", "failed"]

    (site / "torch").rename(site / "elsewhere")
    assert installed(tmp_path)["device-code"].message.startswith("unknown:")
