"""Comparing operator calls with float64 on the CPU. docs/comparison.md describes the method.

The orchestrator imports this file, `ledger.py` and `running.py`, so those three do not import torch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..context import CheckContext
from ..outcomes import Metrics, Wrong
from .ledger import Ledger
from .running import RunningOperator

if TYPE_CHECKING:
    from .mode import ComparingMode


def compare_calls(context: CheckContext, work: Callable[[], object]) -> Metrics:
    """Run `work`, and compare each distinct operator call that it makes on the device, backward passes included.

    Raises Wrong with every faulty operator, and Caveat if no call could be compared.
    """
    ledger = Ledger()
    with comparing_mode(context, ledger) as mode:
        try:
            with mode:
                work()
        except Exception as error:
            if ledger.faults:  # A wrong value often makes later code raise, and is the better answer.
                message = f"{ledger.describe_faults()}\nAfter that, the work raised {type(error).__name__}: {error}"
                raise Wrong(message, ledger.metrics()) from error
            mode.comparer.name_operator_in(error)
            raise
    return ledger.conclude()


@contextlib.contextmanager
def comparing_mode(context: CheckContext, ledger: Ledger) -> Iterator[ComparingMode]:
    """Yield a dispatch mode that records into `ledger`. It compares while it is entered, which may be many times."""
    from .comparer import Comparer
    from .mode import ComparingMode
    from .parts import CHECK_BUDGET

    folder = Path(context.folder) if context.folder else None
    with contextlib.closing(RunningOperator(context.operator_file)) as running:
        yield ComparingMode(context.device, Comparer(ledger.add, running, folder, CHECK_BUDGET), running)
