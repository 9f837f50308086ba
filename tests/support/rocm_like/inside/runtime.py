"""`torch.cuda`, with the devices that the real HIP runtime lists."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from . import build

_LEAST_ALLOCATION = 2 << 20


@functools.cache
def gpus():
    """Ask HIP once, as torch does. It runs in a process of its own, since it needs a newer libstdc++ than torch's."""
    command = [sys.executable, "-I", "-S", Path(__file__).with_name("hip_devices.py"), "--properties"]
    printed = subprocess.run(command, env=os.environ | build.HIP_VARIABLES, stdout=subprocess.PIPE, check=True).stdout
    return [_as_torch_describes(properties) for properties in json.loads(printed)]


def _as_torch_describes(properties):
    gfx = properties["gcnArchName"]
    return SimpleNamespace(
        **properties | {"name": properties["name"] or "ROCm-like test device"},
        major=int(gfx[3:-2]),
        minor=int(gfx[-2], 16),
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        L2_cache_size=4 << 20,
    )


class Event:
    def __init__(self, *_, **__):
        self._time = None

    def record(self, stream=None):
        self._time = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end._time - self._time)

    def query(self):
        return True

    def wait(self, stream=None):
        """Return at once: all work has ended when its call returns."""

    synchronize = wait


class Stream:
    cuda_stream = 0

    def __init__(self, *_, **__):
        self.device = torch.device("cuda", torch.cuda.current_device())

    def record_event(self, event=None):
        event = event or Event()
        event.record()
        return event

    def synchronize(self, other=None):
        """Return at once: all work has ended when its call returns."""

    wait_stream = wait_event = synchronize


class Graph:
    """Replays the operators that it captured, on the same tensors."""

    def __init__(self):
        self.calls = []

    def replay(self):
        for operator, arguments, options, outputs in self.calls:
            for output, value in zip(tree_leaves(outputs), tree_leaves(operator(*arguments, **options)), strict=True):
                if torch.is_tensor(output) and output.data_ptr() != value.data_ptr():
                    output.copy_(value)


class Capture(TorchDispatchMode):
    """`torch.cuda.graph`. Unlike the real one, it also runs what it captures."""

    def __init__(self, graph, *_, **__):
        super().__init__()
        self._graph = graph

    @classmethod
    def _should_skip_dynamo(cls):  # Importing Dynamo takes seconds.
        return False

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        outputs = operator(*arguments, **(options or {}))
        self._graph.calls.append((operator, arguments, options or {}, outputs))
        return outputs


def install(library):
    """Replace the parts of `torch.cuda` that a CPU build lacks."""
    cuda = torch.cuda

    def initialize():
        if cuda._initialized:
            return
        if not gpus():
            raise RuntimeError("No HIP GPUs are available")
        library.describe_gpus(len(gpus()), not gpus()[0].gcnArchName.startswith("gfx10"))  # AOTriton has no gfx10.
        cuda._initialized = True

    def properties(device=None):
        initialize()
        return gpus()[cuda._get_device_index(device, optional=True)]

    def exchange_device(index):
        previous = library.get_device()
        if index >= 0:
            library.set_device(index)
        return previous

    def memory(device=None):
        total = properties(device).total_memory
        return total * 3 // 4, total

    replacements = {
        "is_available": lambda: bool(gpus()),
        "device_count": lambda: len(gpus()),
        "init": initialize,
        "_lazy_init": initialize,
        "get_device_properties": properties,
        "current_device": lambda: library.get_device(),  # noqa: PLW0108  (Dynamo wants functions that it can hash)
        "set_device": lambda device: exchange_device(cuda._get_device_index(device)),
        "_exchange_device": exchange_device,
        "_maybe_exchange_device": lambda index: exchange_device(index),  # noqa: PLW0108  (Dynamo wants two functions)
        "Event": Event,
        "Stream": Stream,
        "current_stream": lambda device=None: Stream(),
        "default_stream": lambda device=None: Stream(),
        "stream": lambda stream: contextlib.nullcontext(),
        "CUDAGraph": Graph,
        "graph": Capture,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": memory,
        "memory_snapshot": lambda: [],  # noqa: PIE807
        # The GPU draws from the CPU's generator.
        "manual_seed": lambda seed: torch.default_generator.manual_seed(seed),  # noqa: PLW0108
        "manual_seed_all": lambda seed: torch.default_generator.manual_seed(seed),  # noqa: PLW0108
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    }
    for name in ("synchronize", "empty_cache", "reset_peak_memory_stats"):
        replacements[name] = lambda device=None: None
    for name in ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"):
        replacements[name] = lambda device=None: _LEAST_ALLOCATION if cuda._initialized else 0
    vars(cuda).update(replacements)
    torch._C._cuda_isCurrentStreamCapturing = lambda: False
    torch._C._cuda_getCurrentRawStream = lambda index: 0
    # Recurrent layers would otherwise ask for cuDNN's flat weights.
    torch.backends.cudnn.m.is_acceptable = lambda tensor: False
