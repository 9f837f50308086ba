"""Running some work as if it were a user's program, in this process."""

import contextlib
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from rocm_matrix.probe.shadow import value_watch
from rocm_matrix.probe.shadow.allowance import Allowance
from rocm_matrix.probe.shadow.log import ProcessLog, ProgramLog, Settings
from rocm_matrix.probe.shadow.mode import ShadowMode
from rocm_matrix.probe.shadow.observer import Observer

NEVER = SimpleNamespace(permits=lambda: False, spending=contextlib.nullcontext)


@contextlib.contextmanager
def shadow_mode(*, has_time=True, as_on_a_gpu=False, every_call=False, batch_bytes=1 << 20):
    """Yield a mode, and what it found once the block has ended. Without time, only new calls are compared."""
    folder = Path(tempfile.mkdtemp(dir="."))
    observer = Observer(Settings("", "", "cpu", ".", "", every_call), ProcessLog(folder))
    for name in vars(observer.allowances):
        if name != "new_calls":
            setattr(observer.allowances, name, Allowance(600, 1) if has_time else NEVER)
    mode = ShadowMode(observer)
    found = SimpleNamespace()
    kept_bytes = batch_bytes if as_on_a_gpu else 0
    with contextlib.closing(mode.running), mock.patch.object(value_watch, "bytes_to_keep", return_value=kept_bytes):
        yield mode, found
        mode.finish()
    log = ProgramLog(folder)
    found.entries = list(log.entries())
    found.wrong = [entry for entry in found.entries if entry.kind == "wrong"]
    found.wrong_operators = [entry.operator for entry in found.wrong]
    found.nans = [entry for entry in found.entries if entry.kind == "nan"]
    found.counts = {count.name: count for count in log.counts()}


def watched(work, **options):
    with shadow_mode(**options) as (mode, found), mode:
        work()
    return found
