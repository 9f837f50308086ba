"""Giving a process workarounds that its environment does not hold yet, and asking which ones it has.

The guard runs this file by its path, so it imports nothing of the probe.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

#: A variable that names a file of workarounds on trial.
ON_TRIAL = "_TRIAL_WORKAROUNDS"
#: The name of the runtime in an environment.
RUNTIME = "_rocm_matrix_workarounds"
RUNTIME_FOLDER = Path(__file__).with_name("runtime")


def prepare_trial(watch_torch: Callable[..., None]) -> None:
    """Have the workarounds on trial installed when torch is imported, if there are any."""
    path = os.environ.get(ON_TRIAL)
    if not path or RUNTIME in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(RUNTIME, RUNTIME_FOLDER / "__init__.py")
    assert spec
    assert spec.loader
    sys.modules[RUNTIME] = runtime = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runtime)
    watch_torch(after=lambda torch: runtime.start(torch, path))


def active_workarounds(device: str) -> dict[str, Any]:
    """List the workarounds that this process applies on a device."""
    runtime = sys.modules.get(RUNTIME)
    return {"workarounds": runtime.in_effect(sys.modules["torch"].device(device)) if runtime else []}
