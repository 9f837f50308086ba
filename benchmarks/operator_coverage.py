"""Show what share of the operators that eight public models call is compared by the default suite.

Run it with the Python of an environment that has torch, transformers, diffusers, torchvision and this project's
dependencies. It exits with 1 if the share is below 95%.
"""

import argparse
import importlib.util
import sys
import tempfile
from operator import methodcaller

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from common import ROCM_MATRIX, ROOT, checkout_env, checks_in, timed
from public_models import MODELS

sys.path.insert(0, str(ROOT / "pipeline"))
from rocm_matrix.probe.comparison.operators import operator_of

TARGET = 0.95
NEEDED = ("transformers", "diffusers", "torchvision")
DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class OperatorRecorder(TorchDispatchMode):
    """Collects the names of the operators that compute something on one type of device, so no views or `empty`."""

    def __init__(self, device):
        super().__init__()
        self.device = device
        self.names = set()

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        result = overload(*args, **(kwargs or {}))
        operator = operator_of(overload)
        tensors = [value for value in tree_leaves((args, kwargs, result)) if torch.is_tensor(value)]
        if operator.computes and any(tensor.device.type == self.device for tensor in tensors):
            self.names.add(operator.name)
        return result


def called_by_public_models(device):
    with OperatorRecorder(device) as recorder:
        for dtype in DTYPES:
            for model in MODELS.values():
                model(methodcaller("to", device, dtype), device, dtype)
    return recorder.names


def compared_by_default_suite(gfx):
    """Run the suite, and collect the operators that its passed checks say they compared."""
    with tempfile.TemporaryDirectory() as out:
        target = ["--gfx", gfx] if gfx else []
        timed(*ROCM_MATRIX, "check", "--env", sys.executable, *target, "--out", out, env=checkout_env())
        passed = [check for check in checks_in(out).values() if check["status"] == "passed"]
    compared = set()
    for check in passed:
        compared.update(check["metrics"].get("operators", "").split())
    return compared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gfx", help="the target, such as gfx1100, cuda or cpu (default: this Python's GPU)")
    gfx = parser.parse_args().gfx

    missing = [name for name in NEEDED if importlib.util.find_spec(name) is None]
    if missing:
        parser.error(f"the public models need {', '.join(missing)}, which this Python lacks")

    compared = compared_by_default_suite(gfx)
    called = called_by_public_models("cuda" if gfx != "cpu" and torch.cuda.is_available() else "cpu")
    share = len(called & compared) / len(called)
    print(f"The public models call {len(called)} operators, and the default suite compares {len(compared)}.")
    print(f"Compared among the models' operators: {len(called & compared)} ({share:.1%}; {TARGET:.0%} is required)")
    print(f"Not compared: {', '.join(sorted(called - compared)) or 'none'}")
    return 0 if share >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
