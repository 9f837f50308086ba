"""Each known fault of a host is planted, and is not found on a host that differs only in that."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_matrix.diagnosis.signatures import load_kinds
from rocm_matrix.host import windows
from rocm_matrix.host.findings import known_faults
from rocm_matrix.results.host import Gpu, Host
from support import on_linux
from support.hosts import NODES, put, sysroot, wsl_sysroot

DEVICE = "sys/class/drm/renderD128/device"
KERNEL = "proc/sys/kernel/osrelease"
GIB = 2**30
SOUND_STRIX_HALO = {
    KERNEL: "6.18.7-arch1-1",
    "sys/module/amdgpu/initstate": "live",
    "proc/meminfo": f"MemTotal:       {128 * 2**20} kB",
    f"{DEVICE}/fw_version/mes_fw_version": "0x00000080",
    f"{DEVICE}/mem_info_vram_total": GIB // 2,
    f"{DEVICE}/mem_info_gtt_total": 110 * GIB,
}
LARGE_CARVE_OUT = {
    "proc/meminfo": f"MemTotal: {31 * 2**20} kB",
    f"{DEVICE}/mem_info_vram_total": 96 * GIB,
    f"{DEVICE}/mem_info_gtt_total": 15 * GIB,
}


def strix_halo(root, changes):
    sysroot(root, "gfx1151")
    for name, text in (SOUND_STRIX_HALO | changes).items():
        put(root, name, f"{text}\n")


@on_linux
@pytest.mark.parametrize(
    ("changes", "words", "source"),
    [
        ({f"{DEVICE}/fw_version/mes_fw_version": "0x00000083"}, "MES firmware 0x83", "issues/5724"),
        ({"sys/module/amdgpu/version": "6.16.13"}, "amdgpu-dkms 6.16.13", "issues/6146"),
        ({KERNEL: "6.17.0-20-generic"}, "Kernel 6.17.0-20-generic does not", "issues/2991"),
        ({KERNEL: "6.14.0-33-generic", **LARGE_CARVE_OUT}, "only the gfx1151's 16.1 GB", "issues/5444"),
        ({f"{DEVICE}/mem_info_gtt_total": 64 * GIB}, "ttm.pages_limit=29474816", "issues/5595"),
    ],
)
def test_a_strix_halo_fault_is_a_warning_with_its_value_and_source(root, host, changes, words, source):
    strix_halo(root, changes)
    (finding,) = [finding for finding in host().findings if source in finding.fix]
    assert finding.severity == "warning"
    assert words in f"{finding.message} {finding.fix}"


@on_linux
@pytest.mark.parametrize("changes", [{}, {KERNEL: "6.14.0-1018-oem"}, LARGE_CARVE_OUT])
def test_a_sound_strix_halo_has_no_finding(root, host, changes):
    strix_halo(root, changes)
    assert host().findings == ()


@on_linux
def test_an_older_kernel_with_the_fix_backported_has_no_finding(root, host):
    strix_halo(root, {KERNEL: "6.17.0-30-generic"})
    node = root / NODES / "1/properties"
    node.write_text(node.read_text("utf-8") + "cwsr_size 19185664\n", "utf-8")
    assert host().findings == ()


@on_linux
def test_strix_halos_faults_are_not_those_of_other_gpus(root, host):
    strix_halo(root, {f"{DEVICE}/fw_version/mes_fw_version": "0x00000083", "sys/module/amdgpu/version": "6.16.13"})
    sysroot(root, "gfx1100")
    assert host().findings == ()


@on_linux
@pytest.mark.parametrize(
    ("name", "bad", "good", "kind"),
    [
        (f"{DEVICE}/iommu_group/type", "DMA-FQ", "identity", "iommu"),
        ("proc/sys/kernel/numa_balancing", "1", "0", "numa-balancing"),
    ],
)
def test_faults_of_a_node(root, host, name, bad, good, kind):
    put(sysroot(root, "gfx942", "gfx942"), name, bad)
    assert [finding.kind for finding in host().findings] == [kind]
    put(root, name, good)
    assert host().findings == ()


@on_linux
def test_wsl_without_librocdxg(root, host):
    def kinds():
        wsl = replace(host(), gpus=(Gpu(gfx="gfx1201", source="adapter"),))
        return [finding.kind for finding in known_faults.findings(wsl, Path("cache"))]

    wsl_sysroot(root)
    assert kinds() == ["wsl-setup"]
    put(root, "opt/rocm/.info/version", "7.2.1")
    put(root, "opt/rocm/lib/librocdxg.so.1")
    assert kinds() == []


@pytest.mark.parametrize(
    ("policy", "folder", "expected"),
    [
        (0, "C:/venvs", []),
        (2, "C:/venvs", []),
        (1, "C:/venvs", ["blocked-by-windows-policy"]),
        (None, "C:/My {Folder}/venv", ["path-with-space"]),
    ],
)
def test_faults_of_windows(monkeypatch, policy, folder, expected):
    monkeypatch.setattr(windows, "registry_value", lambda *_: policy)
    gpus = (Gpu(gfx="gfx1100"),)
    pc = Host(name="pc", os="windows", gpus=gpus, smart_app_control=windows.smart_app_control_is_on())
    assert [finding.kind for finding in known_faults.findings(pc, Path(folder))] == expected


def test_every_entry_asks_for_facts_that_exist_and_links_its_source():
    facts = known_faults.facts_of(Host(name="pc", os="linux"), Gpu(gfx=None), Path())
    for fault in known_faults.load_known_faults():
        assert set(fault.when) <= set(facts)
        assert fault.message.format_map(facts)
        assert fault.fix.format_map(facts)
        assert fault.sources[0].startswith("https://")
        assert fault.explains in (None, *load_kinds())
