"""Print, as JSON, each fault's work with its workarounds as a multiple of the time of the sound kernel.

python costs.py FOLDER NAME ..., where FOLDER/NAME/workarounds.json holds those for the fault NAME.
"""

import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

import torch
from faults import FAULTS

from rocm_matrix.probe.workarounds.runtime.dispatch import Installation, gpu_name


def seconds(run):
    times = []
    while len(times) < 2 or sum(times) < 0.05:
        began = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times)


def ratio(run, entries, turns=3):
    ratios = []
    for _ in range(turns):
        with contextlib.closing(Installation(entries, gpu_name(torch.device("cuda")))):
            with_them = seconds(run)
        ratios.append(with_them / seconds(run))
    return statistics.median(ratios)


def main(folder, *names):
    ratios = {}
    all_entries = []
    for name in names:
        path = Path(folder, name, "workarounds.json")
        if path.exists():
            entries = json.loads(path.read_text(encoding="utf-8"))["workarounds"]
            function, inputs = FAULTS[name].work(1)
            on_gpu = [tensor.cuda() for tensor in inputs]
            ratios[name] = ratio(lambda function=function, on_gpu=on_gpu: function(*on_gpu), entries)
            all_entries += entries

    # Small calls, so that any cost of dispatching would show.
    values = torch.randn(64, 64, device="cuda")
    ratios["no affected operator"] = ratio(lambda: [values.sin().softmax(-1).sum() for _ in range(50)], all_entries, 41)
    print(json.dumps(ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
