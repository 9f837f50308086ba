"""Four ranks of real torch on the CPU, of which one goes bad."""

import contextlib
import importlib
import os

from planted import Fault, replace, wrap
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.probe.lazy import torch

BAD_RANK = 2
_planted_in_rank = contextlib.ExitStack()


def spoil_the_output(real, output, *arguments, **options):
    """Get the last element wrong, but only of small messages."""
    real(output, *arguments, **options)
    if 1 < output.numel() < 10_000:
        output[-1] += 1


def spoil_the_input(real, output, own):
    real(output, own + 1)


def scale_the_loss(real, *arguments):
    """Send gradients that are 30% too large, but only when training together with the others."""
    loss = real(*arguments)
    return loss * 1.3 if len(arguments[0]) == 16 else loss


def newest(*names):
    return "torch.distributed." + next(name for name in names if hasattr(torch.distributed, name))


IN_RANK = {
    "output": lambda: wrap("torch.distributed.all_reduce", spoil_the_output),
    "gather": lambda: wrap(newest("all_gather_single", "all_gather_into_tensor"), spoil_the_input),
    "scatter": lambda: wrap(newest("reduce_scatter_single", "reduce_scatter_tensor"), spoil_the_output),
    "gradient": lambda: wrap("F.mse_loss", scale_the_loss),
    "death": lambda: replace("torch.distributed.all_reduce", lambda tensor: os._exit(7)),
}


def plant_in_rank(rank, name):
    _planted_in_rank.close()
    if name and rank.number == BAD_RANK:
        _planted_in_rank.enter_context(IN_RANK[name]()())
    return {}


def bad_rank(name):
    @contextlib.contextmanager
    def plant():
        ranks = importlib.import_module("rocm_matrix_probe.ranks")
        ranks.on_each(CheckContext("cpu"), plant_in_rank, name)
        yield
        if name != "death":
            ranks.on_each(CheckContext("cpu"), plant_in_rank, None)

    return plant


def bad_link():
    """Spoil what is sent to GPU 2. The CPU is one device, so the target is known by where its buffer was asked for."""
    targets = []

    def zeros_like(real, message, device):
        targets.append(device)
        return real(message, device=device)

    def copy_(real, target, source):
        return real(target, source + 1 if targets[-1] == "cpu:2" else source)

    stack = contextlib.ExitStack()
    stack.enter_context(wrap("torch.zeros_like", zeros_like)())
    stack.enter_context(wrap("torch.Tensor.copy_", copy_)())
    return stack


FAULTS = [
    Fault("peer-copy", bad_link, says="from GPU 0 to GPU 2"),
    Fault("all-reduce", bad_rank("death"), "raised", says="rank 2 of", label="dead rank", slow=True),
    Fault("all-reduce", bad_rank("output"), says="Ranks with wrong values: 2", slow=True),
    Fault("all-gather", bad_rank("gather"), says="at (2, 0)", slow=True),
    Fault("reduce-scatter", bad_rank("scatter"), says="Ranks with wrong values: 2", slow=True),
    Fault("data-parallel", bad_rank("gradient"), says="training on one GPU", slow=True),
]
