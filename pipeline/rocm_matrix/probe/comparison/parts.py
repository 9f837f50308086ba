"""Choosing which parts of a large call to compare, within a bounded time and memory."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..lazy import Tensor
from .axes import PRODUCTS, Axis, product_operands, ways_to_cut
from .call import Call, NotComparable, Outputs, Place, copy_to_cpu, tensors_in
from .references import bitsandbytes, convolution, flash_attn
from .rerun import Position

#: A dimension, a start and a length, as `Tensor.narrow` takes them.
Narrowing = tuple[int, int, int]
# Halving an axis is worth it only if the cost falls to this share.
_USEFUL_CUT = 0.9
PLAIN_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_ELEMENTS_AT_ONCE = 1 << 22
_PROJECTIONS = 8
# A CPU core does about this many multiplications in a matrix product while it copies and compares one element.
_MULTIPLICATIONS_PER_UNIT = 200
# An element that is only written and read once inside the reference costs less time, but as much memory.
_TEMPORARIES_PER_UNIT = 4


@dataclass(frozen=True)
class Budget:
    """Limits for one call, in the units of `cost_of`."""

    #: A call that costs more is cut into parts of about this cost.
    part: float
    #: The most that a call, or a part that cannot be cut further, may cost. It bounds the memory.
    at_once: float
    #: The most that all compared parts may cost. It bounds the time.
    total: float
    #: Whether each plan takes other parts, as suits a call that is compared again and again.
    varies: bool = False


CHECK_BUDGET = Budget(part=4e6, at_once=8e7, total=2.5e8)
PROGRAM_BUDGET = Budget(part=4e6, at_once=3.2e7, total=3.2e7)
BRIEF_BUDGET = Budget(part=1e6, at_once=3.2e7, total=3e6)
REPEAT_BUDGET = Budget(part=1e6, at_once=3.2e7, total=2e6, varies=True)


@dataclass(frozen=True)
class Part:
    """A call, or a smaller call that gives some of its results."""

    call: Call
    #: Each axis that was cut, with the start and the number of its units.
    ranges: tuple[tuple[Axis, int, int], ...] = ()
    #: For a call over lists of tensors, the items that this part has.
    items: range | None = None

    def select(self, outputs: Outputs) -> Outputs:
        """Take what this part computes from the outputs of the whole call."""
        if self.items is not None:
            chosen = {place: tensor for place, tensor in outputs.items() if place[-1] in self.items}
            return {(*place[:-1], place[-1] - self.items.start): tensor for place, tensor in chosen.items()}
        selected = {}
        for place, tensor in outputs.items():
            narrowings = self.narrowings(place, tensor)
            if narrowings is not None:
                selected[place] = narrowed(tensor, narrowings)
        return selected

    def narrowings(self, place: Place, output: Tensor) -> list[Narrowing] | None:
        """Return how to cut this part from one output of the whole call, or None if the part does not give it."""
        narrowings = []
        for axis, start, count in self.ranges:
            result = place[1] if place[0] == "result" else None
            dim = axis.outputs.get(result, axis.outputs.get(None))
            if dim is None or not -output.dim() <= dim < output.dim() or output.shape[dim] < axis.length:
                return None
            unit = output.shape[dim] // axis.length
            narrowings.append((dim % output.dim(), start * unit, count * unit))
        return narrowings

    def place_in_whole(self, place: Place) -> Place:
        """Translate the place of one of this part's outputs."""
        if self.items is None:
            return place
        return (*place[:-1], place[-1] + self.items.start)


@dataclass(frozen=True)
class Plan:
    parts: Sequence[Part]
    #: Whether the parts cover every output element.
    complete: bool


def narrowed(tensor: Tensor, narrowings: Sequence[Narrowing]) -> Tensor:
    for narrowing in narrowings:
        tensor = tensor.narrow(*narrowing)
    return tensor


def plan_parts(call: Call, outputs: Outputs, budget: Budget, suspect: Position | None = None) -> Plan:
    """Choose the parts to compare. One of them holds the element `suspect` of the first output.

    Raises NotComparable if the call is too large and cannot be cut.
    """
    cost = cost_of(call, outputs)
    whole = Plan([Part(call)], complete=True)
    if cost <= 2 * budget.part:
        return whole
    if call.operator.family.startswith(("_foreach_", "_fused_ada", "_fused_sgd")):
        return _plan_items(call, budget)

    plans = []
    if all(tensor.layout == torch.strided for tensor in call.tensors()):
        ways = ways_to_cut(call)
        plans = [_plan_tiles(call, outputs, axes, budget, budget.total / len(ways), suspect) for axes in ways]
    parts = [part for plan in plans for part in plan.parts]
    given = {place for part in parts for place in part.select(outputs)}
    needed = {place for place in outputs if place == ("result", 0) or "backward" in call.operator.family}
    complete = bool(parts) and needed <= given and all(plan.complete for plan in plans)
    if not complete and cost <= budget.at_once and (cost <= budget.total or not parts):
        return whole
    if not parts:
        raise NotComparable("too large")
    return Plan(parts, complete)


