"""Asking AMD's programs about the GPUs. Output that is cut short, or is an error message, gives no GPU."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.host.visibility import gpu_variables
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.results.host import Gpu
from rocm_matrix.util.text import decode, first_group, printable

DEADLINE_SECONDS = 15.0
# An agent's name is indented by two spaces at most. The names of its instruction sets lie deeper.
_AGENT_START = re.compile(r"^ {0,2}(?=Name:)", re.MULTILINE)
_POOL_KILOBYTES = re.compile(r"^[ \t]*Size:[ \t]*([0-9]{1,15})\(\w{1,20}\) KB", re.MULTILINE)
_GIGABYTES = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) GB")
_DEVICE_ID = re.compile(r"0x([0-9a-f]{4})\b")
_INTEGRATED_BY_FLAG = {"0": False, "1": True}


def ask(name: str, *arguments: str, folders: Sequence[Path] = ()) -> str:
    """Run a program from the PATH or from `folders`, and return what it prints before its deadline.

    The exit status is ignored, since hipInfo can list a GPU and then fail. A program that is not there prints nothing.
    """
    from rocm_matrix.util import process  # Listing the cells of a Linux host needs neither this nor psutil.

    search_path = [os.environ.get("PATH", os.defpath), *map(str, folders)]
    program = shutil.which(name, path=os.pathsep.join(search_path))
    if program is None:
        return ""
    # These would make it describe another target, or only some of the GPUs.
    misleading = gpu_variables(os.environ)
    env = {variable: value for variable, value in os.environ.items() if variable not in misleading}
    try:
        captured = process.capture([program, *arguments], env=env, timeout=DEADLINE_SECONDS)
    except OSError:
        return ""
    return printable(decode(captured.stdout))


def field(block: str, name: str) -> str:
    """Give the value on the first `name: value` line."""
    line = re.search(rf"^[ \t]*{re.escape(name)}[ \t]*:(.*)$", block, re.MULTILINE)
    if line is None:
        return ""
    return line[1].strip()[:128]


def read_rocminfo(text: str) -> list[Gpu]:
    """Read the output of `rocminfo`, also after `grep` has dropped most of its lines."""
    gpus = []
    for agent in _AGENT_START.split(text)[1:]:
        gfx = _target(field(agent, "Name"))
        device_type = field(agent, "Device Type")
        is_gpu = device_type == "GPU" or (gfx and not device_type)
        if not is_gpu:
            continue
        gpu = Gpu(
            gfx=gfx,
            name=field(agent, "Marketing Name") or None,
            integrated="APU" in field(agent, "Memory Properties") or None,
            memory_bytes=_in_bytes(first_group(_POOL_KILOBYTES, agent), 2**10),
            source="rocminfo",
            device_id=first_group(_DEVICE_ID, field(agent, "Chip ID")),
        )
        gpus.append(gpu)
    return gpus


def read_hipinfo(text: str) -> list[Gpu]:
    """Read the output of `hipInfo`."""
    gpus = []
    for device in re.split(r"^device#", text, flags=re.MULTILINE):
        architecture = field(device, "gcnArchName")
        if not architecture:
            continue
        gpu = Gpu(
            gfx=_target(architecture),
            name=field(device, "Name") or None,
            integrated=_INTEGRATED_BY_FLAG.get(field(device, "isIntegrated")),
            memory_bytes=_in_bytes(first_group(_GIGABYTES, field(device, "totalGlobalMem")), 2**30),
            source="hipInfo",
        )
        gpus.append(gpu)
    return gpus


def read_amd_smi(text: str) -> list[Gpu]:
    """Read the output of `amd-smi static`."""
    gpus = []
    for asic in re.split(r"(?i)market_name(?=:)", text)[1:]:
        name = field(f"name{asic}", "name")
        gpu = Gpu(
            gfx=_target(field(asic.lower(), "target_graphics_version")),
            name=None if name in ("", "N/A") else name,
            source="amd-smi",
            device_id=first_group(_DEVICE_ID, field(asic.lower(), "device_id")),
        )
        gpus.append(gpu)
    return gpus


def read_arch_list(text: str) -> list[Gpu]:
    """Read a line per GPU, as amdgpu-arch, offload-arch and rocm_agent_enumerator print. The CPU is gfx000."""
    gpus = []
    for first_word in re.findall(r"^[ \t]*(\S+)", text, re.MULTILINE):
        gfx = _target(first_word)
        if gfx:
            gpus.append(Gpu(gfx=gfx, source="amdgpu-arch"))
    return gpus


def _target(text: str) -> str | None:
    name = text.partition(":")[0]
    return name if is_amd(name) else None


def _in_bytes(number: str | None, unit: int) -> int | None:
    if number is None:
        return None
    return int(float(number) * unit)
