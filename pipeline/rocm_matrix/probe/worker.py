"""The worker: one JSON request per line on stdin, one reply per line on stdout. All else goes to stderr."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from . import checks  # noqa: F401  (registers them)
from .context import CheckContext
from .lazy import torch
from .outcomes import CheckEnded, Metrics
from .registry import CHECKS
from .settings import in_effect

REPLY = "@@rocm-matrix-reply "
#: Written to stderr before each reply, so that the supervisor knows when it has all of a step's output.
DONE = "@@rocm-matrix-done\n"


def _import(name: str) -> Metrics:
    module = importlib.import_module(name)
    facts = {"version": str(getattr(module, "__version__", "")), "file": str(module.__file__)}
    if name == "torch":
        versions = getattr(module, "version", None)
        facts |= {key: str(value) for key in ("hip", "cuda", "rocm") if (value := getattr(versions, key, None))}
    return facts


def _devices() -> Metrics:
    devices = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        properties = torch.cuda.get_device_properties(index)
        # CUDA builds have a gcnArchName too, which holds the product's name.
        gfx = str(properties.gcnArchName).partition(":")[0] if torch.version.hip else "cuda"
        address = [getattr(properties, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
        uuid = str(getattr(properties, "uuid", "")).strip()
        identity = [":".join(f"{part:02x}" for part in address if part is not None), uuid if uuid.strip("0-") else ""]
        devices.append(
            {
                "gfx": gfx,
                "name": str(properties.name),
                "index": index,
                "memory_bytes": getattr(properties, "total_memory", None),
                "identity": " ".join(filter(None, identity)) or None,
            }
        )
    return {"devices": devices}


@contextlib.contextmanager
def _full_precision() -> Iterator[None]:
    """TF32 would make float32 results as rough as float16 ones, and hide real faults."""
    switches = [torch.backends.cudnn, torch.backends.cuda.matmul]
    before = [switch.allow_tf32 for switch in switches]
    for switch in switches:
        switch.allow_tf32 = False
    try:
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.allow_tf32 = value


def _check(name: str, context: dict[str, Any]) -> Metrics:
    spec, device = CHECKS[name], CheckContext(**context)
    torch.manual_seed(zlib.crc32(name.encode()))  # The same numbers whatever ran before.
    if spec.base_name == "exit":
        return spec.run(device)
    try:
        with contextlib.nullcontext() if spec.base_name in ("bench", "device") else _full_precision():
            metrics = spec.run(device)
        device.synchronize()  # A late error belongs to this check, not to the next.
        return metrics
    finally:
        with contextlib.suppress(Exception):
            torch.cuda.empty_cache()


_STEPS: dict[str, Callable[..., Metrics]] = {
    "import": _import,
    "devices": _devices,
    "check": _check,
    "settings": in_effect,
}


def _perform(step: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"outcome": "passed", "values": _STEPS[step](**arguments)}
    except CheckEnded as ended:
        return {"outcome": ended.outcome, "message": str(ended), "values": ended.metrics}
    except BaseException as error:  # noqa: BLE001  (even a library's sys.exit is an answer)
        traceback.print_exc()
        message = f"{type(error).__name__}: {str(error).strip()[:2000]}"
        return {"outcome": "memory" if _is_out_of_memory(error) else "raised", "message": message}


def _is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory", "_STATUS_ALLOC_FAILED", "StatusAllocFailed")
    return "MemoryError" in type(error).__name__ or any(sign in str(error) for sign in signs)


def _die_with_parent() -> None:
    """A supervisor that is killed outright must not leave a hung worker holding the GPU."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core of gigabytes takes longer than the check.
        with contextlib.suppress(ImportError, OSError, AttributeError):
            importlib.import_module("ctypes").CDLL(None).prctl(1, int(signal.SIGKILL))  # PR_SET_PDEATHSIG


def main() -> None:
    _die_with_parent()
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    for line in requests:
        request = json.loads(line)
        # This shows where a hang is even while native code holds the GIL. The supervisor kills a moment later.
        faulthandler.dump_traceback_later(request["timeout"])
        if request["step"] == "quit":
            return
        reply = _perform(request["step"], request["arguments"])
        faulthandler.cancel_dump_traceback_later()
        os.write(2, DONE.encode())
        replies.write(f"\n{REPLY}{json.dumps(reply)}\n")
        replies.flush()
