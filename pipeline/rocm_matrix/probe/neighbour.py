"""Another process that keeps the device busy, as a desktop or a second job does."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .context import CheckContext
from .outcomes import MissingHardware
from .process import die_with_parent, import_quickly

_BUSY = "@@rocm-matrix-busy\n"


@contextlib.contextmanager
def sharing_the_device(context: CheckContext) -> Iterator[None]:
    """Start such a process, and end it afterwards. Raises MissingHardware if it cannot use the device too."""
    command = [sys.executable, str(Path(__file__).with_name("launch.py")), "neighbour", context.device]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8", errors="replace") as process:
        try:
            assert process.stdout
            if _BUSY not in process.stdout:  # This reads up to that line, or to the end.
                raise MissingHardware("not run: a second process cannot use this device")
            yield
        finally:
            process.kill()


def main(device: str) -> None:
    """Multiply small matrices until killed."""
    die_with_parent()
    torch = import_quickly("torch")
    matrix = torch.randn(1024, 1024, device=device)

    def multiply() -> None:
        (matrix @ matrix).sum().item()

    multiply()
    print(_BUSY, end="", flush=True)
    while True:
        multiply()
