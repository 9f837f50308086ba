import shutil
import sys
from pathlib import Path

import pytest

from rocm_matrix.host import facts, system
from rocm_matrix.host.catalog import host_facts
from rocm_matrix.host.findings import cell_findings, disk_finding
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.host import Gpu, Host
from rocm_matrix.records.lock import Lock
from support import shared
from support.hosts import put, sysroot, wsl_sysroot

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="judges a snapshot as a Linux host")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(facts, "free_disk", lambda _: 10**12)
    return tmp_path / "sysroot"


def host():
    return facts.describe_host(Path("cache"))


def cell(rocm="7.14", channel="multi-arch", gfx="gfx1100", os="linux", python="3.12", **more):
    return Cell(id="cell", rocm=rocm, channel=channel, gfx=gfx, os=os, python=python, **more)


def kinds(findings):
    assert all(finding.message and finding.fix for finding in findings)
    return [finding.kind + "!" * (finding.severity == "error") for finding in findings]


def install_rocm(root, version, libraries=()):
    put(root, "opt/rocm/.info/version", version)
    for name in libraries:
        put(root, f"opt/rocm/lib/{name}.7")


@linux_only
def test_a_healthy_host_has_no_finding(root):
    sysroot(root, "gfx1100", "gfx1036")
    put(root, "proc/sys/kernel/osrelease", "6.14.0-24-generic\n")
    put(root, "sys/module/amdgpu/version", "6.14.14\n")
    found = host()
    assert (found.kernel, found.driver, found.kfd) == ("6.14.0-24-generic", "6.14.14", "ok")
    assert (found.wsl, found.container, found.findings) == (False, False, ())
    assert cell_findings(found, cell(), None) == ()


@linux_only
@pytest.mark.parametrize("mode", [0o000, 0o444, 0o222])
def test_a_closed_kfd_stops_amd_cells_only(root, mode):
    (sysroot(root, "gfx1100") / "dev/kfd").chmod(mode)
    assert kinds(host().findings) == kinds(cell_findings(host(), cell(), None)) == ["gpu-access-denied!"]
    assert cell_findings(host(), cell("none", "reference", "cpu"), None) == ()
    assert cell_findings(host(), cell(os="windows"), None) == ()


@linux_only
def test_the_missing_group_is_named(root, monkeypatch):
    kfd = sysroot(root, "gfx1100") / "dev/kfd"
    kfd.chmod(0o660)
    monkeypatch.setattr(system.os, "geteuid", lambda: kfd.stat().st_uid + 1)
    assert host().findings == ()
    monkeypatch.setattr(system, "in_group", lambda _: False)
    assert f"belongs to the group {kfd.group()}" in host().findings[0].fix


@linux_only
def test_no_kfd(root):
    assert kinds(host().findings) == ["gpu-not-found"]
    sysroot(root, "gfx1100", kfd=False)
    assert kinds(host().findings) == ["gpu-not-found!"]
    put(root, ".dockerenv")
    assert kinds(host().findings) == ["gpu-access-denied!"]
    assert "--device /dev/kfd" in cell_findings(host(), cell(), None)[0].fix


@linux_only
def test_wsl_needs_no_kfd(root):
    put(wsl_sysroot(root), "proc/sys/kernel/osrelease", shared("hosts/wsl/kernel-release.txt").read_text("utf-8"))
    assert (host().wsl, kinds(host().findings)) == (True, ["unknown-target"])
    assert cell_findings(host(), cell(), None) == ()


@linux_only
def test_render_nodes_warn_only_if_none_opens(root):
    sysroot(root, "gfx942", "gfx942")
    (root / "dev/dri/renderD128").chmod(0)
    assert host().findings == ()
    (root / "dev/dri/renderD129").unlink()
    assert kinds(host().findings) == ["gpu-access-denied"]


@linux_only
@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", ["igpu-selected"]),
        ("HIP_VISIBLE_DEVICES=1", []),
        ("HIP_VISIBLE_DEVICES=0", ["igpu-selected"]),
        ("HIP_VISIBLE_DEVICES=0,1", ["igpu-selected"]),
        ("HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1", []),
        ("ROCR_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=0", []),
        ("ROCR_VISIBLE_DEVICES=GPU-0000000000000001", []),
        ("HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=0", ["visibility-conflict"]),
        ("ROCR_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=1", ["visibility-conflict"]),
        ("HIP_VISIBLE_DEVICES=2", ["visibility-conflict"]),
        ("CUDA_VISIBLE_DEVICES=-1", ["visibility-conflict"]),
        ("ROCR_VISIBLE_DEVICES=", ["visibility-conflict"]),
    ],
)
def test_visibility(root, monkeypatch, variables, expected):
    sysroot(root, "gfx1036", "gfx1100")
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert kinds(host().findings) == expected


