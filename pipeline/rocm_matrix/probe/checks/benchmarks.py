"""Benchmarks. Each label spells out the work, since only equal work may be compared."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

from .. import networks
from ..accuracy import DTYPES, require_dtype
from ..context import CheckContext, dtype_named
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import check, variants
from ..timing import largest, measure

_TERA = 1e12


def _blas(context: CheckContext) -> str | None:
    if not context.on_gpu:
        return None
    name = str(torch.backends.cuda.preferred_blas_library()).rpartition(".")[2]
    prefix = "hip" if torch.version.hip else "cu"
    return {"Cublas": f"{prefix}BLAS", "Cublaslt": f"{prefix}BLASLt"}.get(name, name)


def _convolutions(context: CheckContext) -> str | None:
    return ("MIOpen" if torch.version.hip else "cuDNN") if context.on_gpu and torch.backends.cudnn.enabled else None


def _attention_backend(query: Tensor) -> str | None:
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # The function is private.
        choice = torch._fused_sdp_choice(query, query, query, is_causal=True)
        return str(importlib.import_module("torch.nn.attention").SDPBackend(choice).name).lower()
    return None


def _random(context: CheckContext, dtype: str, *shape: int) -> Tensor:
    return torch.randn(shape, device=context.device, dtype=dtype_named(dtype))


@variants("bench[gemm-{}]", DTYPES)
def gemm(context: CheckContext, dtype: str) -> Metrics:
    require_dtype(context, dtype)
    size = 1024 if dtype == "float32" else 256
    if context.on_gpu:
        size = largest((4096, 2048, 1024), lambda n: 2 * n**3, lambda n: 12 * n**2)
    left, right = _random(context, dtype, size, size), _random(context, dtype, size, size)
    label = f"{size}x{size} {dtype}"
    return measure(context, lambda: torch.matmul(left, right), 2 * size**3 / _TERA, "TFLOPS", label, _blas(context))


@check("bench[bandwidth]")
def bandwidth(context: CheckContext) -> Metrics:
    megabytes = largest((1024, 256, 64), lambda _: 0, lambda n: 3e6 * n) if context.on_gpu else 128
    source = _random(context, "float32", megabytes * 250_000)
    target = torch.empty_like(source)
    # A kernel, not a copy, which may go through a slower DMA engine. Bytes read and bytes written both count.
    return measure(context, lambda: torch.neg(source, out=target), megabytes / 500, "GB/s", f"{megabytes} MB", None)


@check("bench[conv2d]")
def conv2d(context: CheckContext) -> Metrics:
    def flops(batch: int) -> float:
        return 2 * batch * 128 * 64 * 9 * 64 * 64

    dtype = context.sized("float16", "float32")
    batch = largest((32, 4), flops, lambda n: 2e7 * n) if context.on_gpu else 2
    images, kernels = _random(context, dtype, batch, 64, 64, 64), _random(context, dtype, 128, 64, 3, 3)
    label, amount = f"{batch}x64x64x64 to 128 channels, 3x3, {dtype}", flops(batch) / _TERA
    return measure(
        context, lambda: F.conv2d(images, kernels, padding=1), amount, "TFLOPS", label, _convolutions(context)
    )


@check("bench[attention]")
def attention(context: CheckContext) -> Metrics:
    def flops(length: int) -> float:
        return 2 * 2 * 16 * length**2 * 64  # Two products, of which the causal mask spares half.

    dtype = context.sized("float16", "float32")
    # The memory is that of the math backend, which torch falls back to.
    length = largest((4096, 2048, 512), flops, lambda n: 32 * 14 * n**2) if context.on_gpu else 256
    query, key, value = (_random(context, dtype, 2, 16, length, 64) for _ in range(3))

    def work() -> Tensor:
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)

    label = f"2x16 heads of 64, {length} tokens, causal, {dtype}"
    return measure(context, work, flops(length) / _TERA, "TFLOPS", label, _attention_backend(query))


def _training_step(model: Any, loss: Callable[[], Tensor]) -> Callable[[], Tensor]:
    # A tiny rate keeps the network from learning its one batch, which would turn the gradients into zeros.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-6)

    def step() -> Tensor:
        value = loss()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        return value.detach()

    return step


@check("bench[train-cnn]")
def cnn(context: CheckContext) -> Metrics:
    # A fast GPU needs a large batch, or the figure is that of Python launching kernels.
    batch = largest((1024, 128, 32), lambda n: n * networks.CNN_FLOPS, lambda n: 3e6 * n) if context.on_gpu else 32
    model = networks.cnn().to(context.device)
    images, labels = _random(context, "float32", batch, 3, 32, 32), torch.randint(10, (batch,), device=context.device)
    step = _training_step(model, lambda: F.cross_entropy(model(images), labels))
    return measure(context, step, batch, "images/s", f"CNN, batch {batch}, float32", _convolutions(context))


@check("bench[train-gpt]")
def gpt(context: CheckContext) -> Metrics:
    layers, width, length, vocabulary = context.sized((4, 512, 512, 8192), (2, 128, 128, 1024))
    flops = 6 * (12 * layers * width**2 + width * vocabulary) * length
    batch = largest((64, 16, 4, 1), lambda n: n * flops, lambda n: 3e8 + 2e8 * n) if context.on_gpu else 4
    model, forward = networks.gpt(layers, width, length, vocabulary)
    model.to(context.device)
    tokens = torch.randint(vocabulary, (batch, length + 1), device=context.device)

    def loss() -> Tensor:
        with torch.autocast(context.device, dtype=torch.float16, enabled=context.on_gpu):
            return F.cross_entropy(forward(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    dtype = context.sized("float16", "float32")
    used = [_blas(context), _attention_backend(_random(context, dtype, 1, width // 64, length, 64).requires_grad_())]
    label = f"GPT, {layers} layers of {width}, batch {batch}x{length}, {dtype}"
    step = _training_step(model, loss)
    return measure(context, step, batch * length, "tokens/s", label, ", ".join(filter(None, used)) or None)
