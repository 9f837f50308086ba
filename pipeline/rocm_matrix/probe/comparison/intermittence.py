"""Finding out how often a call that was wrong is wrong again."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .call import Outputs, Place
from .rerun import worst_difference

_MOST_RUNS = 3000
_MOST_SECONDS = 3
# A call that is wrong this often in a row is taken to be always wrong.
_STEADY_RUNS = 30
#: No sound kernel differs this much from itself.
GROSS_DIFFERENCE = 0.1
# A repro that expects this many faults misses them all in fewer than one of 20,000 runs, even at half the rate.
_EXPECTED_FAULTS = 20
_MOST_REPEATS = 200_000


@dataclass(frozen=True)
class Rate:
    """Of several runs of one call on the same inputs, how many were wrong."""

    wrong: int = 1
    runs: int = 1

    @property
    def is_intermittent(self) -> bool:
        return self.wrong < self.runs

    def describe(self) -> str:
        return f"it is intermittent: {self.wrong:,} of {self.runs:,} runs on the same inputs were wrong"

    def repeats(self, earlier_calls: int) -> int:
        """Return how often a repro must make the call. A fault may also need as many calls before it as it had."""
        return min(_EXPECTED_FAULTS * self.runs // self.wrong + 2 * earlier_calls, _MOST_REPEATS)


def measure_rate(run: Callable[[], Outputs], is_wrong: Callable[[Outputs], bool], place: Place) -> Rate:
    """Repeat a call whose output at `place` was wrong once. `is_wrong` is slow, so known results are not judged."""
    deadline = time.monotonic() + _MOST_SECONDS
    wrong = 1
    runs = 1
    right_output = None
    while runs < (_STEADY_RUNS if right_output is None else _MOST_RUNS) and time.monotonic() < deadline:
        outputs = run()
        output = outputs.get(place, next(iter(outputs.values())))
        runs += 1
        if right_output is None:
            if is_wrong(outputs):
                wrong += 1
            else:
                right_output = output
        elif not torch.equal(output, right_output):
            # The fault may be outside the part that `is_wrong` looks at.
            wrong += worst_difference(output, right_output, GROSS_DIFFERENCE) is not None or is_wrong(outputs)
    return Rate(wrong, runs)
