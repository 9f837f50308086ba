"""Show this host's GPUs, driver and ROCm, and what may be wrong with it, each with its fix.

Nothing is changed and the network is not used. The host is also held against the releases of
--rocm, or else those of the default matrix.

examples:
  rocm-matrix doctor
  rocm-matrix doctor --rocm 7.1.1 --python 3.12
  rocm-matrix doctor --json
"""

from __future__ import annotations

import argparse
import json

import msgspec
from msgspec.structs import replace

from rocm_matrix.cli import options
from rocm_matrix.files import cache_root
from rocm_matrix.host.facts import describe_host
from rocm_matrix.host.findings import cell_findings
from rocm_matrix.records.host import Gpu, Host
from rocm_matrix.text import human_size, printable, redact

PARAMETERS = (
    options.JSON.but(help="print the facts, the GPUs and the findings as JSON"),
    options.CACHE.but(help="the folder for downloads and venvs, whose disk is measured"),
    *options.CHOOSING_CELLS,
)


def main(args: argparse.Namespace) -> int:
    host = describe_host(cache_root(args.cache))
    targets = {gpu.gfx for gpu in host.gpus}
    cells = [cell for cell in options.selection(args).cells if args.gfx or cell.gfx in targets or None in targets]
    if not args.python:  # What this Python can install matters to whoever goes on by hand.
        cells += [replace(cell, python=host.python or cell.python) for cell in cells]
    findings = [*host.findings, *(finding for cell in cells for finding in cell_findings(host, cell, None))]
    host = replace(host, findings=tuple(sorted(dict.fromkeys(findings), key=lambda each: each.severity != "error")))
    print(redact(json.dumps(msgspec.to_builtins(host), indent=1) if args.json else printable(_for_people(host))))
    return 0


def _for_people(host: Host) -> str:
    system = [host.os, host.kernel, host.wsl and "WSL", host.container and "in a container"]
    facts = {
        "Host": f"{host.name} ({', '.join(part for part in system if part)})",
        "Driver": host.driver or "none found",
        "System ROCm": f"{host.system_rocm} in {host.rocm_path}" if host.system_rocm else "none found",
        "Python": host.python,
        "Free disk": "unknown" if host.free_disk_bytes is None else human_size(host.free_disk_bytes),
        **({f"GPU {number}": _gpu(gpu) for number, gpu in enumerate(host.gpus)} or {"GPU": "no AMD GPU"}),
    }
    lines = [f"{label:<13}{value}" for label, value in facts.items()]
    lines += [f"{name}={value}" for name, value in host.env.items()]
    for finding in host.findings:
        lines += ["", f"{finding.severity}: {finding.message}", f"  Fix: {finding.fix}"]
    return "\n".join(lines if host.findings else [*lines, "", "Nothing wrong was found."])


def _gpu(gpu: Gpu) -> str:
    parts = [
        gpu.gfx or "unknown target",
        gpu.name,
        human_size(gpu.memory_bytes) if gpu.memory_bytes else None,
        {True: "integrated", False: "discrete", None: None}[gpu.integrated],
        f"one of {gpu.partitions} partitions" if gpu.partitions > 1 else None,
        gpu.firmware and f"firmware {gpu.firmware}",
    ]
    return ", ".join(filter(None, parts))
