"""Running cells on this host, one after another or several at once."""

from __future__ import annotations

import collections
import contextlib
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Sequence

from rocm_matrix.interrupt import STOP
from rocm_matrix.records.results import CellResult

# Enough to end a worker and write a result. A thread that is still blocked on a socket then is left behind.
_WIND_DOWN_SECONDS = 12


def run_all(pending: Sequence[CellResult], run_one: Callable[[CellResult], None], jobs: int) -> None:
    """The cells mostly wait, for downloads, uv and the GPU lock, so threads suffice. Ctrl-C ends them all."""
    waiting = collections.deque(enumerate(pending, 1))

    def take() -> tuple[int, CellResult] | None:
        with contextlib.suppress(IndexError):
            return None if STOP.is_set() else waiting.popleft()
        return None

    def work() -> None:
        with contextlib.suppress(KeyboardInterrupt):
            for place, planned in iter(take, None):
                sys.stderr.write(f"[{place}/{len(pending)}] {planned.id}\n")
                run_one(planned)

    if jobs == 1:
        work()
        return
    sysconfig.get_config_vars()  # Before Python 3.12, a thread can see these half-filled. Finding uv needs them.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(jobs, len(pending)))]
    try:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            time.sleep(0.05)  # Unlike a join, this can be interrupted on Windows.
    except KeyboardInterrupt:
        STOP.set()
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(0, deadline - time.monotonic()))
