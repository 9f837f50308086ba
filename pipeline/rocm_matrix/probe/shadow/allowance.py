"""Sharing a program's time between its own work and the checks."""

from __future__ import annotations

import contextlib
import math
import random
import time
from collections.abc import Iterator

# With each so many seconds of debt, a check becomes e times less likely.
_DEBT_SCALE_SECONDS = 0.5


class Allowance:
    """Time for one kind of check: some seconds to start with, and then a share of the time that passes.

    While time is left, every call is checked. After that, calls are drawn at random, so that neither the order of a
    program's calls nor the period of a fault can hide one.
    """

    def __init__(self, free_seconds: float, share: float) -> None:
        self._free_seconds = free_seconds
        self._share = share
        self._balance = free_seconds
        self._updated = time.monotonic()
        self._random = random.Random()  # The module's own generator belongs to the program.

    def permits(self) -> bool:
        """Decide whether to check one call."""
        now = time.monotonic()
        self._balance = min(self._balance + self._share * (now - self._updated), self._free_seconds)
        self._updated = now
        return self._balance >= 0 or self._random.random() < math.exp(self._balance / _DEBT_SCALE_SECONDS)

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        """Charge the time of the block."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._balance -= time.monotonic() - began


class Allowances:
    """Each kind of check has its own, so that many small calls cannot use up the time of the products."""

    def __init__(self) -> None:
        self.new_calls = Allowance(90, 0.15)
        #: Comparing much of a large new call, and not only its first, last and most suspect part.
        self.large_calls = Allowance(15, 0.01)
        self.new_ranges = Allowance(5, 0.02)
        #: Comparing a call that makes a NaN or an infinity, as calls like it did before.
        self.closer_looks = Allowance(2, 0.01)
        #: Comparing a familiar product, convolution, attention or norm on the CPU.
        self.main_repeats = Allowance(8, 0.02)
        self.other_repeats = Allowance(5, 0.01)
        #: Starting a matrix product's random projection, which the program does not wait for.
        self.projections = Allowance(2, 0.1)
        #: Running a call on the device again.
        self.main_screens = Allowance(2, 0.05)
        self.other_screens = Allowance(1, 0.01)
        self.graphs = Allowance(15, 0.15)
        self.triton_launches = Allowance(15, 0.05)
