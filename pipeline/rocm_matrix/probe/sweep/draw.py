"""Drawing the sizes and the values of one call."""

from __future__ import annotations

import random
from typing import NamedTuple, TypeVar

from ..context import CheckContext, dtype_named
from ..lazy import Tensor, torch
from ..tall import PERIOD

T = TypeVar("T")
# Those of published models, and neighbours of the powers of two at which kernels change.
_WIDTHS = (3, 8, 31, 64, 77, 96, 129, 255, 320, 512, 768, 1023, 1280, 2049, 4096, 5120)
_THIN_WIDTHS = (4, 8)
_SHARE_OF_OUTLIERS = 0.02


class Values(NamedTuple):
    """A range of activations. Those of trained models are far from the standard normal ones that most tests use."""

    name: str
    scale: float = 1.0
    mean: float = 0.0
    #: A few positions of the last dimension are larger by this factor.
    outliers: float = 1.0


UNIT = Values("standard normal values")
#: Their exponentials overflow every dtype, and their squares overflow float16.
LARGE = Values("large values", scale=20.0, outliers=30.0)
#: A variance that is computed from the mean of the squares loses its digits here.
OFFSET = Values("values far from zero", mean=-16.0)
SMALL = Values("small values", scale=0.01)
ORDINARY = (UNIT, LARGE, OFFSET, SMALL)


def huge(dtype: str) -> Values:
    """Return values at the top of what models reach in a dtype."""
    return Values("huge values", scale=1e3 if dtype == "float16" else 1e5)


class Draw:
    """The source of one call's arguments. Draws with the same seed choose the same sizes, whatever their values."""

    def __init__(self, context: CheckContext, seed: int, dtype: str, values: Values, *, thin: bool = False) -> None:
        """A `thin` call has one period of the short rows that a `TallCase` repeats."""
        self._chance = random.Random(seed)
        self.dtype = dtype_named(dtype)
        self.values = values
        self.thin = thin
        #: About the most that one input may have, so that its reference takes milliseconds.
        self.elements: int = context.sized(2**16, 2**14)
        self.width = self.choice(*(_THIN_WIDTHS if thin else _WIDTHS))
        self.rows = PERIOD if thin else self.size(self.elements // self.width)

    def choice(self, *options: T) -> T:
        return self._chance.choice(options)

    def size(self, most: int) -> int:
        """Draw a size from 1 to `most`. The larger of two draws is taken, on a logarithmic scale."""
        return round(float(max(most, 1) ** max(self._chance.random(), self._chance.random())))

    def activations(self, *shape: int) -> Tensor:
        """Draw an input in the call's range of values, by default of `rows` × `width`."""
        shape = shape or (self.rows, self.width)
        if not (self.dtype.is_floating_point or self.dtype.is_complex):
            return torch.randint(-100 if self.dtype.is_signed else 0, 100, shape).to(self.dtype)
        factors = torch.where(torch.rand(shape[-1]) < _SHARE_OF_OUTLIERS, self.values.outliers, 1.0)
        return (self.noise(*shape) * factors * self.values.scale + self.values.mean).to(self.dtype)

    def weights(self, *shape: int, terms: int = 1) -> Tensor:
        """Draw parameters that keep the size of the activations in a sum of so many `terms`."""
        return (self.noise(*shape) * terms**-0.5).to(self.dtype)

    def noise(self, *shape: int) -> Tensor:
        """Draw standard normal numbers, with every digit that the dtype can hold."""
        return torch.randn(shape, dtype=torch.promote_types(self.dtype, torch.float32))
