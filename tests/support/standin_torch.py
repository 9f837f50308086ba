"""The body of a stand-in torch. It computes nothing: it serves to test resolving, tags and the runner's plumbing.

STANDIN_GPUS lists the devices that it pretends to see. STANDIN_FAULTS maps a check's name, or `name@gpu`, to Python
code that is run in its place, and STANDIN_TRACE names a file that gets a line per check.
"""

import json
import os
import sys
import time
from types import SimpleNamespace

FAULTS = {}


def _visible():
    gpus = list(enumerate(filter(None, os.environ.get("STANDIN_GPUS", "").split(","))))
    for names in (["ROCR_VISIBLE_DEVICES"], ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]):
        chosen = next((os.environ[name] for name in names if name in os.environ), None)
        gpus = gpus if chosen is None else [gpus[int(n)] for n in chosen.split(",") if 0 <= int(n) < len(gpus)]
    return gpus


def _properties(index):
    number, gfx = _visible()[index]
    if posing := os.environ.get("HSA_OVERRIDE_GFX_VERSION"):
        gfx = "gfx" + posing.replace(".", "")
    address = {"pci_domain_id": 0, "pci_bus_id": number + 1, "pci_device_id": 0}
    return SimpleNamespace(name=f"Stand-in {number}", gcnArchName=f"{gfx}:xnack-", total_memory=1 << 30, **address)


cuda = SimpleNamespace(
    is_available=lambda: bool(_visible()),
    init=lambda: None,
    device_count=lambda: len(_visible()),
    get_device_properties=_properties,
)


def _check(name, context):
    gpus = [number for number, _ in _visible()]
    faults = FAULTS | json.loads(os.environ.get("STANDIN_FAULTS", "{}"))
    began = time.time()
    scope = {"os": os, "time": time, "sys": sys, "metrics": {}, **vars(sys.modules["rocm_matrix_probe.outcomes"])}
    exec(faults.get(f"{name}@{gpus[:1]}", faults.get(name, "")), scope)
    if trace := os.environ.get("STANDIN_TRACE"):
        line = {"check": name, "gpus": gpus, "pid": os.getpid(), "span": [began, time.time()], "env": dict(os.environ)}
        with open(trace, "a", encoding="utf-8") as file:  # noqa: PTH123
            file.write(json.dumps(line | {"context": context}) + "\n")
    return scope["metrics"]


def _precondition(name, context):
    """The stand-in has none of the switches, unless STANDIN_FAULTS says what happens behind one."""
    if name not in json.loads(os.environ.get("STANDIN_FAULTS", "{}")):
        raise sys.modules["rocm_matrix_probe.outcomes"].MissingHardware("not run: the stand-in has no such switch")
    return {}


if worker := sys.modules.get("rocm_matrix_probe.worker"):
    worker._STEPS["check"] = _check
    worker._STEPS["precondition"] = _precondition
