"""Slowness is planted as a delay on the clock that the probe reads, so these neither sleep nor depend on the load."""

import contextlib
from types import SimpleNamespace

from planted import Fault, replace, together, wrap
from rocm_matrix.probe.lazy import torch


class Clock:
    """A clock that only the planted functions advance."""

    seconds = 0.0


def read_clock():
    Clock.seconds += 1e-7
    return Clock.seconds


def costing(target, seconds):
    """Make each call of a function take the time that `seconds` gives for its arguments."""

    def call(real, *arguments, **options):
        Clock.seconds += seconds(*arguments)
        return real(*arguments, **options)

    return wrap(target, call)


def products(**slowdowns):
    """Stand in for a GPU that multiplies at one teraflop per second, except in the given dtypes."""

    def multiply(left, right):
        Clock.seconds += 2 * len(left) ** 3 / 1e12 * slowdowns.get(str(left.dtype).removeprefix("torch."), 1)
        return left

    return replace("torch.matmul", multiply)


def scaled_products(seconds):
    def multiply(left, *arguments, **options):
        Clock.seconds += seconds
        return left

    return replace("torch._scaled_mm", multiply)


def math_attention():
    return torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)


@contextlib.contextmanager
def crawling_mapped_copies():
    mapped = []

    def from_file(real, *arguments, **options):
        mapped.append(real(*arguments, **options))
        return mapped[-1]

    def seconds(tensor, *arguments):
        return 5 if any(tensor is each for each in mapped) else 0.004

    with together(wrap("torch.from_file", from_file), costing("torch.Tensor.to", seconds))():
        yield


def compiling_each_shape(compile_seconds):
    def plant():
        seen = set()

        def seconds(sound):
            is_new = sound.shape not in seen
            seen.add(sound.shape)
            return compile_seconds if is_new else 1e-4

        return costing("F.instance_norm", seconds)()

    return plant


def busy_at_first():
    """Let another user of the GPU slow down the whole of the first measurement."""
    delays = iter([1, 1])
    return costing("F.conv3d", lambda *_: next(delays, 1e-4))()


CLOCK = together(
    replace("probe.timing.time", SimpleNamespace(perf_counter=read_clock)), replace("probe.timing._MOST_CALLS", 1)
)
GPU = (CLOCK, products())
BFLOAT16 = costing("torch.Tensor.__matmul__", lambda *_: 0.01)
SLOW_CONV2D = costing("F.conv2d", lambda *_: 1)
SLOW_CONV3D = costing("F.conv3d", lambda *_: 1)
SLOW_ATTENTION = costing("F.scaled_dot_product_attention", lambda *_: 1)


def cliff(name, plant, says, label="", stand_ins=GPU):
    return Fault(f"cliff[{name}]", plant, "slow", says, label, stand_ins)


FAULTS = [
    # The rates of float32 and float16 that were reported from a gfx1151 with hipBLASLt.
    cliff("gemm-float32", products(float32=23.9 / 0.41), "58 times slower"),
    cliff("gemm-float16", products(float16=10), "10 times slower"),
    cliff("gemm-bfloat16", products(bfloat16=10), "10 times slower"),
    cliff("gemm-float8", scaled_products(0.06), "6 times slower", stand_ins=(CLOCK, BFLOAT16, scaled_products(0.005))),
    cliff("attention", math_attention, "falls back to the math backend", label="math"),
    cliff("attention", SLOW_ATTENTION, "times slower than a matrix product", label="slow kernel"),
    cliff("conv2d", SLOW_CONV2D, "3x3 convolution"),
    cliff("conv3d", SLOW_CONV3D, "3x3x3"),
    cliff("conv3d-patches", SLOW_CONV3D, "patch embedding"),
    cliff("mapped-copy", crawling_mapped_copies, "mapped file"),
    cliff("new-shapes", compiling_each_shape(2.4), "new length"),
    Fault("cliff[gemm-float32]", together(CLOCK, products(float32=16)), "passed", label="matrix cores"),
    Fault("cliff[new-shapes]", together(CLOCK, compiling_each_shape(0.05)), "passed", label="quick planning"),
    Fault("cliff[conv3d]", together(*GPU, busy_at_first), "passed", label="shared GPU"),
]