def _plan_items(call: Call, budget: Budget) -> Plan:
    """Cut a call over lists of tensors into one call for each item."""
    count = len(call["self"])
    lists = [name for name, value in call.arguments.items() if isinstance(value, list) and len(value) == count]
    if tensors_in([call.get("scalars")]):
        raise NotComparable("too large")

    parts: list[Part] = []
    remaining = budget.total
    for index in _sampling_order(count, [], count, budget):
        item = call.having(**{name: [call[name][index]] for name in lists})
        cost = cost_of(item, {})
        if cost <= budget.at_once and (cost <= remaining or not parts):
            remaining -= cost
            parts.append(Part(item, items=range(index, index + 1)))
    if not parts:
        raise NotComparable("too large")
    return Plan(parts, complete=len(parts) == count)


def _plan_tiles(
    call: Call, outputs: Outputs, axes: list[Axis], budget: Budget, total: float, suspect: Position | None
) -> Plan:
    """Cut a call into a grid of tiles, and take as many as `total` allows."""
    extents, cost = _tile_extents(call, outputs, axes, budget.part)
    if cost > budget.at_once:
        return Plan([], complete=False)
    grid = [math.ceil(axis.length / extent) for axis, extent in zip(axes, extents, strict=True)]
    tiles = math.prod(grid)
    affordable = max(int(total / cost), 1)

    suspects = []
    output = outputs.get(("result", 0))
    if affordable < tiles and output is not None:
        if suspect is None and not call.operator.written:
            suspect = suspect_position(call, output, most_elements=8 * total)
        suspects = _tiles_holding(suspect, output, axes, extents)
    parts = []
    for number in _sampling_order(tiles, suspects, affordable, budget):
        starts: list[int] = []
        rest = number
        for size, extent in reversed(list(zip(grid, extents, strict=True))):
            rest, index = divmod(rest, size)
            starts.insert(0, index * extent)
        parts.append(_tile(call, axes, starts, extents))
    return Plan(parts, complete=affordable >= tiles)


def _tile_extents(call: Call, outputs: Outputs, axes: list[Axis], target: float) -> tuple[list[int], float]:
    """Halve axes until a tile costs no more than `target`, or cannot get cheaper. Return its extents and its cost."""

    def cost(extents: list[int]) -> float:
        part = _tile(call, axes, [0 for _ in axes], extents)
        return cost_of(part.call, part.select(outputs))

    extents = [axis.length for axis in axes]
    current = cost(extents)
    while current > target:
        halved = [[*extents[:at], math.ceil(extent / 2), *extents[at + 1 :]] for at, extent in enumerate(extents)]
        costs = [cost(candidate) for candidate in halved]
        if not costs or min(costs) > current * _USEFUL_CUT:
            break
        # Among cuts that save about as much, the first is preferred: it keeps the most outputs, and memory in order.
        chosen = next(at for at, candidate in enumerate(costs) if candidate <= min(costs) * 1.1 < current)
        extents = halved[chosen]
        current = costs[chosen]
    return extents, current


def _tile(call: Call, axes: list[Axis], starts: list[int], extents: list[int]) -> Part:
    ranges = []
    for axis, start, extent in zip(axes, starts, extents, strict=True):
        if extent < axis.length:
            count = min(extent, axis.length - start)
            call = axis.cut(call, start, count)
            ranges.append((axis, start, count))
    return Part(call, tuple(ranges))


def _tiles_holding(position: Position | None, output: Tensor, axes: list[Axis], extents: list[int]) -> list[int]:
    """Return the number of the tile that holds an element of the first output, if there is one."""
    dimensions = [axis.outputs.get(0, axis.outputs.get(None)) for axis in axes]
    if position is None or None in dimensions:
        return []
    number = 0
    for axis, extent, dim in zip(axes, extents, dimensions, strict=True):
        assert dim is not None
        unit = position[dim % output.dim()] * axis.length // output.shape[dim]
        number = number * math.ceil(axis.length / extent) + unit // extent
    return [number]


