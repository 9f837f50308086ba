"""Sampling the space of calls. The worker seeds torch by the check's name, so a check always makes the same calls."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..context import CheckContext
from ..layouts import LAYOUTS
from ..lazy import Tensor, torch
from ..sizing import largest
from ..tall import OVER_65535, OVER_524288, TallCase
from .draw import UNIT, Draw, Values
from .operators import Call, Operator

# Bytes for the result, the copies that a layout or an operator makes, and indices, per element of a tall input.
_BYTES_PER_TALL_ELEMENT = 48


class Point(NamedTuple):
    """One point of the space. The seed decides the sizes and the operator's options."""

    operator: Operator
    dtype: str
    layout: str
    values: Values
    seed: int

    def on_device(self, context: CheckContext) -> Call:
        call = self.operator.draw(Draw(context, self.seed, self.dtype, self.values))
        batched = [LAYOUTS[self.layout](context.put(tensor)) for tensor in call.batched]
        return Call(call.function, batched, [context.put(tensor) for tensor in call.shared])


def new_chance() -> random.Random:
    return random.Random(int(torch.randint(2**31, ())))


def points(operators: Sequence[Operator], dtype: str, ranges: Sequence[Values], rounds: int) -> Iterator[Point]:
    """Yield calls of new sizes. In each round an operator meets each range, in another layout than in the last."""
    chance = new_chance()
    for operator in operators:
        layouts = chance.sample(operator.layouts, len(operator.layouts))
        for turn, (place, values) in itertools.product(range(rounds), enumerate(ranges)):
            yield Point(operator, dtype, layouts[(turn + place) % len(layouts)], values, chance.getrandbits(32))


def points_of_few_sizes(
    operators: Sequence[Operator], dtype: str, ranges: Sequence[Values], rounds: int
) -> Iterator[Point]:
    """Yield one size of each operator per round, in every range. MIOpen searches and compiles for each new size."""
    for point in points(operators, dtype, [UNIT], rounds):
        for values in ranges:
            yield point._replace(values=values)


def tall_cases(context: CheckContext, operators: Sequence[Operator], dtype: str) -> Iterator[TallCase]:
    """Yield each operator with over 65,535 and over 524,288 rows, in three layouts between them."""
    chance = new_chance()
    for operator in _taking_many_rows(operators):
        usual, second, third, *_ = operator.layouts
        for rows, layout in ((OVER_524288, usual), (OVER_524288, second), (OVER_65535, third)):
            yield _tall_case(operator, _thin_call(context, operator, dtype, chance), rows, layout)


def tallest_cases(
    context: CheckContext, operators: Sequence[Operator], dtype: str, heights: Sequence[int], *, any_duration: bool
) -> Iterator[TallCase]:
    """Yield each operator with the first of `heights` that fits the device, if one does. A CPU gets the last.

    Unless a kernel may take `any_duration`, the GPU must be quick enough too, and a CPU gets none.
    """
    chance = new_chance()
    for operator in _taking_many_rows(operators):
        call = _thin_call(context, operator, dtype, chance)
        rows = _tallest(context, call.batched, heights, 0 if any_duration else operator.row_cost)
        if rows:
            yield _tall_case(operator, call, rows, operator.layouts[0])


def _tallest(context: CheckContext, periods: Sequence[Tensor], heights: Sequence[int], row_cost: int) -> int:
    row_bytes = _BYTES_PER_TALL_ELEMENT * max(period[0].numel() for period in periods)
    on_cpu = 0 if row_cost else heights[-1]
    return largest(
        context, [*heights, 0], cpu=on_cpu, rows=lambda rows: rows * row_cost, memory=lambda rows: rows * row_bytes
    )


def _taking_many_rows(operators: Sequence[Operator]) -> list[Operator]:
    return [operator for operator in operators if operator.row_cost]


def _thin_call(context: CheckContext, operator: Operator, dtype: str, chance: random.Random) -> Call:
    return operator.draw(Draw(context, chance.getrandbits(32), dtype, UNIT, thin=True))


def _tall_case(operator: Operator, call: Call, rows: int, layout: str) -> TallCase:
    return TallCase(operator.name, call.function, rows, call.batched, call.shared, layout=layout)
