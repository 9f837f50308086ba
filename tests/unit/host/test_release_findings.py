"""What a release needs of the host: a system ROCm, a Windows driver, a Python."""

import pytest

from rocm_matrix.host.catalog import host_catalog
from rocm_matrix.host.findings import cell_findings
from rocm_matrix.host.findings.release import missing_rocm_error, needs_missing_rocm
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.results.host import Gpu, Host
from rocm_matrix.results.lock import Lock
from support import on_linux, shared
from support.hosts import put, sysroot

LIGHTWEIGHT = "2.9.1+rocm7.2.0.lw.git7e1940d4"


def cell(rocm, channel="stable", os="linux", python="3.12", **more):
    return Cell(id="cell", rocm=rocm, channel=channel, gfx="gfx1100", os=os, python=python, **more)


def kinds(findings):
    return [finding.kind for finding in findings]


def install_rocm(root, version, libraries=()):
    put(root, "opt/rocm/.info/version", version)
    for name in libraries:
        put(root, f"opt/rocm/lib/{name}.7")


def test_real_version_files(root, host):
    for path in shared("hosts/rocm-version").iterdir():
        put(root, "opt/rocm-7.0/.info/version", path.read_text("utf-8"))
        assert host().system_rocm == path.name[:5]


@on_linux
def test_the_system_rocm_matters_to_flat_sets_only(root, host):
    sysroot(root, "gfx1100")
    assert kinds(cell_findings(host(), cell("7.2"), None)) == ["system-rocm"]
    assert cell_findings(host(), cell("7.11"), None) == ()
    assert cell_findings(host(), cell("7.1", "pytorch"), None) == ()
    install_rocm(root, "7.2.0-43")
    assert cell_findings(host(), cell("7.2"), None) == ()


@on_linux
def test_another_release_of_the_system_rocm_only_warns(root, host):
    install_rocm(sysroot(root, "gfx1100"), "7.2.0-43")
    (finding,) = cell_findings(host(), cell("latest"), Lock(cell="cell", release="7.2.4", layout="flat"))
    assert finding.severity == "warning"
    assert "is 7.2.0, and these wheels are for 7.2.4" in finding.message


@on_linux
def test_only_lightweight_wheels_cannot_do_without_a_system_rocm(root, host):
    sysroot(root, "gfx1100")
    assert needs_missing_rocm(host(), cell("7.2"))
    assert not needs_missing_rocm(host(), cell("6.4.4"))
    assert not needs_missing_rocm(host(), cell("latest"))
    assert not needs_missing_rocm(host(), cell("7.2", "pytorch"))
    assert "Install ROCm 7.2.0" in missing_rocm_error(host(), LIGHTWEIGHT, "7.2.0", {}).fix
    assert missing_rocm_error(host(), "2.9.1+rocm7.0.0.git1234", "7.0.0", {}) is None


@on_linux
@pytest.mark.parametrize(
    ("name", "text", "env"),
    [
        ("opt/rocm/.info/version", "7.1.0", {}),
        ("etc/ld.so.cache", "\0libroctx64.so.4\0/usr/lib/libroctx64.so.4\0", {}),
        ("apps/rocm/lib/libroctx64.so.4", "", {}),
        ("unrelated", "", {"LD_LIBRARY_PATH": "/never/looked/into"}),
    ],
)
def test_a_rocm_in_any_place_counts(root, host, monkeypatch, name, text, env):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/apps/rocm/lib")
    put(sysroot(root, "gfx1100"), name, text)
    assert not needs_missing_rocm(host(), cell("7.2", env=env))
    assert missing_rocm_error(host(), LIGHTWEIGHT, "7.2.0", env) is None


@on_linux
def test_libraries_that_the_loader_does_not_find(root, host, monkeypatch):
    install_rocm(sysroot(root, "gfx1100"), "7.2.0", host_catalog().rocm_libraries)
    (finding,) = cell_findings(host(), cell("7.2"), None)
    assert finding.kind == "missing-library"
    assert finding.fix == "Add /opt/rocm/lib to LD_LIBRARY_PATH."
    for folder in ("/opt/rocm/lib/", "/never/looked/into"):
        assert cell_findings(host(), cell("7.2", env={"LD_LIBRARY_PATH": folder}), None) == ()

    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/lib:/opt/rocm/lib")
    assert cell_findings(host(), cell("7.2"), None) == ()
    (root / "opt/rocm/lib/libMIOpen.so.7").unlink()
    assert "libMIOpen.so" in cell_findings(host(), cell("7.2"), None)[0].message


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
    windows = Host(name="pc", os="windows", gpus=gpus)
    assert kinds(cell_findings(windows, cell(rocm, os="windows"), None)) == expected


def test_a_python_without_wheels_until_a_lock_proves_otherwise():
    windows = Host(name="pc", os="windows")
    too_new = cell("7.2.1", os="windows", python="3.13")
    assert kinds(cell_findings(windows, too_new, None)) == ["python-without-wheels"]
    assert cell_findings(windows, too_new, Lock(cell="cell", release="7.2.1", layout="flat")) == ()
