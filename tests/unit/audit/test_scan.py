import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock
from zipfile import ZipFile

from rocm_matrix.audit import scan
from rocm_matrix.audit.checks import audit_environment
from rocm_matrix.audit.set_check import Platform
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.wheels.installed import Environment
from support.binaries import KERNEL, elf, fat_library, kpack, kpack_library

VERSION = "2.13.0+rocm10.0.0"
SDK = "_rocm_sdk_libraries/lib"


def test_a_wheel_is_read_once_for_all_targets_until_it_changes(torch, audit, monkeypatch, tmp_path):
    path = torch(fat_library("gfx1151"))
    read_wheel = Mock(wraps=scan._read_wheel)
    monkeypatch.setattr(scan, "_read_wheel", read_wheel)

    def status_for(gfx):
        return audit(path, gfx=gfx)["device-code"].status

    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(status_for, ["gfx1151", "gfx942", "gfx1151", "gfx942"]))
    assert statuses == ["passed", "failed", "passed", "failed"]
    assert read_wheel.call_count == 1

    os.utime(torch(fat_library("gfx1150")), (1, 1))
    assert status_for("gfx1151") == "failed"

    for entry in (tmp_path / "scan-cache").glob("*.msgpack"):
        entry.write_bytes(b"damaged")
    assert status_for("gfx1150") == "passed"
    assert read_wheel.call_count == 3


def test_a_scan_cache_that_cannot_be_written_does_no_harm(torch, audit, tmp_path):
    (tmp_path / "scan-cache").write_text("a file", encoding="utf-8")
    assert audit(torch(fat_library("gfx1151")))["device-code"].status == "passed"


def audit_site(tmp_path):
    site = tmp_path / "site"
    environment = Environment(interpreter=Path(sys.executable), python="3.12", search_path=(site,), scheme={})
    checks = audit_environment(
        environment, Platform("gfx1151", "linux", "3.12"), load_catalog(), tmp_path / "scan-cache"
    )
    return {check.name: check for check in checks}


def test_an_installed_file_that_cannot_be_opened_is_unknown(torch, tmp_path, monkeypatch):
    def failing(*_):
        raise OSError(5, "Input/output error")

    with ZipFile(torch(fat_library("gfx1151"))) as opened:
        opened.extractall(tmp_path / "site")
    monkeypatch.setattr(scan, "read_library", failing)
    assert audit_site(tmp_path)["device-code"].message == f"unknown: {KERNEL}: Input/output error"


def test_an_environment_is_judged_by_what_is_on_its_disk(torch, wheel, audit, tmp_path):
    site = tmp_path / "site"
    archive = "torch/.kpack/torch_gfx1151.kpack"
    data = f"{SDK}/rocblas/library/TensileLibrary_lazy_gfx1151.dat"
    files = [
        torch(kpack_library()),
        wheel("amd-torch-device-gfx1151", VERSION, {archive: kpack("gfx1151")}),
        wheel("rocm-sdk-libraries", "10.0.0", {f"{SDK}/librocblas.so.5": elf(stack="rwx")}),
        wheel("rocm-sdk-device-gfx1151", "10.0.0", {data: "x"}),
    ]
    for file in files:
        with ZipFile(file) as opened:
            opened.extractall(site)
    before = {path: path.stat().st_mtime_ns for path in site.rglob("*")}
    assert audit_site(tmp_path) == audit(*files)
    assert {path: path.stat().st_mtime_ns for path in site.rglob("*")} == before
    assert audit_site(tmp_path)["set"].status == "passed"
    assert audit_site(tmp_path)["device-code"].status == "passed"

    with ZipFile(wheel("nvidia-cublas-cu12", "12.1")) as opened:
        opened.extractall(site)
    (site / archive).unlink()
    (site / data).unlink()
    checks = audit_site(tmp_path)
    assert checks["set"].status == "warning"
    assert checks["device-code"].status == "failed"
    assert checks["device-code[rocblas]"].status == "failed"

    (site / "torch").rename(site / "elsewhere")
    assert audit_site(tmp_path)["device-code"].message.startswith("unknown:")
