"""The variables and torch switches that are in effect in the worker."""

from __future__ import annotations

import contextlib
import operator
import os

from .lazy import torch
from .outcomes import Metrics

# Taken before torch is imported, since some builds set variables of their own then.
_VARIABLES_AT_START = dict(os.environ)
# A start-up file of the environment can change these, and no variable shows it.
_SWITCH_DEFAULTS = {
    "backends.cudnn.enabled": True,
    "backends.cudnn.benchmark": False,
    "backends.cudnn.deterministic": False,
    "backends.cuda.matmul.allow_tf32": False,
}


def in_effect() -> Metrics:
    """Report the variables that this process started with, and the switches that are not at torch's defaults."""
    switches = {}
    for name, default in _SWITCH_DEFAULTS.items():
        # A build may lack a switch, or refuse to read one that was set through its newer interface.
        with contextlib.suppress(AttributeError, RuntimeError):
            value = operator.attrgetter(name)(torch)
            if value != default:
                switches[f"torch.{name}"] = str(value)
    return {"variables": _VARIABLES_AT_START, "switches": switches}
