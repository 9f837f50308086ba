"""Results that are right at first, and differ in a later run; and a thread that never sleeps."""

import contextlib
import threading

from planted import Fault, replace, spoil_calls, together
from rocm_matrix.probe.lazy import torch


def reversed_rows(result):
    return result.flip(-1)


def next_number(result):
    return result.nextafter(result.new_tensor(torch.inf))


def once(target, call):
    return spoil_calls(target, reversed_rows, lambda number: number == call)


def change_the_last_bit(gradients):
    return [next_number(gradient) for gradient in gradients]


@contextlib.contextmanager
def spinning_thread():
    """Stand in for the runtime's thread. The pauses are short, and a loaded host may give it little of a core."""
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        with replace("probe.checks.idle._MOST_CORES", 0.05)(), replace("probe.checks.idle._PAUSES", 3)():
            yield
    finally:
        stop.set()
        thread.join()


#: What atomic additions do: every other result is off by one rounding.
ATOMICS = spoil_calls("F.conv2d", lambda result: result * (1 + torch.finfo(result.dtype).eps), lambda call: call % 2)
LAST_BIT = spoil_calls("torch.autograd.grad", change_the_last_bit, lambda number: number == 13)

FAULTS = [
    Fault("idle", spinning_thread, "caveat", says="of a CPU core", stand_ins=(together(),)),
    Fault("repeat[language]", once("F.silu", 41), says="run 21 of"),
    Fault("repeat[diffusion]", once("F.gelu", 30), says="run 30 of", stand_ins=(ATOMICS,), slow=True),
    Fault("repeat[diffusion-long]", once("F.gelu", 400), says="run 400 of", slow=True),
    Fault("repeat[video]", once("F.gelu", 17), says="run 17 of"),
    Fault("repeat[speech]", once("F.glu", 5), says="run 5 of"),
    Fault("repeat[training]", once("F.gelu", 7), says="run 7 of", stand_ins=(ATOMICS,)),
    Fault("repeat[deterministic]", LAST_BIT, says="run 4 of"),
]
