"""The GPUs in the output of AMD's programs. Text that is cut short or is an error message gives fewer, or none."""

from __future__ import annotations

import re

from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.host import Gpu


def field(block: str, name: str) -> str:
    """The value on the first `name: value` line."""
    found = re.search(rf"^[ \t]*{re.escape(name)}[ \t]*:(.*)$", block, re.MULTILINE)
    return found[1].strip()[:128] if found else ""


def _target(text: str) -> str | None:
    name = text.partition(":")[0]
    return name if is_amd(name) else None


def read_rocminfo(text: str) -> list[Gpu]:
    """An agent's name is indented by two spaces at most; the names of its ISAs lie deeper."""
    gpus = []
    for agent in re.split(r"^ {0,2}(?=Name:)", text, flags=re.MULTILINE)[1:]:
        gfx = _target(field(agent, "Name"))
        if (field(agent, "Device Type") or (gfx and "GPU")) != "GPU":
            continue
        pool = re.search(r"^[ \t]*Size:[ \t]*([0-9]{1,15})\(\w{1,20}\) KB", agent, re.MULTILINE)
        chip = re.search(r"\(0x([0-9a-f]{4})\)", field(agent, "Chip ID"))
        gpus.append(
            Gpu(
                gfx=gfx,
                name=field(agent, "Marketing Name") or None,
                integrated=True if "APU" in field(agent, "Memory Properties") else None,
                memory_bytes=int(pool[1]) << 10 if pool else None,
                source="rocminfo",
                device_id=chip[1] if chip else None,
            )
        )
    return gpus


def read_hipinfo(text: str) -> list[Gpu]:
    gpus = []
    for device in re.split(r"^device#", text, flags=re.MULTILINE):
        if not (arch := field(device, "gcnArchName")):
            continue
        memory = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) GB", field(device, "totalGlobalMem"))
        gpus.append(
            Gpu(
                gfx=_target(arch),
                name=field(device, "Name") or None,
                integrated={"0": False, "1": True}.get(field(device, "isIntegrated")),
                memory_bytes=int(float(memory[1]) * 2**30) if memory else None,
                source="hipInfo",
            )
        )
    return gpus


def read_amd_smi(text: str) -> list[Gpu]:
    """`amd-smi static`, as text or as JSON: without quotes and commas, the two have the same lines."""
    lines = re.sub(r'[",{}\[\]]', "\n", text.replace('": "', ": ")).replace("\r", "")
    gpus = []
    for asic in re.split(r"(?i)market_name(?=:)", lines)[1:]:
        device = re.fullmatch(r"0x([0-9a-f]{4})", field(asic.lower(), "device_id"))
        name = field(f"name{asic}", "name")
        gpus.append(
            Gpu(
                gfx=_target(field(asic.lower(), "target_graphics_version")),
                name=None if name in ("", "N/A") else name,
                source="amd-smi",
                device_id=device[1] if device else None,
            )
        )
    return gpus


def read_arch_list(text: str) -> list[Gpu]:
    """amdgpu-arch, offload-arch and rocm_agent_enumerator print a line per GPU. The last calls the CPU gfx000."""
    targets = (_target(words[0]) for line in text.splitlines() if (words := line.split()))
    return [Gpu(gfx=gfx, source="amdgpu-arch") for gfx in targets if gfx]
