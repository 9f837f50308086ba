"""The dispatch mode for a user's program: it also limits the time spent comparing, and watches for NaN."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from ..comparison.call import Call
from ..comparison.comparer import Comparer
from ..comparison.ledger import Entry
from ..comparison.mode import ComparingMode, Seen
from ..comparison.operators import Operator
from ..comparison.parts import PROGRAM_BUDGET
from ..comparison.running import RunningOperator
from ..facts import describe_gpu
from .log import ProcessLog
from .nan_watch import NanWatch

# Comparing may take this long, and this share of the program's whole time on top.
_FREE_SECONDS = 90
_SHARE_OF_TIME = 1 / 3
# A long warm-up, or many layers that start at zero, can use up a call's attempts. It gets more after these counts.
_RETRIES_AFTER_ZEROS = frozenset(4**power for power in range(1, 8))
# Zeros are the real work of these.
_FILLS = re.compile(r".*(zero|fill|full).*|scalar_tensor")


class ShadowMode(ComparingMode):
    def __init__(self, device_type: str, log: ProcessLog, repros: Path) -> None:
        running = RunningOperator(log.running_file)
        super().__init__(device_type, Comparer(log.add, running, repros, PROGRAM_BUDGET), running)
        self._log = log
        self._watch = NanWatch(self.comparer, can_defer=device_type != "cpu")
        self._began = time.monotonic()
        self._seconds_comparing = 0.0
        self._compared_kinds: set[Any] = set()
        self._used_gpus: set[Any] = set()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._after_fork)

    def run_new(self, operator: Operator, seen: Seen, args: Any, kwargs: Any) -> Any:
        """Compare a call while there is time. An operator's first call with these dtypes is always compared."""
        call = Call.bind(operator, args, kwargs)
        kind = (operator.overload, seen.device, frozenset(tensor.dtype for tensor in call.tensors()))
        started = time.monotonic()
        allowed_seconds = _FREE_SECONDS + _SHARE_OF_TIME * (started - self._began)
        if self._seconds_comparing > allowed_seconds and kind in self._compared_kinds:
            seen.attempts = 0
            self._log.add(Entry("not-compared", operator.name, detail="the time for comparing was used up"))
            return self.run_seen(operator, seen, args, kwargs)

        self._compared_kinds.add(kind)
        self._note_device(seen.device)
        try:
            return self._watch.run_new(call, seen, functools.partial(super().run_new, operator, seen, args, kwargs))
        finally:
            self._seconds_comparing += time.monotonic() - started

    def run_seen(self, operator: Operator, seen: Seen, args: Any, kwargs: Any) -> Any:
        if seen.only_zeros:
            seen.calls_since_zeros += 1
            if seen.calls_since_zeros in _RETRIES_AFTER_ZEROS and not _FILLS.fullmatch(operator.family):
                seen.attempts = 1
        return self._watch.run_seen(operator, seen, args, kwargs, super().run_seen)

    def finish(self) -> None:
        """Record what is still open when the program ends."""
        with contextlib.suppress(RuntimeError):  # The program may have ended because the GPU failed.
            self._watch.catch_up()
        compiler = sys.modules.get("torch._dynamo.utils")
        if compiler and compiler.counters["stats"]["unique_graphs"]:
            self.skip("torch.compile", "its generated kernels are not operator calls")

    def _note_device(self, device: Any) -> None:
        if device.type == "cuda" and device not in self._used_gpus:
            self._used_gpus.add(device)
            self._log.add_device(describe_gpu(device.index))

    def _after_fork(self) -> None:
        with contextlib.suppress(OSError):
            self.running.reopen(self._log.running_file)
        self._watch = NanWatch(self.comparer, can_defer=False)
