"""Run checks on this Python's GPU, and print as JSON what each asks of MIOpen, and its longest kernel.

python benchmarks/device_work.py CHECK...

miopen_budget.py starts this with the ROCm-like torch. The times of kernels are estimated from each call's shapes, for a
GPU of two compute units, and with none of the code that chooses the checks' sizes.
"""

import json
import math
import sys
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from common import ROOT

sys.path.insert(0, str(ROOT / "pipeline"))
from rocm_matrix.probe import worker
from rocm_matrix.probe.cases import describe_call

LANE_CYCLES_PER_SECOND = 128 * 2e9
#: The lower end of the range in https://github.com/ROCm/rocm-libraries/pull/11160
NAIVE_MULTIPLY_ADDS_PER_SECOND = 0.003 * LANE_CYCLES_PER_SECOND
#: A tenth of the peak.
PRODUCT_MULTIPLY_ADDS_PER_SECOND = 0.1 * LANE_CYCLES_PER_SECOND
ROWS_PER_SECOND = 2e6
BYTES_PER_SECOND = 1e10
WAVE = 32
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "_int_mm", "_scaled_mm", "_grouped_mm")
OTHER_PROBLEMS = (
    "miopen_batch_norm",
    "miopen_batch_norm_backward",
    "miopen_rnn",
    "miopen_rnn_backward",
    "miopen_ctc_loss",
)
MIOPEN_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class WorkRecorder(TorchDispatchMode):
    """Notes the problems that MIOpen gets, and the call that would take longest."""

    def __init__(self):
        super().__init__()
        #: The number of images of each convolution, and 0 for other problems.
        self.problems = {}
        self.longest = (0.0, "")

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        result = overload(*args, **(kwargs or {}))
        name = overload.overloadpacket.__name__
        tensors = [value for value in tree_leaves((args, result)) if torch.is_tensor(value)]
        is_view = overload.is_view or "empty" in name or name == "_unsafe_view"
        if not is_view and any(tensor.is_cuda for tensor in tensors):
            seconds = max(self._arithmetic_seconds(name, args, result), _memory_seconds(tensors))
            if seconds > self.longest[0]:
                self.longest = (seconds, describe_call(name, [(tensor.dtype, tensor.shape) for tensor in tensors[:3]]))
        return result

    def _arithmetic_seconds(self, name, args, result):
        if name == "convolution":
            images, weight, _, *options = args
            return self._convolution("forward", images, weight, result, options)
        if name == "convolution_backward":
            upstream, images, weight, _, *options, wanted = args
            directions = [direction for direction, on in zip(("data", "weights"), wanted, strict=False) if on]
            return max([0, *(self._convolution(each, images, weight, upstream, options) for each in directions)])
        if name in OTHER_PROBLEMS:
            self.problems[repr((name, _outline(args)))] = 0
        return _multiply_adds(name, args) / PRODUCT_MULTIPLY_ADDS_PER_SECOND

    def _convolution(self, direction, images, weight, output, options):
        """Note a convolution's problem, and return the seconds of its naive kernel."""
        if images.dtype in MIOPEN_DTYPES:
            is_channels_last = images.stride(1) == 1 and not images.is_contiguous()
            self.problems[repr((direction, _outline([images, weight]), is_channels_last, options))] = len(images)
        is_transposed = options[3]
        multiply_adds = (images if is_transposed else output).numel() * weight[0].numel()
        # The lanes of a workgroup share one plane of what it writes.
        written = {"forward": output[0, 0], "data": images[0, 0], "weights": weight[0]}[direction].numel()
        idle_factor = math.ceil(written / WAVE) * WAVE / written
        return multiply_adds * idle_factor / NAIVE_MULTIPLY_ADDS_PER_SECOND


def _outline(arguments):
    """Keep what makes a problem a new one: dtypes, shapes and options."""
    leaves = tree_leaves(arguments)
    return [(value.dtype, tuple(value.shape)) if torch.is_tensor(value) else value for value in leaves]


def _multiply_adds(name, args):
    if name in PRODUCTS:
        left, right = args[1:3] if "add" in name else args[:2]
        return left.numel() * right.shape[-1]
    if name.startswith("_scaled_dot_product"):
        query, key = args[1:3] if "backward" in name else args[:2]
        return (5 if "backward" in name else 2) * query.numel() * key.shape[-2]
    if name.startswith("miopen_rnn"):
        return 3 * math.prod(args[0].shape[:-1]) * sum(weight.numel() for weight in args[1])
    return 0


def _memory_seconds(tensors):
    """Allow for reading and writing every tensor, or for a workgroup for each row, whichever takes longer."""
    dense = [tensor for tensor in tensors if tensor.layout == torch.strided]
    moved = sum(tensor.nbytes for tensor in dense)
    rows = max([len(tensor) for tensor in dense if tensor.dim() > 1], default=0)
    return max(moved / BYTES_PER_SECOND, rows / ROWS_PER_SECOND)


def record(name):
    began = time.process_time()
    with WorkRecorder() as recorder:
        reply = worker.perform("check", {"name": name, "context": {"device": "cuda"}})
    seconds = time.process_time() - began
    ending = {"outcome": reply["outcome"], "message": reply.get("message", "")}
    return {"problems": recorder.problems, "longest": recorder.longest, "seconds": seconds, **ending}


if __name__ == "__main__":
    # Where the allocator has no such segments, its check would end before its convolutions.
    torch.cuda.memory_snapshot = lambda: [{"is_expandable": True}]
    records = {name: record(name) for name in sys.argv[1:]}
    print(json.dumps(records))
