"""Snapshots of hosts, for ROCM_MATRIX_SYSROOT."""

import sys
from pathlib import Path

NODES = "sys/class/kfd/kfd/topology/nodes"


def put(folder, name, text=""):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def sysroot(folder, *gfx, kfd=True):
    """A Linux host with these GPUs, in order; None is one of unknown target. `kfd=False` leaves out /dev/kfd."""
    put(folder, f"{NODES}/0/properties", "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n")
    for number, target in enumerate(gfx, 1):
        version = int(target[3:-2]) * 10000 + int(target[-2], 16) * 100 + int(target[-1], 16) if target else 0
        node = {
            "cpu_cores_count": 0,
            "simd_count": 80,
            "gfx_target_version": version,
            "vendor_id": 0x1002,
            "location_id": number << 8,
            "drm_render_minor": 127 + number,
        }
        put(folder, f"{NODES}/{number}/properties", "".join(f"{name} {value}\n" for name, value in node.items()))
        put(folder, f"{NODES}/{number}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {16 << 30}\n")
        put(folder, f"dev/dri/renderD{127 + number}").chmod(0o666)
    if kfd:
        put(folder, "dev/kfd").chmod(0o666)
    return folder


def wsl_sysroot(folder):
    put(folder, "dev/dxg")
    put(folder, "proc/sys/kernel/osrelease", "6.6.0-microsoft-standard-WSL2\n")
    return folder


def program(folder, name, code):
    """A stand-in for one of the host's programs, which runs this Python code. Put `folder` on PATH."""
    if sys.platform == "win32":
        script = put(folder, f"{name}.code", code)
        return put(folder, f"{name}.cmd", f'@"{sys.executable}" "{script}" %*\n')
    path = put(folder, name, f"#!{sys.executable}\n{code}\n")
    path.chmod(0o755)
    return path