def _sampling_order(count: int, suspects: list[int], most: int, budget: Budget) -> list[int]:
    """Choose up to `most` of `count` pieces: the suspects, the last, where overflows show, the first, then any."""
    if budget.varies:
        return list(dict.fromkeys([*suspects, *random.Random().sample(range(count), min(most, count))]))[:most]
    others = random.Random(count).sample(range(count), min(most, count))
    return list(dict.fromkeys([*suspects, count - 1, 0, *others]))[:most]


def suspect_position(call: Call, output: Tensor, most_elements: float) -> Position | None:
    """Return the index, by dimension, of the output element that is the likeliest to be wrong."""
    if not output.is_floating_point() or output.dtype.itemsize == 1 or output.dim() == 0 or output.numel() == 0:
        return None
    if output.amax().isnan():
        return _first_nan(output)
    is_plain_product = call.operator.family in PLAIN_PRODUCTS and not call.operator.written
    if is_plain_product and sum(tensor.numel() for tensor in [*call.tensors(), output]) <= most_elements:
        return _worst_of_product(call, output)
    return None


def _first_nan(output: Tensor) -> Position:
    position = {}
    for dim in range(output.dim()):
        maxima = output.amax(list(range(1, output.dim()))) if output.dim() > 1 else output
        position[dim] = int(maxima.cpu().isnan().int().argmax())
        output = output[position[dim]]
    return position


def _worst_of_product(call: Call, output: Tensor) -> Position:
    """Find the worst row by comparing C·V with A·(B·V) for a few random columns V, and then its worst element."""
    left, right = (call[name] for name in product_operands(call))
    alpha = 1 if call.get("alpha") is None else call["alpha"]
    beta = call.get("beta") or 0
    generator = torch.Generator().manual_seed(0)
    columns = torch.randn(output.shape[-1], _PROJECTIONS, dtype=torch.float64, generator=generator)

    want = alpha * _times(left, _times(right, columns))
    if beta:
        want += beta * _times(call["self"].expand(output.shape), columns)
    errors = (_times(output, columns) - want).norm(dim=-1)
    sizes = want.norm(dim=-1)
    excess = (errors / (sizes + sizes.nanmean())).nan_to_num(nan=0.0)
    row = tuple(int(index) for index in torch.unravel_index(excess.argmax(), excess.shape))

    matrix = right[row[:-1]]
    want_row = alpha * _times(matrix.mT, copy_to_cpu(left[row], torch.float64).unsqueeze(-1)).squeeze(-1)
    if beta:
        want_row += beta * copy_to_cpu(call["self"].expand(output.shape)[row], torch.float64)
    column = int((copy_to_cpu(output[row], torch.float64) - want_row).abs().nan_to_num(nan=0.0).argmax())
    return dict(enumerate([*row, column]))


def _times(matrix: Tensor, columns: Tensor) -> Tensor:
    """Multiply a matrix or batch on the device by a thin one on the CPU, a few rows at a time."""
    rows = max(_ELEMENTS_AT_ONCE * matrix.shape[-2] // max(matrix.numel(), 1), 1)
    return torch.cat([copy_to_cpu(block, torch.float64) @ columns for block in matrix.split(rows, dim=-2)], dim=-2)


def cost_of(call: Call, outputs: Outputs) -> float:
    """Estimate the time and the memory that comparing a call takes."""
    elements = sum(tensor.numel() for tensor in [*call.tensors(), *outputs.values()])
    multiplications, temporaries = inner_work(call, outputs)
    return float(elements + multiplications / _MULTIPLICATIONS_PER_UNIT + temporaries / _TEMPORARIES_PER_UNIT)


def inner_work(call: Call, outputs: Outputs) -> tuple[float, float]:
    """Count the multiplications and the temporary elements of the operators whose work outgrows their tensors."""
    family = call.operator.family
    if call.operator.foreign:
        return _foreign_work(call)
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


def _foreign_work(call: Call) -> tuple[float, float]:
    family = call.operator.family
    if family in flash_attn.FORWARD + flash_attn.BACKWARD:
        scores = math.prod(call["q"].shape[:-1]) * (call.get("max_seqlen_k") or call["k"].shape[1])
        passes = 3 if family in flash_attn.BACKWARD else 1
        return 2 * passes * scores * call["q"].shape[-1], 3 * passes * scores
    if family in bitsandbytes.PRODUCTS_4BIT:
        return call["A"].numel() * call["shapeB"][0], 4 * math.prod(call["shapeB"])
    if family in bitsandbytes.PRODUCTS_8BIT:
        return call["A"].numel() * call["B"].shape[0], 0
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
