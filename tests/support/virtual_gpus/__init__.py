"""Virtual GPUs for the real HIP runtime: a stand-in kernel driver, and a host folder that it and rocm-matrix read."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import hosts

HERE = Path(__file__).parent
TOPOLOGY = "sys/class/kfd/kfd/topology"
#: What ROCr needs of a GPU's node besides what `hosts.sysroot` writes.
GPU_PROPERTIES = {
    "mem_banks_count": 1,
    "caches_count": 2,
    "io_links_count": 1,
    "simd_id_base": 1 << 31,
    "max_waves_per_simd": 16,
    "lds_size_in_kb": 64,
    "wave_front_size": 32,
    "array_count": 4,
    "simd_arrays_per_engine": 2,
    "cu_per_simd_array": 10,
    "simd_per_cu": 2,
    "max_slots_scratch_cu": 32,
    "num_sdma_engines": 2,
    "num_sdma_queues_per_engine": 6,
    "num_cp_queues": 4,
    "max_engine_clk_fcompute": 2000,
    "fw_version": 3000,
    "capability": 0x68738280,
    "num_xcc": 1,
}


def build_driver(folder):
    """Compile the stand-in driver, and return the variables that load it. The test skips where that cannot be done."""
    library = os.environ.get("TESTS_HIP_LIBRARY", "")
    if not Path(library).is_file():
        pytest.skip("needs the HIP runtime: set TESTS_HIP_LIBRARY to a libamdhip64.so, as .ci/run does")
    compiler = shutil.which("cc")
    if compiler is None:
        pytest.skip("needs a C compiler for the stand-in kernel driver")
    # The kernel's KFD header includes libdrm's, but needs only the kernel's types from it.
    hosts.put(folder, "drm/drm.h", "#include <linux/types.h>\n")
    driver = folder / "fake_kfd.so"
    if not driver.exists():
        options = ["-I", folder, "-shared", "-fPIC", "-o", driver]
        subprocess.run([compiler, *options, HERE / "fake_kfd.c", "-ldl"], check=True)
    return {"LD_PRELOAD": str(driver), "HSA_DISABLE_IMAGE": "1", "TESTS_HIP_LIBRARY": library}


def make_host(folder, *targets, compute_units=40, memory=16 << 30):
    """Write a host with these GPUs. The first is KFD's node 1, on PCI bus 1, and so on."""
    hosts.sysroot(folder, *targets)
    hosts.put(folder, "sys/module/amdgpu/initstate", "live\n")
    hosts.put(folder, f"{TOPOLOGY}/generation_id", "1\n")
    _add(folder, "system_properties", {"platform_oem": 0, "platform_id": 0, "platform_rev": 0})
    hosts.put(folder, f"{TOPOLOGY}/nodes/0/gpu_id", "0\n")
    cpu = {"cpu_cores_count": os.cpu_count(), "mem_banks_count": 1, "io_links_count": len(targets)}
    _add(folder, "nodes/0/properties", cpu)
    _add(folder, "nodes/0/mem_banks/0/properties", {"heap_type": 0, "size_in_bytes": 24 << 30})
    for node in range(1, len(targets) + 1):
        _add_gpu(folder, node)
        _add(folder, f"nodes/{node}/properties", {"simd_count": compute_units * GPU_PROPERTIES["simd_per_cu"]})
        _add(folder, f"nodes/{node}/mem_banks/0/properties", {"size_in_bytes": memory})
    return folder


def uuid(node):
    """Give the UUID of a virtual GPU, as the visibility variables take it."""
    return f"GPU-{_unique_id(node):016x}"


def hip_devices(env):
    """List the PCI bus and the target of each device that HIP gives a process with these variables added."""
    command = [sys.executable, "-S", HERE / "hip_devices.py"]
    printed = subprocess.run(command, env=os.environ | env, stdout=subprocess.PIPE, timeout=60, check=True).stdout
    return [tuple(device) for device in json.loads(printed)]


def _unique_id(node):
    return 0xABC0000000000000 + (node << 48)


def _add_gpu(folder, node):
    hosts.put(folder, f"{TOPOLOGY}/nodes/{node}/gpu_id", f"{1000 + node}\n")
    _add(folder, f"nodes/{node}/properties", GPU_PROPERTIES | {"unique_id": _unique_id(node)})
    for level, size in ((1, 32), (2, 4096)):
        cache = {"processor_id_low": 1 << 31, "level": level, "size": size, "cache_line_size": 128, "type": 9}
        _add(folder, f"nodes/{node}/caches/{level - 1}/properties", cache)
    link = {"type": 2, "weight": 20, "flags": 1}
    _add(folder, f"nodes/{node}/io_links/0/properties", link | {"node_from": node, "node_to": 0})
    _add(folder, f"nodes/0/io_links/{node - 1}/properties", link | {"node_from": 0, "node_to": node})


def _add(folder, name, properties):
    """Append to one of KFD's files of names and numbers. A later line overrules an earlier one."""
    path = Path(folder, TOPOLOGY, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{key} {value}\n" for key, value in properties.items())
