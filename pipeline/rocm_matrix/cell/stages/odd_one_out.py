"""One cell on every GPU of its target: telling their checks apart, and naming the odd one out."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence

from rocm_matrix.records.results import Check, Diagnosis

NAME = "odd-one-out"
# Equal GPUs differ by a few percent through their cooling and their silicon.
_SLOW = 0.85
_DIAGNOSIS = Diagnosis(
    kind="odd-gpu",
    cause="The same wheels behave differently on GPUs of one target, so the cause is that GPU, its slot or its load.",
    fix="Check that GPU's temperature, power cap, PCIe link and other users, then run again on it alone.",
)


def on_gpu(name: str, label: str) -> str:
    """`gemm[float16]` becomes `gemm[float16,gpu1]`."""
    return f"{name[:-1]},{label}]" if name.endswith("]") else f"{name}[{label}]"


def odd_one_out(checks: Mapping[str, Sequence[Check]]) -> Check:
    """`checks` are per GPU label, under their plain names."""
    by_name: dict[str, dict[str, Check]] = {}
    for label, made in checks.items():
        for check in made:
            by_name.setdefault(check.name, {})[label] = check
    if oddities := [oddity for name, each in by_name.items() for oddity in _oddities(name, each)]:
        return Check(name=NAME, status="warning", message="; ".join(oddities), diagnosis=_DIAGNOSIS)
    return Check(name=NAME, status="passed", message=f"{len(checks)} GPUs behave alike")


def _oddities(name: str, checks: Mapping[str, Check]) -> Iterator[str]:
    passing = [label for label, check in checks.items() if check.status == "passed"]
    rates = {label: check.benchmark for label, check in checks.items() if check.benchmark}
    for label, check in checks.items():
        if passing and check.status not in ("passed", "skipped"):
            yield f"{label} does not pass {name}, unlike {', '.join(passing)}"
        elif own := rates.get(label):
            peers = [rate.median for other, rate in rates.items() if other != label and rate.work == own.work]
            if peers and max(own.samples) < _SLOW * statistics.median(peers):
                yield f"{label} is {1 - own.median / statistics.median(peers):.0%} slower than the others in {name}"
