"""After a cell has run on every GPU of its target: naming the GPU that behaves unlike the others."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Mapping

from rocm_matrix.records.results import Check, Diagnosis

NAME = "odd-one-out"
# Equal GPUs differ by a few percent through their cooling and their silicon.
_SLOW = 0.85
_DIAGNOSIS = Diagnosis(
    kind="odd-gpu",
    cause="The same wheels behave differently on GPUs of one target, so the cause is that GPU, its slot or its load.",
    fix="Check that GPU's temperature, power cap, PCIe link and other users, then run again on it alone.",
)


def compare_gpus(checks: Iterable[Check]) -> Check:
    """Compare the outcomes and rates of each check between the GPUs."""
    by_name: dict[str, dict[int, Check]] = {}
    gpus = set()
    for check in checks:
        check_id = check.id
        if check_id.gpu is not None:
            gpus.add(check_id.gpu)
            by_name.setdefault(str(check_id.on_gpu(None)), {})[check_id.gpu] = check
    oddities: list[str] = []
    for name, by_gpu in by_name.items():
        oddities.extend(_oddities(name, by_gpu))
    if oddities:
        return Check(name=NAME, status="warning", message="; ".join(oddities), diagnosis=_DIAGNOSIS)
    return Check(name=NAME, status="passed", message=f"{len(gpus)} GPUs behave alike")


def _oddities(name: str, by_gpu: Mapping[int, Check]) -> Iterator[str]:
    passing = [f"gpu{gpu}" for gpu, check in by_gpu.items() if check.status == "passed"]
    for gpu, check in by_gpu.items():
        if passing and check.status not in ("passed", "skipped"):
            yield f"gpu{gpu} does not pass {name}, unlike {', '.join(passing)}"
            continue
        rate = check.benchmark
        if rate is None:
            continue
        peer_rates = []
        for other_gpu, other in by_gpu.items():
            if other_gpu != gpu and other.benchmark and other.benchmark.work == rate.work:
                peer_rates.append(other.benchmark.median)
        if not peer_rates:
            continue
        usual = statistics.median(peer_rates)
        if max(rate.samples) < _SLOW * usual:
            yield f"gpu{gpu} is {1 - rate.median / usual:.0%} slower than the others in {name}"
