"""Workarounds must apply however a call is reached. This plants two faults in the CPU's kernels."""

import concurrent.futures

import torch
from torch.nn import functional

from rocm_matrix.probe.workarounds.runtime.dispatch import Installation

ENTRIES = [
    {"operator": "scaled_dot_product_attention", "over": {"head size": 256}, "ways": ["math-attention"]},
    {"operator": "mm", "over": {"rows": 40}, "ways": ["parts"]},
]


LIBRARY = torch.library.Library("aten", "IMPL")


def plant(name, is_set_off):
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU")

    def faulty(keys, first, *args, **kwargs):
        result = kernel.call_boxed(keys, first, *args, **kwargs)
        if is_set_off(first):
            (result[0] if isinstance(result, tuple) else result).zero_()
        return result

    LIBRARY.impl(name, faulty, "CPU", with_keyset=True)


def work(tokens, rows):
    return functional.scaled_dot_product_attention(tokens, tokens, tokens), (rows @ rows[:2])[-4:]


def with_gradients(function, inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    results = function(*leaves)
    return *results, *torch.autograd.grad(sum(result.sin().sum() for result in results), leaves)


def is_right(got, want):
    return all(torch.allclose(ours, theirs, atol=1e-3) for ours, theirs in zip(got, want, strict=False))


torch.manual_seed(0)
inputs = torch.randn(1, 1, 8, 320), torch.randn(100, 2)
wanted = with_gradients(work, inputs)
plant("_scaled_dot_product_flash_attention_for_cpu", lambda query: query.shape[-1] > 256)
plant("mm", lambda left: len(left) > 64)
assert not any(is_right([ours], [theirs]) for ours, theirs in zip(work(*inputs), wanted, strict=False))

installed = Installation([entry | {"dtype": "float32", "fault": "wrong"} for entry in ENTRIES], "cpu")
compiled = torch.compile(work, backend="aot_eager", fullgraph=True)
for function in (work, compiled):
    assert is_right(with_gradients(function, inputs), wanted)
    with torch.inference_mode():
        assert is_right(function(*inputs), wanted)
assert is_right([each[0] for each in torch.vmap(work)(*[tensor[None] for tensor in inputs])], wanted)
with concurrent.futures.ThreadPoolExecutor() as thread:
    assert is_right(thread.submit(work, *inputs).result(), wanted)


# Inductor has its own way to each kernel.
with torch.no_grad():
    assert is_right(torch.compile(work, fullgraph=True)(*inputs), wanted)
