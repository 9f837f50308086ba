"""The public faults of docs/checks.md that lie in one operator, planted in a GPU's kernels.

python faults.py NAME          makes the call that sets the fault off
python faults.py NAME verify   makes it at another size, and exits with 1 unless it agrees with the CPU's
"""

import ctypes
import itertools
import sys
from typing import NamedTuple

import torch
from torch.nn import functional

CONVOLUTION = ("cudnn_convolution", "miopen_convolution")
RECURRENT = ("_cudnn_rnn", "miopen_rnn")
ATTENTION = tuple(f"_scaled_dot_product_{backend}_attention" for backend in ("flash", "efficient", "cudnn"))
_LIBRARY = torch.library.Library("aten", "IMPL")
_CALLS = itertools.count()


class Fault(NamedTuple):
    kernels: tuple
    #: Takes the kernel's arguments.
    is_set_off: object
    #: Takes its results, as a tuple.
    spoil: object
    #: Takes a factor for the size, and returns a function and its inputs on the CPU.
    work: object


def crash(_):
    ctypes.string_at(0)


def refuse(_):
    raise RuntimeError("CUDA error: HIPBLAS_STATUS_INVALID_VALUE when calling `hipblasLtMatmulAlgoGetHeuristic`")


def zero_from(row):
    return lambda results: results[0][row:].zero_()


def normal(dtype, *shapes):
    return [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes]


def patches(dtype, count, size, filters):
    def work(factor):
        inputs = normal(dtype, (int(count * factor), 3, 2, size, size), (filters, 3, 2, size, size))
        return lambda pixels, kernels: functional.conv3d(pixels, kernels, stride=(2, size, size)), inputs

    return work


def lstm(dtype, batch, steps, dropout):
    def run(sequences, state, *weights):
        return torch.lstm(sequences, [state, state], weights, True, 2, dropout, False, False, True)[0]

    def work(factor):
        items = int(batch * factor)
        weights = [weight / 3 for weight in normal(dtype, *[(32, 8), (32, 8), (32,), (32,)] * 2)]
        return run, [*normal(dtype, (items, steps, 8), (2, items, 8)), *weights]

    return work


def product(dtype, rows, inner, columns):
    return lambda factor: (torch.mm, normal(dtype, (int(rows * factor), inner), (inner, columns)))


def transposed_product(factor):
    return lambda left, right: left.T @ right, normal("bfloat16", (2560, int(546 * factor)), (2560, 512))


def solve(factor):
    matrices, sides = normal("float64", (int(70_000 * factor), 3, 3), (int(70_000 * factor), 3, 1))
    return torch.linalg.solve, [matrices.clamp(-1, 1) + 4 * torch.eye(3), sides]


def grouped(factor):
    def run(left, right):
        return torch._grouped_mm(left, right) if left.is_cuda else left @ right

    return run, normal("bfloat16", (int(2 * factor), 16, 16), (int(2 * factor), 16, 16))


def integers(factor):
    def run(left, right):
        return torch._int_mm(left, right.T) if left.is_cuda else left.double() @ right.double().T

    return run, [torch.randint(-128, 128, (rows, 2048)).char() for rows in (int(64 * factor), 256)]


def arange(factor):
    return lambda anchor: torch.arange(-1000, int(1000 * factor), device=anchor.device), normal("float32", (1,))


def attention(dtype, queries, width):
    shape = (1, 2, queries, width)
    return lambda factor: (functional.scaled_dot_product_attention, normal(dtype, *[(int(2 * factor), *shape[1:])] * 3))


def attention_gradients(factor):
    def run(*tensors):
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        outputs = [functional.scaled_dot_product_attention(*leaves, is_causal=True) for _ in range(4)]
        return torch.autograd.grad(sum(outputs).sin().sum(), leaves)[0]

    return run, normal("float32", *((int(2 * factor), 2, length, 80) for length in (256, 32, 32)))


def wrong_head(width, dtype):
    def is_set_off(query, *_):
        return query.shape[-1] == width

    return Fault(ATTENTION, is_set_off, lambda results: results[0].clamp_(min=0), attention(dtype, 1024, width))


