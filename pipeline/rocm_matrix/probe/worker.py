"""The worker: one JSON request per line on stdin, one reply per line on stdout. All else goes to stderr."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import gc
import json
import os
import traceback
import zlib
from collections.abc import Callable
from typing import Any

from . import process
from .accuracy import full_precision
from .addons import KERNELS
from .checks import CHECKS
from .context import CheckContext
from .facts import describe_gpu, in_effect
from .lazy import torch
from .outcomes import CheckEnded, Metrics
from .peak_rates import peak_rates
from .torch_import import watch_torch
from .workarounds.loading import active_workarounds, prepare_trial

REPLY = "@@rocm-matrix-reply "
#: Written to stderr before each reply, so that the supervisor knows when it has all of a step's output.
DONE = "@@rocm-matrix-done\n"
# These see torch as a user's program does. All other checks run with TF32 turned off.
_WITH_TORCHS_DEFAULTS = ("device", "bench", "cliff")
_LONGEST_ERROR = 2000
# The libraries report a lack of memory as a plain RuntimeError.
_OUT_OF_MEMORY_TEXTS = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "_STATUS_ALLOC_FAILED",
    "StatusAllocFailed",
)


def _import(name: str) -> Metrics:
    """Import a module, and say which one that was."""
    module = process.import_quickly(name)
    facts = {"version": str(getattr(module, "__version__", "")), "file": str(module.__file__)}
    if name == "torch":
        versions = getattr(module, "version", None)
        for platform in ("hip", "cuda", "rocm"):
            version = getattr(versions, platform, None)
            if version:
                facts[platform] = str(version)
    return facts


def _devices() -> Metrics:
    """List the GPUs that the runtime offers."""
    if not torch.cuda.is_available():
        return {"devices": []}
    # Until it is initialised, torch takes its count from amdsmi if that is installed, which can differ from HIP's.
    torch.cuda.init()
    return {"devices": [describe_gpu(index) for index in range(torch.cuda.device_count())]}


def _precondition(name: str, context: dict[str, Any]) -> Metrics:
    """Raise if a check does not apply to this device and build."""
    precondition = CHECKS[name].precondition
    if precondition:
        precondition(CheckContext(**context))
    return {}


def _check(name: str, context: dict[str, Any]) -> Metrics:
    """Run one check, and return its metrics."""
    spec = CHECKS[name]
    device = CheckContext(**context)
    torch.manual_seed(zlib.crc32(name.encode()))  # The same numbers whatever ran before.
    if spec.base_name == "exit":  # The state that it leaves is what is tested.
        gc.unfreeze()  # Its objects are then finalised as those of any program are.
        return spec.run(device)
    if device.on_gpu:
        process.limit_threads()
    precision = contextlib.nullcontext() if spec.base_name in _WITH_TORCHS_DEFAULTS else full_precision()
    try:
        with precision:
            metrics = spec.run(device)
        device.synchronize()  # A late error belongs to this check, not to the next.
        return metrics
    finally:
        with contextlib.suppress(Exception):
            torch.cuda.empty_cache()


def _addon(name: str, context: dict[str, Any]) -> Metrics:
    """Run an add-on's kernels against a reference."""
    torch.manual_seed(0)
    process.limit_threads()
    return KERNELS[name](CheckContext(**context))


def _of_workarounds(name: str, **arguments: Any) -> Metrics:
    """Carry out a step of the search for a workaround."""
    from .workarounds import trial

    process.limit_threads()
    step: Callable[..., Metrics] = getattr(trial, name)
    return step(**arguments)


_STEPS: dict[str, Callable[..., Metrics]] = {
    "import": _import,
    "devices": _devices,
    "precondition": _precondition,
    "check": _check,
    "addon": _addon,
    "settings": in_effect,
    "peak-rates": peak_rates,
    "workarounds": active_workarounds,
    "outline": functools.partial(_of_workarounds, "outline"),
    "attempt": functools.partial(_of_workarounds, "attempt"),
}


def perform(step: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Carry out a step, and describe its ending as a reply."""
    try:
        return {"outcome": "passed", "values": _STEPS[step](**arguments)}
    except CheckEnded as ended:
        return {"outcome": ended.outcome, "message": str(ended), "values": ended.metrics}
    except BaseException as error:  # noqa: BLE001  (even a library's sys.exit is an answer)
        traceback.print_exc()
        message = f"{type(error).__name__}: {str(error).strip()[:_LONGEST_ERROR]}"
        return {"outcome": _outcome_of(error), "message": message}


def _outcome_of(error: BaseException) -> str:
    if "MemoryError" in type(error).__name__ or any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS):
        return "memory"
    # A file inside site-packages, such as a compiler without its execute bit, is the wheels' own.
    if isinstance(error, PermissionError) and error.filename and "site-packages" not in str(error.filename):
        return "host"
    return "raised"


def main(*preload: str) -> None:
    """Import the modules of `preload`, and then serve requests until `quit`, or until stdin ends."""
    process.die_with_parent()
    process.shorten_idle_spinning()
    process.turn_miopen_off_if_asked()
    prepare_trial(watch_torch)
    # The libraries under test must not read the requests, or write between the replies.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    for name in preload:
        with contextlib.suppress(Exception):  # The step that needs the module reports the error.
            process.import_quickly(name)
    for line in requests:
        request = json.loads(line)
        # This shows where a hang is even while native code holds the GIL. The supervisor kills a moment later.
        faulthandler.dump_traceback_later(request["timeout"])
        if request["step"] == "quit":
            return
        reply = perform(request["step"], request["arguments"])
        faulthandler.cancel_dump_traceback_later()
        os.write(2, DONE.encode())
        replies.write(f"\n{REPLY}{json.dumps(reply)}\n")
        replies.flush()
