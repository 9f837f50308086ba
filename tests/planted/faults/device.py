import atexit
import contextlib
import os

from planted import Fault, replace, spoil

FLIPPED_BIT = spoil("torch.Tensor.clone", lambda numbers: numbers ^ 1)
UNPINNED = replace("torch.Tensor.pin_memory", lambda tensor: tensor)


def abort_at_exit():
    atexit.register(os.abort)
    return contextlib.nullcontext()


FAULTS = [
    Fault("device", spoil("torch.Tensor.__add__", lambda total: total * 0)),
    Fault("copy[pageable]", FLIPPED_BIT),
    Fault("copy[pinned]", FLIPPED_BIT, stand_ins=(UNPINNED,)),
    Fault("exit", abort_at_exit, outcome="crashed"),
    Fault("exit[pinned-loader]", abort_at_exit, outcome="crashed", slow=True),
    Fault("exit[unsynchronized]", abort_at_exit, outcome="crashed", slow=True),
]
