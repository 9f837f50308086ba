"""The text of `doctor`: a host's facts, and its findings with their fixes."""

from __future__ import annotations

from rocm_matrix.records.host import Gpu, Host
from rocm_matrix.text import human_size


def describe(host: Host) -> str:
    """Write out a host for people."""
    facts = {
        "Host": f"{host.name} ({_system(host)})",
        "Driver": host.driver or "none found",
        "System ROCm": f"{host.system_rocm} in {host.rocm_path}" if host.system_rocm else "none found",
        "Python": host.python,
        "Free disk": "unknown" if host.free_disk_bytes is None else human_size(host.free_disk_bytes),
    }
    for number, gpu in enumerate(host.gpus):
        facts[f"GPU {number}"] = _gpu(gpu)
    if not host.gpus:
        facts["GPU"] = "no AMD GPU"
    lines = [f"{label:<13}{value}" for label, value in facts.items()]
    lines += [f"{name}={value}" for name, value in host.env.items()]
    for finding in host.findings:
        lines += ["", f"{finding.severity}: {finding.message}", f"  Fix: {finding.fix}"]
    if not host.findings:
        lines += ["", "Nothing wrong was found."]
    return "\n".join(lines)


def _system(host: Host) -> str:
    parts = [host.os]
    if host.kernel:
        parts.append(host.kernel)
    if host.wsl:
        parts.append("WSL")
    if host.container:
        parts.append("in a container")
    return ", ".join(parts)


def _gpu(gpu: Gpu) -> str:
    parts = [gpu.gfx or "unknown target"]
    if gpu.name:
        parts.append(gpu.name)
    if gpu.memory_bytes:
        parts.append(human_size(gpu.memory_bytes))
    if gpu.integrated is not None:
        parts.append("integrated" if gpu.integrated else "discrete")
    if gpu.partitions > 1:
        parts.append(f"one of {gpu.partitions} partitions")
    if gpu.firmware:
        parts.append(f"firmware {gpu.firmware}")
    if gpu.render_access in ("missing", "denied"):
        parts.append(f"not usable: {gpu.render_node} is {gpu.render_access}")
    return ", ".join(parts)
