"""Show this host's GPUs, driver and ROCm, and what may be wrong with it, each with its fix.

Nothing is changed and the network is not used. The host is also checked against the releases of
--rocm, or else those of the default matrix.

examples:
  rocm-matrix doctor
  rocm-matrix doctor --rocm 7.1.1 --python 3.12
  rocm-matrix doctor --json
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from rocm_matrix.cli import options
from rocm_matrix.host.facts import describe_host
from rocm_matrix.host.findings import cell_findings
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.report.terminal import fitted
from rocm_matrix.results.host import Gpu, Host
from rocm_matrix.util.files import cache_root
from rocm_matrix.util.redaction import redact
from rocm_matrix.util.text import human_size, printable

PARAMETERS = (
    options.JSON.but(help="print the facts, the GPUs and the findings as JSON"),
    options.CACHE.but(help="the folder for downloads and venvs, whose disk is measured"),
    *options.CHOOSING_CELLS,
)


def main(args: argparse.Namespace) -> int:
    host = describe_host(cache_root(args.cache), os.environ)
    cells = options.selection(args).cells
    host = with_cell_findings(host, cells, any_target=bool(args.gfx), also_own_python=not args.python)
    if args.json:
        print(redact(json.dumps(msgspec.to_builtins(host), indent=1)))
    else:
        print(fitted(redact(printable(_for_people(host)))))
    return 0


def with_cell_findings(host: Host, cells: Sequence[Cell], *, any_target: bool, also_own_python: bool) -> Host:
    """Add the findings of the cells for this host's GPUs, or for `any_target`, and put the errors first.

    `also_own_python` holds the running Python against each release too, for whoever goes on by hand.
    """
    targets = {gpu.gfx for gpu in host.gpus}
    relevant = [cell for cell in cells if any_target or cell.gfx in targets or None in targets]
    if also_own_python and host.python:
        relevant += [replace(cell, python=host.python) for cell in relevant]
    findings = list(host.findings)
    fixes_given = {finding.fix for finding in host.findings}
    for cell in relevant:
        findings += [finding for finding in cell_findings(host, cell, None) if finding.fix not in fixes_given]
    errors_first = sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error")
    return replace(host, findings=tuple(errors_first))


def _for_people(host: Host) -> str:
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
