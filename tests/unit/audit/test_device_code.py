from pathlib import Path

import pytest

from support import shared
from support.binaries import KERNEL, bundle, elf, fat_library, kpack, kpack_library, library

VERSION = "2.13.0+rocm10.0.0"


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
    if status == "failed":
        assert check.diagnosis.kind == "arch-not-in-build"


def test_code_for_both_settings_is_not_conditional(torch, audit):
    check = audit(torch(fat_library("gfx90a:xnack+", "gfx90a:xnack-")), gfx="gfx90a")["device-code"]
    assert check.message == "1 of 1 bundles hold code for gfx90a"


def test_partial_coverage_passes_with_its_count(torch, audit):
    check = audit(torch(library(bundle("gfx942"), bundle("gfx942", "gfx1151"), bundle("gfx942"))))["device-code"]
    assert check.status == "passed"
    assert check.metrics == {"covered": 1, "bundles": 3, "targets": "gfx1151 gfx942"}


def test_a_windows_wheel(wheel, audit):
    path = wheel("torch", VERSION, {"torch/lib/torch_hip.dll": fat_library("gfx1151", windows=True)})
    checks = audit(path, os="windows")
    assert checks["device-code"].status == "passed"
    assert checks["exec-stack"].status == "skipped"
    assert audit(path, os="windows", gfx="gfx942")["device-code"].status == "failed"


@pytest.mark.parametrize("name", ["librocrand.so", "libmagma.so", "libunheard_of.so"])
def test_the_code_of_a_vendored_library_is_not_torchs(torch, audit, name):
    path = torch(fat_library("gfx942"), **{f"torch/lib/{name}": fat_library("gfx1151")})
    assert audit(path)["device-code"].status == "failed"


def test_code_only_beside_the_main_library_is_no_pass(torch, audit):
    check = audit(torch(fat_library("gfx942"), **{"torch/lib/libtorch_x.so": fat_library("gfx1151")}))["device-code"]
    assert check.status == "warning"
    assert check.message == f"1 of 2 bundles hold code for gfx1151, but none in {KERNEL}"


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
    assert check.status == "warning"
    assert check.message.split(": ")[:2] == ["unknown", KERNEL]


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
    if status == "failed":
        assert check.diagnosis.kind == "device-package-missing"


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
    assert checks["device-code[torchvision]"].status == status
    assert checks["device-code"].metrics["bundles"] == 1


@pytest.mark.parametrize(
    ("filename", "kernel", "gfx", "status"),
    [
        ("test_zstd.kpack", "lib/libhip.so", "gfx1100", "passed"),
        ("test_zstd.kpack", "lib/libhip.so", "gfx1101", "passed"),
        ("test_zstd.kpack", "lib/libhip.so", "gfx1102", "failed"),
        ("test_zstd.kpack", "bin/hiptest", "gfx1101", "failed"),
        ("test_noop.kpack", "lib/libtest.so", "gfx906", "passed"),
        ("test_noop.kpack", "bin/testapp", "gfx900", "passed"),
        ("test_noop.kpack", "bin/testapp", "gfx906", "failed"),
    ],
)
def test_archives_that_amds_own_writer_made(torch, wheel, audit, filename, kernel, gfx, status):
    archive = shared(f"kpack/{filename}").read_bytes()
    device_wheel = wheel(f"amd-torch-device-{gfx}", VERSION, {f"torch/.kpack/torch_{gfx}.kpack": archive})
    check = audit(torch(kpack_library(kernel)), device_wheel, gfx=gfx)["device-code"]
    assert check.status == status, check.message