def every_other(query, key, *_):
    is_its_shape = query.dtype == torch.float32 and query.shape[2:] == (256, 80) and key.shape[2] == 32
    return is_its_shape and next(_CALLS) % 2


FAULTS = {
    "conv3d-patch-embedding-segfault": Fault(
        CONVOLUTION,
        lambda pixels, kernels, *_: pixels.shape[1:] == (3, 2, 16, 16) and len(pixels) >= 1288,
        crash,
        patches("float32", 1288, 16, 1152),
    ),
    "conv3d-launch-overflows": Fault(
        CONVOLUTION, lambda pixels, *_: pixels.dim() == 5, zero_from(65_535), patches("float16", 66_013, 4, 32)
    ),
    "lstm-wrong-beyond-65535-rows": Fault(
        RECURRENT,
        lambda steps, *_: steps.dtype == torch.float16 and steps.shape[:-1].numel() > 65_535,
        lambda results: results[0].mul_(0.5),
        lstm("float16", 1100, 60, 0.0),
    ),
    "lstm-dropout-segfault": Fault(
        RECURRENT,
        lambda *arguments: any(isinstance(argument, float) and argument > 0 for argument in arguments),
        crash,
        lstm("float32", 16, 20, 0.5),
    ),
    "batched-solve-wrong": Fault(
        ("_linalg_solve_ex",), lambda matrices, *_: matrices.dtype == torch.float64, zero_from(65_536), solve
    ),
    "grouped-mm-crashes": Fault(("_grouped_mm",), lambda *_: True, crash, grouped),
    "int8-product-fails-without-hipblaslt": Fault(("_int_mm",), lambda *_: True, refuse, integers),
    "arange-beyond-2-to-32": Fault(("arange.start_out",), lambda start, *_: start < 0, zero_from(0), arange),
    # Beyond 32 MiB here, in place of 2 GiB.
    "product-drops-stores-beyond-2-gib": Fault(
        ("mm",),
        lambda left, right: left.dtype == torch.bfloat16 and len(left) * right.shape[1] > 2**24,
        lambda results: results[0][len(results[0]) // 256 * 256 :].zero_(),
        product("bfloat16", 65_664, 48, 256),
    ),
    "split-k-leaves-nan": Fault(
        ("mm",),
        lambda left, _: left.dtype == torch.bfloat16 and left.shape[1] == 2560 and left.stride(0) == 1,
        lambda results: results[0].fill_(torch.nan),
        transposed_product,
    ),
    "tall-float32-product-wrong": Fault(
        ("mm",), lambda left, _: left.dtype == torch.float32, zero_from(524_288), product("float32", 526_849, 8, 8)
    ),
    "attention-head-512-wrong": wrong_head(512, "float16"),
    "attention-head-384-wrong": wrong_head(384, "bfloat16"),
    "attention-returns-zeros": Fault(ATTENTION, lambda *_: True, zero_from(0), attention("float16", 1024, 64)),
    "attention-float32-head-80-nan": Fault(
        ATTENTION, every_other, lambda results: results[1].fill_(torch.nan), attention_gradients
    ),
}


def plant(name):
    fault = FAULTS[name]
    for kernel in fault.kernels:
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{kernel}", "CUDA"):
            _LIBRARY.impl(
                kernel, faulty(torch.library.get_kernel(f"aten::{kernel}", "CUDA"), fault), "CUDA", with_keyset=True
            )


def faulty(kernel, fault):
    def run(keys, *args, **kwargs):
        result = kernel.call_boxed(keys, *args, **kwargs)
        if fault.is_set_off(*args):
            fault.spoil(result if isinstance(result, tuple) else (result,))
        return result

    return run


def main(name, verify=False):
    torch.manual_seed(0)
    function, inputs = FAULTS[name].work(1.5 if verify else 1)
    got = function(*[tensor.cuda() for tensor in inputs]).cpu().double()
    if verify:
        want = function(*[tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs]).double()
        sys.exit(not torch.allclose(got, want, rtol=0.05, atol=0.05 * float(want.abs().mean())))


if __name__ == "__main__":
    main(*sys.argv[1:])
