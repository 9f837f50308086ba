"""Where the device's time goes. The orchestrator imports this file, so it does not import torch."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# A first call that takes longer may have loaded or searched for its kernel, so it is timed again.
_DOUBTFUL_SECONDS = 0.0005


@dataclass
class Cost:
    """The calls of one signature. They are timed when the comparison waits for one anyway."""

    operator: str
    call: str
    dtype: str
    #: What one call must at least do.
    multiplications: float = 0.0
    bytes_moved: int = 0
    site: str = ""
    calls: int = 0
    timings: int = 0
    first_seconds: float = 0.0
    least_seconds: float = 0.0

    @property
    def is_doubtful(self) -> bool:
        return self.timings == 1 and self.first_seconds > _DOUBTFUL_SECONDS

    def timed(self, run: Callable[[], Any], wait: Callable[[], object]) -> Any:
        """Run a call on an idle device, wait for its end, and note how long that took."""
        began = time.perf_counter()
        result = run()
        wait()
        seconds = time.perf_counter() - began
        self.first_seconds = self.first_seconds if self.timings else seconds
        self.least_seconds = min(self.least_seconds, seconds) if self.timings else seconds
        self.timings += 1
        return result
