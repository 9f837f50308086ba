"""All the GPUs of a node together: collectives, peer copies and data-parallel training."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import ranks
from ..accuracy import GRADIENT_TOLERANCE, equal, within, worst
from ..context import CheckContext, dtype_named
from ..lazy import F, Tensor, distributed, torch
from ..outcomes import Metrics, Wrong
from ..ranks import Rank
from ..registry import check
from ..timing import as_benchmark, wall_seconds

_MEBIBYTE = 1 << 20
# RCCL has other protocols and kernels for small messages than for large ones. These are elements per rank.
_SMALL_COUNTS = (1, 1021, 32_771, 1_000_003)
# A prime, so that a block which lands in the wrong place does not match by chance.
_PERIOD = 4099
_SAMPLES = 7
_CALLS_PER_SAMPLE = 3
_SEVERAL_GPUS = "using several GPUs together"
_ACROSS_GPUS: dict[str, Any] = {"gpus": 2, "advisory": True, "uses": ("text", "training"), "avoid": _SEVERAL_GPUS}


class Exchange(NamedTuple):
    """One rank's part in a collective."""

    #: Carries it out, and returns the rank's result.
    run: Callable[[], Tensor]
    want: Tensor


def _all_reduce(rank: Rank, count: int, dtype: str) -> Exchange:
    total = rank.context.put(_values([rank.number], count, dtype))

    def run() -> Tensor:
        distributed.all_reduce(total)
        return total

    return Exchange(run, _values(range(rank.size), count, dtype))


def _all_gather(rank: Rank, count: int, dtype: str) -> Exchange:
    own = rank.context.put(_values([rank.number], count, dtype))
    gathered = own.new_zeros(rank.size * count)
    gather = getattr(distributed, "all_gather_single", None) or distributed.all_gather_into_tensor

    def run() -> Tensor:
        gather(gathered, own)
        return gathered.view(rank.size, count)

    return Exchange(run, torch.stack([_values([number], count, dtype) for number in range(rank.size)]))


def _reduce_scatter(rank: Rank, count: int, dtype: str) -> Exchange:
    own = rank.context.put(_values([rank.number], rank.size * count, dtype))
    part = own.new_zeros(count)
    scatter = getattr(distributed, "reduce_scatter_single", None) or distributed.reduce_scatter_tensor

    def run() -> Tensor:
        scatter(part, own)
        return part

    totals = _values(range(rank.size), rank.size * count, dtype)
    return Exchange(run, totals.view(rank.size, count)[rank.number])


_EXCHANGES = {"all-reduce": _all_reduce, "all-gather": _all_gather, "reduce-scatter": _reduce_scatter}


@check("reduce-scatter", "reduce-scatter", **_ACROSS_GPUS)
@check("all-gather", "all-gather", **_ACROSS_GPUS)
@check("all-reduce", "all-reduce", capability="all-reduce", **_ACROSS_GPUS)
def collective(context: CheckContext, name: str) -> Metrics:
    """Compare a collective's values on every rank, and measure its bus bandwidth as nccl-tests defines that."""
    size = ranks.count(context)
    message_bytes = _large_message_bytes(context)
    replies = ranks.on_each(context, exchange_on_rank, name, message_bytes)
    _require_right(replies)

    # An all-reduce is a reduce-scatter and an all-gather. In each, a rank's own share never leaves it.
    passes = 2 if name == "all-reduce" else 1
    gigabytes_per_link = passes * message_bytes * (size - 1) / size / 1e9
    samples_by_rank = [reply["seconds"] for reply in replies]
    slowest_rank_seconds = [max(sample) for sample in zip(*samples_by_rank, strict=True)]
    rates = [gigabytes_per_link / seconds for seconds in slowest_rank_seconds]
    label = f"bus bandwidth, {size} ranks, {message_bytes // _MEBIBYTE} MiB"
    return {"ranks": size, "benchmark": as_benchmark(rates, "GB/s", label, host_bound=not context.on_gpu)}


