"""What the reference of a call costs, in units of one float64 element that is copied and compared."""

from __future__ import annotations

import math

from .axes import PRODUCTS, product_operands
from .call import Call, Outputs
from .references import convolution

# A CPU core does about this many multiplications in a matrix product while it copies and compares one element.
_MULTIPLICATIONS_PER_UNIT = 200
# An element that is only written and read once inside the reference costs less time, but as much memory.
_TEMPORARIES_PER_UNIT = 4


def cost_of(call: Call, outputs: Outputs) -> float:
    """Estimate the time and the memory that comparing a call takes."""
    elements = sum(tensor.numel() for tensor in [*call.tensors(), *outputs.values()])
    multiplications, temporaries = _inner_work(call, outputs)
    return float(elements + multiplications / _MULTIPLICATIONS_PER_UNIT + temporaries / _TEMPORARIES_PER_UNIT)


def _inner_work(call: Call, outputs: Outputs) -> tuple[float, float]:
    """Count the multiplications and the temporary elements of the operators whose work outgrows their tensors."""
    family = call.operator.family
    if family in PRODUCTS or "grouped_mm" in family:
        left, right = product_operands(call)
        return call[left].numel() * call[right].shape[-1], 0
    if family in convolution.FORWARD or family == "convolution_backward":
        return _convolution_work(call, outputs)
    if "attention" in family and call.get("query") is not None:
        scores = math.prod(call["query"].shape[:-1]) * max(call["key"].shape[1:-1])
        passes = 3 if "backward" in family else 1
        return 2 * passes * scores * call["query"].shape[-1], 2 * passes * scores
    if family.startswith(("miopen_rnn", "_cudnn_rnn")):
        steps = math.prod(call["input"].shape[:-1])
        gates = steps * call["hidden_size"] * call["num_layers"] * 8
        return steps * sum(weight.numel() for weight in call["weight"]), gates
    if "linalg" in family and family != "linalg_vector_norm" and call.tensors():
        matrix = call.tensors()[0]
        return 10 * matrix.numel() * min(matrix.shape[-2:], default=1), 0
    return 0, 0


def _convolution_work(call: Call, outputs: Outputs) -> tuple[float, float]:
    """The CPU unfolds the input into a matrix with one column for each position of the kernel."""
    weight = call["weight"]
    if convolution.is_transposed(call):
        positioned = call.get("input", "self")
    elif "grad_output" in call.arguments:
        positioned = call["grad_output"]
    else:
        positioned = outputs.get(("result", 0), call.get("input", "self"))
    positions = positioned.numel() / max(positioned.shape[1], 1)
    return positions * weight.numel(), positions * math.prod(weight.shape[1:])
