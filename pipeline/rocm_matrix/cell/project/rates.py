"""The rates that a project's command reports, which join the benchmarks."""

from __future__ import annotations

import math
import re
import statistics
from pathlib import Path

from rocm_matrix.records.results import Benchmark, Check
from rocm_matrix.text import decode

#: Names the file to which a command appends lines such as `decode 41.5 tokens/s`.
VARIABLE = "ROCM_MATRIX_RATES"
_LINE = re.compile(r"(?P<name>[\w.-]+)\s+(?P<value>[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?)\s+(?P<unit>\S.*)")


def read_rates(file: Path, work: str, drift: float) -> list[Check]:
    """Make one benchmark per name in the file. Several lines of one name are its samples."""
    if not file.is_file():
        return []
    samples: dict[str, list[float]] = {}
    units: dict[str, str] = {}
    for line in decode(file.read_bytes()).splitlines():
        if not line.strip():
            continue
        match = _LINE.fullmatch(line.strip())
        if match is None or not 0 < float(match["value"]) < math.inf:
            return [_refusal(line, "is no name, positive rate and unit. Write it like `decode 41.5 tokens/s`")]
        name = match["name"]
        if units.setdefault(name, match["unit"]) != match["unit"]:
            return [_refusal(line, f"has another unit than the earlier {units[name]}. Keep to one")]
        samples.setdefault(name, []).append(float(match["value"]))

    checks = []
    for name, values in samples.items():
        benchmark = _benchmark(values, units[name], work, drift)
        checks.append(Check(name=f"bench[project:{name}]", status="passed", benchmark=benchmark))
    return checks


def _refusal(line: str, problem: str) -> Check:
    return Check(name="bench[project]", status="error", message=f"the line {line[:80]!r} in {VARIABLE} {problem}.")


def _benchmark(samples: list[float], unit: str, work: str, drift: float) -> Benchmark:
    median = statistics.median(samples)
    spread = 0.0
    if len(samples) > 1:
        low, _, high = statistics.quantiles(samples, n=4, method="inclusive")
        spread = (high - low) / median
    return Benchmark(unit=unit, work=work, samples=tuple(samples), median=median, spread=spread, drift=drift)
