import os
import shutil
import subprocess

import psutil
import pytest

from rocm_matrix.host import detect, programs, system, windows
from rocm_matrix.host import visibility as override
from rocm_matrix.host.detect import detect_gpus, host_targets
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.results.host import Gpu
from rocm_matrix.util.errors import UsageError
from support import shared
from support.hosts import NODES, program, put, sysroot, wsl_sysroot


def targets():
    return [gpu.gfx for gpu in detect_gpus()]


def pci(root, address, vendor, device, kind):
    for name, value in {"vendor": vendor, "device": device, "class": kind}.items():
        put(root, f"sys/bus/pci/devices/{address}/{name}", f"{value}\n")


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ("gfx90a-mi210-x8", [("gfx90a", False)] * 8),
        ("gfx900-old-kernel", [("gfx900", False)]),
        ("gfx1201-plus-gfx1036", [("gfx1201", False), ("gfx1036", True)]),
    ],
)
def test_real_topologies(root, tree, expected):
    shutil.copytree(shared(f"hosts/kfd/{tree}/nodes"), root / NODES, copy_function=shutil.copyfile)
    gpus = detect_gpus()
    assert [(gpu.gfx, gpu.integrated) for gpu in gpus] == expected
    assert {gpu.partitions for gpu in gpus} == {1}


@pytest.mark.parametrize("name", ["gfx1032", "gfx1102", "gfx942-mi300x", "gfx950-mi350x", "gfx1151.excerpt"])
def test_real_nodes(root, name):
    put(root, f"{NODES}/1/properties", shared(f"hosts/kfd/single-nodes/{name}.properties").read_text("utf-8"))
    (gpu,) = detect_gpus()
    assert name.startswith(gpu.gfx)
    assert gpu.integrated is (gpu.gfx == "gfx1151")


def test_every_target_agrees_with_amds_own_reading(root):
    bootstrap = pytest.importorskip("rocm_bootstrap")
    names = list(load_catalog().targets)
    sysroot(root, *names)
    assert targets() == names  # More than ten, so the nodes must sort as numbers.
    for number, name in enumerate(names, 1):
        words = (root / NODES / str(number) / "properties").read_text("utf-8").split()
        assert bootstrap.parse_gfx_target_version(int(words[words.index("gfx_target_version") + 1])).name == name


def test_partitions_name_memory_and_firmware(root):
    for number in range(1, 5):
        node = f"simd_count 304\ngfx_target_version 90402\nlocation_id {0x2600 + number}\nfw_version 192\n"
        put(root, f"{NODES}/{number}/properties", f"{node}drm_render_minor {127 + number}\n")
    put(root, f"{NODES}/1/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 4096\n")
    put(root, "sys/class/drm/renderD128/device/product_name", "Card \x1b[2JOne\n")
    put(root, "sys/class/drm/renderD128/device/fw_version/mes_fw_version", "0x00000083\n")
    first, *others = detect_gpus()
    assert first.name == "Card One"
    assert first.memory_bytes == 4096
    assert first.firmware == "mec 192, mes 0x00000083"
    assert first.partitions == 4
    assert first.integrated is None
    assert len(others) == 3


def test_a_gpu_without_a_target_is_unknown_not_absent(root):
    assert targets() == []
    pci(root, "a", "0x10de", "0x2330", "0x030200")
    pci(root, "b", "0x1002", "0xab30", "0x040300")
    assert targets() == []
    pci(root, "c", "0x1002", "0xffff", "0x030000")
    pci(root, "d", "0x1002", "0x74a1", "0x120000")
    assert targets() == [None, "gfx942"]
    sysroot(root, None)
    assert targets() == [None]


def test_nodes_that_a_container_may_not_read(root):
    sysroot(root, "gfx942", "gfx942")
    put(root, f"{NODES}/1/properties")
    assert targets() == ["gfx942"]
    put(root, f"{NODES}/2/properties")
    assert targets() == [None, None]


def test_native_linux_starts_no_program_and_ignores_the_override(root, monkeypatch):
    sysroot(root, "gfx1031")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a program was started"))
    assert targets() == ["gfx1031"]


def test_a_mistyped_snapshot_is_refused(root):
    root.rmdir()
    with pytest.raises(UsageError, match=r"ROCM_MATRIX_SYSROOT.*is not a folder"):
        detect_gpus()