@linux_only
@pytest.mark.parametrize(
    ("value", "words"), [("10.3.0", ["gfx1031 pose as gfx1030"]), ("ten", ["is not a target"]), ("10.3.1", [])]
)
def test_override(root, monkeypatch, value, words):
    sysroot(root, "gfx1031")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", value)
    assert all(part in finding.message for part, finding in zip(words, host().findings, strict=True))


def test_real_version_files(root):
    for path in shared("hosts/rocm-version").iterdir():
        put(root, "opt/rocm-7.0/.info/version", path.read_text("utf-8"))
        assert host().system_rocm == path.name[:5]


@linux_only
def test_system_rocm_matters_to_flat_sets_only_and_never_stops_one(root):
    sysroot(root, "gfx1100")
    assert kinds(cell_findings(host(), cell("7.2", "stable"), None)) == ["system-rocm"]
    install_rocm(root, "7.2.0-43")
    assert cell_findings(host(), cell("7.2", "stable"), None) == ()
    (other,) = cell_findings(host(), cell("latest", "stable"), Lock(cell="cell", release="7.2.4", layout="flat"))
    assert (other.severity, "7.2.0" in other.message, "7.2.4" in other.message) == ("warning", True, True)
    assert cell_findings(host(), cell("7.11", "stable"), None) == ()
    assert cell_findings(host(), cell("7.1", "pytorch"), None) == ()


@linux_only
def test_libraries(root, monkeypatch):
    install_rocm(sysroot(root, "gfx1100"), "7.2.0", host_facts().rocm_libraries)
    (finding,) = cell_findings(host(), cell("7.2", "stable"), None)
    assert (finding.kind, finding.fix) == ("missing-library", "Add /opt/rocm/lib to LD_LIBRARY_PATH.")
    for folder in ("/opt/rocm/lib/", "/never/looked/into"):
        assert cell_findings(host(), cell("7.2", "stable", env={"LD_LIBRARY_PATH": folder}), None) == ()
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/lib:/opt/rocm/lib")
    assert cell_findings(host(), cell("7.2", "stable"), None) == ()
    (root / "opt/rocm/lib/libMIOpen.so.7").unlink()
    assert "libMIOpen.so" in cell_findings(host(), cell("7.2", "stable"), None)[0].message


@pytest.mark.parametrize(
    ("rocm", "driver", "expected"),
    [
        ("7.1.1", {"driver_package": "25.20.01.17"}, []),
        ("7.1.1", {"driver_store": "32.0.22001.17002"}, []),
        ("7.1.1", {"driver_release": "26.10.1"}, []),
        ("7.1.1", {"driver_package": "25.10.45.29"}, ["windows-driver"]),
        ("7.1.1", {"driver_store": "32.0.32015.7029"}, ["windows-driver"]),
        ("7.2.1", {"driver_release": "26.10.1"}, ["windows-driver"]),
        ("7.2.1", {"driver_store": "32.0.32015.7029"}, []),
    ],
)
def test_windows_drivers_compare_like_with_like(rocm, driver, expected):
    gpus = (Gpu(gfx="gfx1036", driver_store="31.0.1.1"), Gpu(gfx="gfx1100", **driver))
    assert (
        kinds(cell_findings(Host(name="pc", os="windows", gpus=gpus), cell(rocm, "stable", os="windows"), None))
        == expected
    )


def test_a_python_without_wheels_until_a_lock_proves_otherwise():
    windows, old = Host(name="pc", os="windows"), cell("7.2.1", "stable", os="windows", python="3.13")
    assert kinds(cell_findings(windows, old, None)) == ["python-without-wheels"]
    assert cell_findings(windows, old, Lock(cell="cell", release="7.2.1", layout="flat")) == ()


def test_disk(root, monkeypatch):
    assert disk_finding(10, 10, Path("cache")) is None
    assert kinds([disk_finding(9, 10, Path("cache"))]) == ["disk-full!"]
    sysroot(root, "gfx1100")
    monkeypatch.setattr(facts, "free_disk", lambda _: 10**9)
    assert kinds(host().findings) == ["disk-full"]


def test_free_disk_of_a_folder_that_is_not_there_yet(tmp_path):
    assert 0 < facts.describe_host(tmp_path / "a/b").free_disk_bytes <= shutil.disk_usage(tmp_path).total
    assert not (tmp_path / "a").exists()
