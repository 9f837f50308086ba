"""The facts of a host, and the findings about its devices and its disk."""

import os
import shutil

import pytest

from rocm_matrix.host import facts, system
from rocm_matrix.host.findings import cell_findings, disk_finding
from rocm_matrix.matrix.cell import Cell
from support import on_linux, shared
from support.hosts import put, sysroot, wsl_sysroot

CELL = Cell(id="cell", rocm="7.14", channel="multi-arch", gfx="gfx1100", os="linux", python="3.12")
CPU_CELL = Cell(id="cell", rocm="none", channel="reference", gfx="cpu", os="linux", python="3.12")
WINDOWS_CELL = Cell(id="cell", rocm="7.14", channel="multi-arch", gfx="gfx1100", os="windows", python="3.12")


def severities(findings):
    return {finding.kind: finding.severity for finding in findings}


@on_linux
def test_a_healthy_host_has_no_finding(root, host):
    sysroot(root, "gfx1100", "gfx1036")
    put(root, "proc/sys/kernel/osrelease", "6.14.0-24-generic\n")
    put(root, "sys/module/amdgpu/version", "6.14.14\n")
    healthy = host()
    assert healthy.kernel == "6.14.0-24-generic"
    assert healthy.driver == "6.14.14"
    assert healthy.kfd == "ok"
    assert not healthy.wsl
    assert not healthy.container
    assert healthy.findings == ()
    assert cell_findings(healthy, CELL, None) == ()


@on_linux
@pytest.mark.parametrize("mode", [0o000, 0o444, 0o222])
def test_a_closed_kfd_stops_amd_cells_only(root, host, mode):
    (sysroot(root, "gfx1100") / "dev/kfd").chmod(mode)
    assert severities(host().findings) == {"gpu-access-denied": "error"}
    assert cell_findings(host(), CELL, None) == host().findings
    assert cell_findings(host(), CPU_CELL, None) == ()
    assert cell_findings(host(), WINDOWS_CELL, None) == ()


@on_linux
def test_the_missing_group_is_named(root, host, monkeypatch):
    kfd = sysroot(root, "gfx1100") / "dev/kfd"
    kfd.chmod(0o660)
    monkeypatch.setattr(system.os, "geteuid", lambda: kfd.stat().st_uid + 1)
    assert host().findings == ()
    monkeypatch.setattr(system, "in_group", lambda _: False)
    assert f"belongs to the group {kfd.group()}" in host().findings[0].fix


@on_linux
def test_no_kfd(root, host):
    assert severities(host().findings) == {"gpu-not-found": "warning"}
    sysroot(root, "gfx1100", kfd=False)
    assert severities(host().findings) == {"gpu-not-found": "error"}
    put(root, ".dockerenv")
    assert severities(host().findings) == {"gpu-access-denied": "error"}
    assert "--device /dev/kfd" in cell_findings(host(), CELL, None)[0].fix


@on_linux
def test_wsl_needs_no_kfd(root, host):
    put(wsl_sysroot(root), "proc/sys/kernel/osrelease", shared("hosts/wsl/kernel-release.txt").read_text("utf-8"))
    assert host().wsl
    assert severities(host().findings) == {"unknown-target": "warning"}
    assert cell_findings(host(), CELL, None) == ()


@on_linux
def test_render_nodes_warn_only_if_none_opens(root, host):
    sysroot(root, "gfx942", "gfx942")
    (root / "dev/dri/renderD128").chmod(0)
    assert host().findings == ()
    (root / "dev/dri/renderD129").unlink()
    assert severities(host().findings) == {"gpu-access-denied": "warning"}


def test_a_small_disk_warns_until_a_lock_gives_the_size(root, host, monkeypatch):
    assert disk_finding(10, 10, root) is None
    assert disk_finding(9, 10, root).severity == "error"
    sysroot(root, "gfx1100")
    monkeypatch.setattr(facts, "free_disk", lambda _: 10**9)
    assert severities(host().findings) == {"disk-full": "warning"}


def test_free_disk_of_a_folder_that_is_not_there_yet(tmp_path):
    assert 0 < facts.describe_host(tmp_path / "a/b", os.environ).free_disk_bytes <= shutil.disk_usage(tmp_path).total
    assert not (tmp_path / "a").exists()
