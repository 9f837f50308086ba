import os
import random

import msgspec
import pytest

from rocm_matrix.host.catalog import host_catalog, identified
from rocm_matrix.host.facts import describe_host
from rocm_matrix.host.programs import read_amd_smi, read_arch_list, read_hipinfo, read_rocminfo
from rocm_matrix.host.windows import amd_gpus, read_cim
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.results.host import Gpu, Host
from support import shared
from support.hosts import NODES, put

READERS = {
    "rocminfo": read_rocminfo,
    "hipinfo": read_hipinfo,
    "amd-smi": read_amd_smi,
    "arch-tools": read_arch_list,
    "windows": lambda text: amd_gpus(read_cim(text)),
}
#: A star marks an integrated GPU.
EXPECTED = {
    "rocminfo/gfx1100-plus-raphael-igpu.txt": "gfx1100 gfx1036*",
    "rocminfo/gfx1151-with-npu.txt": "gfx1151*",
    "rocminfo/wsl-gfx1100.txt": "gfx1100",
    "rocminfo/gfx1031-laptop-plus-gfx90c.excerpt.txt": "gfx1031 gfx90c*",
    "rocminfo/gfx942-mi325x.excerpt.txt": "gfx942",
    "rocminfo/gfx90a-x2.grep.txt": "gfx90a gfx90a",
    "rocminfo/gfx1201-plus-gfx1151.grep.txt": "gfx1201 gfx1151*",
    "hipinfo/gfx1036-first-then-gfx1100.txt": "gfx1036* gfx1100",
    "hipinfo/gfx1201-then-gfx1036.txt": "gfx1201 gfx1036*",
    "hipinfo/gfx1031.txt": "gfx1031",
    "hipinfo/gfx1010-xnack-then-gfx1150.txt": "gfx1010 gfx1150*",
    "hipinfo/gfx1151.excerpt.txt": "gfx1151*",
    "amd-smi/static-gfx950.excerpt.txt": "gfx950",
    "amd-smi/static-780m-no-target-field.excerpt.txt": "gfx1103*",
    "arch-tools/amdgpu-arch-gfx1103.txt": "gfx1103*",
    "arch-tools/amdgpu-arch-gfx90a.txt": "gfx90a",
    "arch-tools/rocm_agent_enumerator-gfx1201-gfx1036.txt": "gfx1201 gfx1036*",
    "arch-tools/offload-arch-2021-verbose.txt": "gfx906 gfx900",
    "windows/videocontroller-list-two-driver-versions.txt": "gfx1101 None",
}


def files(folder):
    """Leave out JSON and tables, which are never asked for."""
    found = sorted(path for path in shared(f"hosts/{folder}").rglob("*") if path.is_file())
    return [path for path in found if path.suffix != ".json" and "-table-" not in path.name]


def damaged(text, chance):
    junk = ["", "\0", "\n", ":", "9" * 5000, "\u0663", "-- --\n", "Name:", "device#", "gfx", "-1", " " * 300, "\r"]
    for _ in range(chance.randint(1, 8)):
        start = chance.randrange(len(text) + 1)
        text = text[:start] + chance.choice(junk) + text[start + chance.choice([0, 1, 9, 500, len(text)]) :]
    return text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("folder", READERS)
def test_real_output(folder, newline):
    for path in files(folder):
        gpus = map(identified, READERS[folder](path.read_text("utf-8").replace("\n", newline)))
        found = " ".join(f"{gpu.gfx}{'*' if gpu.integrated else ''}" for gpu in gpus)
        assert found == EXPECTED.get(f"{folder}/{path.name}", ""), path.name


def test_names_and_memory():
    (wsl,) = read_rocminfo(shared("hosts/rocminfo/wsl-gfx1100.txt").read_text("utf-8"))
    assert wsl.name == "AMD Radeon RX 7900 XTX"
    assert wsl.memory_bytes == 25105384 * 1024
    card, _ = read_hipinfo(shared("hosts/hipinfo/gfx1201-then-gfx1036.txt").read_text("utf-8"))
    assert card.name == "AMD Radeon AI PRO R9700"
    assert round(card.memory_bytes / 2**30) == 32


def test_driver_numbers():
    lines = shared("hosts/windows/registry-releaseversion.txt").read_text("utf-8").splitlines()
    gpus = amd_gpus([{"DriverDesc": "AMD Radeon", "ReleaseVersion": line} for line in lines])
    assert [gpu.driver_package for gpu in gpus] == ["25.10.45.11", "25.10.45.29"]
    listed = read_cim(shared("hosts/windows/videocontroller-list-two-driver-versions.txt").read_text("utf-8"))
    assert [gpu.driver_store for gpu in amd_gpus(listed)] == ["32.0.32015.7029", "32.0.21045.16010"]


def test_other_vendors_and_virtual_adapters_are_left_out():
    others = [
        {"DriverDesc": "NVIDIA GeForce RTX 4090", "MatchingDeviceId": r"pci\ven_10de&dev_2684"},
        {"DriverDesc": "AMD Virtual Display", "MatchingDeviceId": r"ROOT\DISPLAY\0000"},
        {"DriverDesc": "Microsoft Hyper-V Video", "MatchingDeviceId": None},
    ]
    assert amd_gpus(others) == []


@pytest.mark.parametrize(
    ("name", "gfx"),
    [
        ("RX 6800 XT", "gfx1030"),
        ("RX 6800M", "gfx1031"),
        ("RX 6800S", None),
        ("Radeon(TM) 8060S Graphics", "gfx1151"),
        ("Radeon(TM) 840M Graphics", "gfx1152"),
        ("Radeon 760M Graphics", "gfx1103"),
        ("Radeon PRO W7700", "gfx1101"),
        ("Radeon PRO W6800", "gfx1030"),
        ("Radeon RX 6400", "gfx1034"),
    ],
)
def test_a_name_is_matched_by_whole_words(name, gfx):
    assert identified(Gpu(gfx=None, name=f"AMD {name}")).gfx == gfx


def test_what_the_host_says_beats_the_catalog():
    assert identified(Gpu(gfx="gfx1101", device_id="744c")) == Gpu(gfx="gfx1101", device_id="744c", integrated=False)
    assert {device.gfx for device in host_catalog().devices.values()} <= set(load_catalog().targets)


@pytest.mark.parametrize("folder", READERS)
def test_damaged_output_gives_valid_gpus_or_none(folder):
    chance = random.Random(4)
    for path in files(folder) * 60:
        for gpu in READERS[folder](damaged(path.read_text("utf-8"), chance)):
            assert gpu.gfx is None or is_amd(gpu.gfx)
            assert msgspec.json.decode(msgspec.json.encode(identified(gpu)), type=Gpu) == identified(gpu)


def test_a_damaged_snapshot_gives_a_valid_host(tmp_path):
    chance = random.Random(4)
    for path in files("kfd") * 15:
        for name in (f"{NODES}/1/properties", f"{NODES}/1/mem_banks/0/properties"):
            put(tmp_path / "sysroot", name, damaged(path.read_text("utf-8"), chance))
        put(tmp_path / "sysroot", "opt/rocm/.info/version", damaged("7.2.0-43", chance))
        host = describe_host(tmp_path, os.environ)
        assert all(gpu.gfx is None or is_amd(gpu.gfx) for gpu in host.gpus)
        assert msgspec.json.decode(msgspec.json.encode(host), type=Host) == host
