"""Comparing operator calls with float64 on the CPU. docs/comparison.md describes the method.

The orchestrator imports this file, `ledger.py` and `running.py`, so those three do not import torch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

from ..context import CheckContext
from ..outcomes import Caveat, Metrics, Wrong
from .ledger import Ledger
from .running import RunningOperator


def compare_calls(context: CheckContext, work: Callable[[], object]) -> Metrics:
    """Run `work`, and compare each distinct operator call that it makes on the device, backward passes included.

    Raises Wrong with every faulty operator, and Caveat if no call could be compared.
    """
    from .comparer import Comparer
    from .mode import ComparingMode
    from .parts import CHECK_BUDGET

    ledger = Ledger()
    folder = Path(context.folder) if context.folder else None
    with contextlib.closing(RunningOperator(context.operator_file)) as running:
        comparer = Comparer(ledger.add, running, folder, CHECK_BUDGET)
        try:
            with ComparingMode(context.device, comparer, running):
                work()
        except Exception as error:
            if ledger.faults:  # A wrong value often makes later code raise, and is the better answer.
                message = f"{ledger.describe_faults()}\nAfter that, the work raised {type(error).__name__}: {error}"
                raise Wrong(message, ledger.metrics()) from error
            comparer.name_operator_in(error)
            raise

    if ledger.faults:
        raise Wrong(ledger.describe_faults(), ledger.metrics())
    if not ledger.compared:
        raise Caveat(f"no operator call on the device was compared ({ledger.describe_gaps()})", ledger.metrics())
    return ledger.metrics()
