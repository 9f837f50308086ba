"""Benchmarks. Each label spells out the work, since only equal work may be compared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import networks, timed_work
from ..accuracy import DTYPES
from ..context import CheckContext
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import INFERENCE, NEURAL, VISION, check, per_dtype
from ..sizing import largest, naive_work
from ..timed_work import Workload, attention_backend, blas_backend, convolution_backend, inference_dtype
from ..timing import Work, measure


@per_dtype("bench[gemm-{}]", DTYPES)
def gemm(context: CheckContext, dtype: str) -> Metrics:
    return _teraflops(context, timed_work.product(context, dtype))


@check("bench[bandwidth]")
def bandwidth(context: CheckContext) -> Metrics:
    """Read one buffer and write another, with a kernel: a copy may go through a slower DMA engine."""
    megabytes = largest(context, (1024, 256, 64), cpu=128, memory=lambda megabytes: 3e6 * megabytes)
    source = torch.rand(megabytes * 250_000, device=context.device)
    target = torch.empty_like(source)
    gigabytes_moved = 2 * megabytes / 1000
    return measure(context, lambda: torch.neg(source, out=target), gigabytes_moved, "GB/s", f"{megabytes} MB")


@check("bench[conv2d]", uses=VISION)
def conv2d(context: CheckContext) -> Metrics:
    return _teraflops(context, timed_work.image_convolution(context))


@check("bench[conv3d]", uses=("video",))
def conv3d(context: CheckContext) -> Metrics:
    return _teraflops(context, timed_work.video_convolution(context))


@check("bench[attention]", uses=NEURAL)
def attention(context: CheckContext) -> Metrics:
    return _teraflops(context, timed_work.causal_attention(context))


@check("bench[train-cnn]", uses=("training",))
def train_cnn(context: CheckContext) -> Metrics:
    """Train the CNN. A fast GPU needs a large batch, or the rate is that of Python launching kernels."""
    batches = (1024, 512, *networks.CNN_BATCHES)
    batch = largest(context, batches, cpu=32, convolution=networks.cnn_work, memory=lambda batch: 3e6 * batch)
    model = networks.cnn().to(context.device)
    images = context.random("float32", batch, 3, 32, 32)
    labels = torch.randint(10, (batch,), device=context.device)
    step = _training_step(model, lambda: F.cross_entropy(model(images), labels))
    return measure(context, step, batch, "images/s", f"CNN, batch {batch}, float32", convolution_backend(context))


@check("bench[train-gpt]", uses=("training",))
def train_gpt(context: CheckContext) -> Metrics:
    """Train a small language model, in mixed precision on a GPU."""
    layers, width, length, vocabulary = context.sized((4, 512, 512, 8192), (2, 128, 128, 1024))
    parameters = 12 * layers * width**2 + width * vocabulary
    sequence_flops = 6 * parameters * length
    batch = largest(
        context,
        (64, 16, 4, 1),
        cpu=4,
        flops=lambda batch: batch * sequence_flops,
        memory=lambda batch: 3e8 + 2e8 * batch,
    )
    with torch.device(context.device):
        model = networks.gpt(layers, width, length, vocabulary)
        tokens = torch.randint(vocabulary, (batch, length + 1))

    def loss() -> Tensor:
        with torch.autocast(context.device, dtype=torch.float16, enabled=context.on_gpu):
            logits = model.forward(tokens[:, :-1])
            return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    dtype = inference_dtype(context)
    query = context.random(dtype, 1, width // networks.HEAD_SIZE, length, networks.HEAD_SIZE).requires_grad_()
    backends = [name for name in (blas_backend(context), attention_backend(query)) if name]
    label = f"GPT, {layers} layers of {width}, batch {batch}x{length}, {dtype}"
    step = _training_step(model.modules, loss)
    return measure(context, step, batch * length, "tokens/s", label, ", ".join(backends) or None)


@check("bench[decode]", uses=("text",))
def decode(context: CheckContext) -> Metrics:
    """Generate text token by token. The host waits for each token, as a chat program does."""
    layers, cached_tokens, vocabulary = context.sized((16, 1024, 32_000), (2, 128, 1024))
    width = largest(
        context,
        (2048, 1024, 512),
        cpu=256,
        memory=lambda width: 2.5 * (13 * layers * width**2 + 3 * vocabulary * width),
    )
    dtype = inference_dtype(context)
    model = networks.decoder(networks.Layers(context, dtype), layers, width, cached_tokens, vocabulary)
    token = torch.zeros(1, 1, dtype=torch.int64, device=context.device)

    def next_token() -> Tensor:
        logits = model(token)
        token.fill_(int(logits.argmax()))
        return logits

    label = f"decoder, {layers} layers of {width}, {cached_tokens} cached tokens, batch 1, {dtype}"
    return measure(context, next_token, 1, "tokens/s", label, blas_backend(context), host_bound=True)


@check("bench[diffusion]", uses=("image",))
def diffusion(context: CheckContext) -> Metrics:
    """Make denoising steps with classifier-free guidance, which runs the UNet on a batch of two."""
    depth = context.sized(4, 1)
    channels, side = largest(
        context,
        ((640, 128), (640, 64), (640, 32), (320, 32), (256, 16)),
        cpu=(64, 16),
        convolution=lambda size: naive_work(2, size[0], size[1] ** 2, 9 * size[0]),
        memory=lambda size: 3e8 + 20 * size[1] ** 4,  # That of the math backend of attention.
    )
    dtype = inference_dtype(context)
    model = networks.unet(networks.Layers(context, dtype), channels, depth)
    latents = context.random(dtype, 2, 4, side, side)

    def step() -> Tensor:
        unguided, guided = model(latents)
        return latents[0] - 0.02 * torch.lerp(unguided, guided, 7.5)

    label = f"UNet, {channels} channels, {depth} transformer blocks, 2x4x{side}x{side}, {dtype}"
    return measure(context, step, 1, "steps/s", label, convolution_backend(context))


@check("bench[vae-decode]", uses=VISION)
def vae_decode(context: CheckContext) -> Metrics:
    decoding = timed_work.image_decoding(context)
    return measure(context, decoding.work, 1, "images/s", decoding.label, decoding.backend)


@check("bench[load-weights]", uses=INFERENCE)
def load_weights(context: CheckContext) -> Metrics:
    """Map a file that the system has cached, and copy it into a tensor on the device, as `load_state_dict` does.

    The tensor is allocated once. On the CPU, a new one per call is five times as slow whenever it gets new pages.
    """
    label = f"{timed_work.WEIGHTS_BYTES >> 20} MiB from a mapped file into an existing tensor"
    gigabytes = timed_work.WEIGHTS_BYTES / 1e9
    with timed_work.weights_file() as mapped:
        parameter = torch.empty_like(mapped(), device=context.device)
        return measure(context, lambda: parameter.copy_(mapped()), gigabytes, "GB/s", label, host_bound=True)


def _teraflops(context: CheckContext, workload: Workload) -> Metrics:
    return measure(context, workload.work, workload.flops / 1e12, "TFLOPS", workload.label, workload.backend)


def _training_step(model: Any, loss: Callable[[], Tensor]) -> Work:
    # A tiny rate keeps the network from learning its one batch, which would turn the gradients into zeros.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-6)

    def step() -> Tensor:
        value = loss()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        return value.detach()

    return step