def exchange_on_rank(rank: Rank, name: str, message_bytes: int) -> Metrics:
    """Take part in a collective at each size. A rank that finds a wrong value goes on, or the others would hang."""
    shares = 1 if name == "all-reduce" else rank.size
    cases = [*itertools.product(_SMALL_COUNTS, ("float32", "float16")), (message_bytes // 4 // shares, "float32")]
    problems = []
    for count, dtype in cases:
        exchange = _EXCHANGES[name](rank, count, dtype)
        what = f"the {name} of {count} {dtype} elements on rank {rank.number}"
        try:
            _require_equal(what, exchange.run(), exchange.want)
        except Wrong as wrong:
            problems.append(str(wrong))
    distributed.all_reduce(rank.context.put(torch.zeros(1)))  # All ranks start their clocks together.
    seconds = [wall_seconds(rank.context, exchange.run, _CALLS_PER_SAMPLE) for _ in range(_SAMPLES)]
    return {"problems": problems, "seconds": seconds}


@check("peer-copy", **_ACROSS_GPUS)
def peer_copy(context: CheckContext) -> Metrics:
    """Copy from each GPU to each other one. The rate is that of the slowest pair."""
    size = ranks.count(context)
    large_count = _large_message_bytes(context) // 4 // 4
    rates_by_pair = {}
    for source in range(size):
        messages = [_values([source], count, "float32") for count in (1, 1021, large_count)]
        for target in range(size):
            if target != source:
                rates_by_pair[source, target] = _copy_between(context, source, target, messages)
    source, target = min(rates_by_pair, key=lambda pair: statistics.median(rates_by_pair[pair]))
    label = f"slowest pair of {size}, {4 * large_count // _MEBIBYTE} MiB"
    return {
        "ranks": size,
        "slowest_pair": f"{source} to {target}",
        "benchmark": as_benchmark(rates_by_pair[source, target], "GB/s", label, host_bound=not context.on_gpu),
    }


def _copy_between(context: CheckContext, source: int, target: int, messages: Sequence[Tensor]) -> list[float]:
    """Compare a copy of each message, and return samples of the last one's rate in GB/s."""
    for message in messages:
        sent = message.to(f"{context.device}:{source}", copy=True)
        received = torch.zeros_like(message, device=f"{context.device}:{target}")
        received.copy_(sent)
        _require_equal(f"a copy of {message.nbytes} bytes from GPU {source} to GPU {target}", received, message)

    # A copy between GPUs is ordered on the current streams of both, so waiting for the source is enough.
    with torch.cuda.device(source if context.on_gpu else -1):
        again = functools.partial(received.copy_, sent)
        return [sent.nbytes / 1e9 / wall_seconds(context, again, _CALLS_PER_SAMPLE) for _ in range(_SAMPLES)]


@check("data-parallel", gpus=2, advisory=True, uses=("training",), avoid=_SEVERAL_GPUS)
def data_parallel(context: CheckContext) -> Metrics:
    """Train with DistributedDataParallel. Every rank must end with the weights that one GPU gets from whole batches."""
    replies = ranks.on_each(context, train_on_rank)
    _require_right(replies)
    return worst([reply["metrics"] for reply in replies]) | {"ranks": len(replies)}


def train_on_rank(rank: Rank) -> Metrics:
    """Train on this rank's share of each batch, and then alone on all of it."""
    steps, rows_per_rank, width = 10, 16, rank.context.sized(1024, 64)
    torch.manual_seed(0)
    batches = rank.context.put(torch.randn(steps, rank.size, rows_per_rank, width))
    # Smooth activations: with ReLU, a rounding error can switch a unit off, and the two runs would part.
    layers = [torch.nn.Linear(width, width), torch.nn.Tanh(), torch.nn.Linear(width, width)]
    initial = torch.nn.Sequential(*layers).to(rank.context.device)

    # Small buckets give several all-reduces per step, which overlap with the backward pass.
    parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(initial), bucket_cap_mb=1)
    got = _weight_change(rank.context, parallel, batches[:, rank.number])
    want = _weight_change(rank.context, copy.deepcopy(initial), batches.flatten(1, 2))
    what = f"the change of the weights on rank {rank.number}, beside that of training on one GPU,"
    try:
        return {"problems": [], "metrics": within(what, got, want, GRADIENT_TOLERANCE["float32"])}
    except Wrong as wrong:
        return {"problems": [str(wrong)]}


def _weight_change(context: CheckContext, model: Any, batches: Tensor) -> Tensor:
    """Train a model to reverse its input, and return by how much that moved each weight."""
    before = context.fetch(torch.nn.utils.parameters_to_vector(model.parameters()))
    # The loss is a mean over the columns too, so the rate grows with them. Each step must move far more than rounding.
    optimizer = torch.optim.SGD(model.parameters(), lr=batches.shape[-1] / 256)
    for batch in batches:
        optimizer.zero_grad()
        F.mse_loss(model(batch), batch.flip(1)).backward()
        optimizer.step()
    return context.fetch(torch.nn.utils.parameters_to_vector(model.parameters())) - before


def _large_message_bytes(context: CheckContext) -> int:
    return context.sized(128, 4) * _MEBIBYTE


def _values(numbers: Sequence[int], count: int, dtype: str) -> Tensor:
    """Give the sum of what these ranks contribute: small whole numbers, whose sums are exact in any order."""
    period = torch.zeros(_PERIOD)
    for number in numbers:
        period += torch.randint(1, 32, (_PERIOD,), generator=torch.Generator().manual_seed(number))
    return period.to(dtype_named(dtype)).repeat(math.ceil(count / _PERIOD))[:count]


def _require_equal(what: str, on_device: Tensor, want: Tensor) -> None:
    got = on_device.cpu()
    if not torch.equal(got, want):  # The slower comparison says where they differ.
        equal(what, got.double(), want)


def _require_right(replies: Sequence[Metrics]) -> None:
    """Raise Wrong with the first problem that a rank found, and name all ranks that found one."""
    affected = [number for number, reply in enumerate(replies) if reply["problems"]]
    if affected:
        first_problem = replies[affected[0]]["problems"][0]
        names = ", ".join(str(number) for number in affected)
        raise Wrong(f"{first_problem}. Ranks with wrong values: {names}", {"ranks": len(replies)})