def test_wsl_is_unknown_until_rocminfo_tells(root, tmp_path, monkeypatch):
    wsl_sysroot(root)
    assert targets() == [None]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    listing = str(shared("hosts/rocminfo/wsl-gfx1100.txt"))
    code = f"import os\nassert 'HSA_OVERRIDE_GFX_VERSION' not in os.environ\nprint(open({listing!r}).read())\nexit(1)"
    program(tmp_path / "bin", "rocminfo", code)
    assert targets() == ["gfx1100"]


def test_a_program_that_hangs_is_ended(root, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "DEADLINE_SECONDS", 0.2)
    program(tmp_path / "bin", "rocminfo", "import time\ntime.sleep(600)")
    wsl_sysroot(root)
    before = psutil.Process().children()
    assert targets() == [None]
    assert psutil.Process().children() == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_in_a_snapshot_is_not_waited_for(root):
    (root / NODES / "1").mkdir(parents=True)
    os.mkfifo(root / NODES / "1/properties")
    assert targets() == [None]


@pytest.mark.parametrize(("adapters", "expected"), [(None, [None]), ([], []), ([Gpu(gfx="gfx1100")], ["gfx1100"])])
def test_wsl_asks_windows_whose_gpu_it_is(root, monkeypatch, adapters, expected):
    monkeypatch.setattr(detect, "host_os", lambda: "linux")
    monkeypatch.setattr(system, "snapshot", lambda: None)
    monkeypatch.setattr(system, "root", lambda: wsl_sysroot(root))
    monkeypatch.setattr(programs, "ask", lambda *_, **__: "")
    monkeypatch.setattr(windows, "adapter_gpus", lambda: adapters)
    assert targets() == expected


def test_windows_joins_hipinfo_cim_and_the_registry(root, tmp_path, monkeypatch):
    monkeypatch.delenv("ROCM_MATRIX_SYSROOT")
    monkeypatch.delenv("HIP_PATH", raising=False)
    monkeypatch.setattr(detect, "host_os", lambda: "windows")
    registry = [
        {"DriverDesc": "AMD Radeon RX 6600", "MatchingDeviceId": r"PCI\VEN_1002&DEV_73FF"},
        {"DriverDesc": "AMD Radeon RX 7900 XTX", "ReleaseVersion": "25.20.01.17-251101a"},
    ]
    monkeypatch.setattr(windows, "registry_adapters", list)
    monkeypatch.setattr(windows, "cim_adapters", list)
    assert targets() == [None]
    monkeypatch.setattr(windows, "registry_adapters", lambda: registry)
    assert targets() == ["gfx1032", "gfx1100"]
    _, _, *rows = shared("hosts/windows/videocontroller-table-7900xtx-raphael.txt").read_text("utf-8").splitlines()
    as_list = [f"Name : {row[:23]}\nVideoProcessor : {row[48:86]}\nDriverVersion : {row[87:]}\n" for row in rows]
    monkeypatch.setattr(windows, "cim_adapters", lambda: windows.read_cim("\n".join(as_list)))
    assert targets() == ["gfx1036", "gfx1100"]  # The RX 6600 is no longer plugged in.
    listing = str(shared("hosts/hipinfo/gfx1036-first-then-gfx1100.txt"))
    program(tmp_path / "bin", "hipInfo", f"print(open({listing!r}).read())")
    _, card = detect_gpus()
    assert card.source == "hipInfo"
    assert card.driver_package == "25.20.01.17"
    assert card.driver_store == "31.0.24019.1006"


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        (["gfx1036", "gfx1100"], ("gfx1100",)),
        (["gfx1036", "gfx942"], ("gfx942",)),
        (["gfx1151"], ("gfx1151",)),
        (["gfx1151", None], ("gfx1151",)),
        (["gfx90a", "gfx90a", "gfx1300"], ("gfx90a", "gfx1300")),
        ([None], ()),
    ],
)
def test_host_targets(root, present, expected):
    sysroot(root, *present)
    assert host_targets(detect_gpus()) == expected


def test_windows_ignores_an_override(monkeypatch):
    env = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}
    monkeypatch.setattr(override, "host_os", lambda: "linux")
    assert override.override_target(env) == "gfx1030"
    monkeypatch.setattr(override, "host_os", lambda: "windows")
    assert override.override_target(env) is None
