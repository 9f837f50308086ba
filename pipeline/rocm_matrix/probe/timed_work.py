"""Operations at a size that suits the device. The benchmarks report their rates, and the cliffs compare them."""

from __future__ import annotations

import contextlib
import importlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from . import networks
from .accuracy import require_dtype
from .context import CheckContext
from .lazy import F, Tensor, torch
from .sizing import largest, naive_work
from .timing import Work

WEIGHTS_BYTES = 32 << 20


class Workload(NamedTuple):
    work: Work
    flops: float
    #: Spells out the work, since only equal work may be compared between runs.
    label: str
    backend: str | None


def inference_dtype(context: CheckContext) -> str:
    return context.sized("float16", "float32")


def blas_backend(context: CheckContext) -> str | None:
    """Name the BLAS library that torch prefers."""
    if not context.on_gpu:
        return None
    name = str(torch.backends.cuda.preferred_blas_library()).rpartition(".")[2]
    prefix = "hip" if torch.version.hip else "cu"
    return {"Cublas": f"{prefix}BLAS", "Cublaslt": f"{prefix}BLASLt"}.get(name, name)


def convolution_backend(context: CheckContext) -> str | None:
    """Name the library that convolutions go to, unless they use torch's own kernels."""
    if not context.on_gpu or not torch.backends.cudnn.enabled:
        return None
    return "MIOpen" if torch.version.hip else "cuDNN"


def attention_backend(query: Tensor) -> str | None:
    """Name the kernel that torch chooses for causal attention on inputs like this one."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # The function is private.
        choice = torch._fused_sdp_choice(query, query, query, is_causal=True)
        return str(importlib.import_module("torch.nn.attention").SDPBackend(choice).name).lower()
    return None


def product(context: CheckContext, dtype: str) -> Workload:
    """Multiply two square matrices."""

    def flops(size: int) -> float:
        return 2 * size**3

    require_dtype(context, dtype)
    cpu_size = 1024 if dtype == "float32" else 256
    size = largest(context, (4096, 2048, 1024), cpu=cpu_size, flops=flops, memory=lambda size: 12 * size**2)
    left = context.random(dtype, size, size)
    right = context.random(dtype, size, size)
    return Workload(lambda: torch.matmul(left, right), flops(size), f"{size}x{size} {dtype}", blas_backend(context))


def image_batch(context: CheckContext) -> int:
    """Return how many images of 64×64×64 the device convolves at once with 128 filters of 3×3."""

    def work(batch: int) -> int:
        return naive_work(batch, 128, 64 * 64, 64 * 9)

    return largest(context, (32, 16, 4, 1), cpu=2, convolution=work, memory=lambda batch: 2e7 * batch)


def image_convolution(context: CheckContext) -> Workload:
    """Convolve a batch of images with 3×3 kernels."""

    def flops(batch: int) -> float:
        return 2 * batch * 128 * 64 * 9 * 64 * 64

    dtype = inference_dtype(context)
    batch = image_batch(context)
    images = context.random(dtype, batch, 64, 64, 64)
    kernels = context.random(dtype, 128, 64, 3, 3)
    label = f"{batch}x64x64x64 to 128 channels, 3x3, {dtype}"
    return Workload(lambda: F.conv2d(images, kernels, padding=1), flops(batch), label, convolution_backend(context))


def video_convolution(context: CheckContext) -> Workload:
    """Apply one causal 3×3×3 layer of a video decoder to four frames, which two earlier ones precede."""
    channels = context.sized(128, 32)

    def flops(side: int) -> float:
        return 2 * channels**2 * 27 * 4 * side**2

    dtype = inference_dtype(context)
    side = largest(
        context,
        (128, 64, 32, 12),
        cpu=32,
        convolution=lambda side: naive_work(1, channels, 4 * side**2, 27 * channels),
        memory=lambda side: 4e4 * side**2,  # Unfolding makes 27 copies of the input.
    )
    frames = context.random(dtype, 1, channels, 6, side, side)
    kernels = context.random(dtype, channels, channels, 3, 3, 3)
    label = f"{channels} channels, 4x{side}x{side}, 3x3x3, {dtype}"
    return Workload(
        lambda: F.conv3d(frames, kernels, padding=(0, 1, 1)), flops(side), label, convolution_backend(context)
    )


def causal_attention(context: CheckContext) -> Workload:
    """Attend causally, with the kernel that torch chooses."""

    def flops(length: int) -> float:
        return 2 * 2 * 16 * length**2 * 64  # Two products, of which the causal mask leaves half.

    dtype = inference_dtype(context)
    # The memory is that of the math backend, which torch falls back to.
    length = largest(context, (4096, 2048, 512), cpu=256, flops=flops, memory=lambda length: 32 * 14 * length**2)
    query, key, value = (context.random(dtype, 2, 16, length, 64) for _ in range(3))

    def work() -> Tensor:
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)

    label = f"2x16 heads of 64, {length} tokens, causal, {dtype}"
    return Workload(work, flops(length), label, attention_backend(query))


def image_decoding(context: CheckContext) -> Workload:
    """Decode one image. It has half the channels of `conv2d[vae]`, which can make a display's GPU time out."""
    channels = context.sized(128, 32)

    def work(side: int) -> int:
        return naive_work(1, channels, side**2, 9 * channels)

    # The memory allows for unfolding.
    side = largest(context, (512, 256, 128, 64, 48), cpu=64, convolution=work, memory=lambda side: 5e3 * side**2)
    dtype = inference_dtype(context)
    model = networks.vae_decoder(networks.Layers(context, dtype), channels)
    latents = context.random(dtype, 1, 4, side // 8, side // 8)
    label = f"VAE decoder, {channels} channels, {side}x{side}, {dtype}"
    # Two layers at the full size, and smaller ones that come to a third of those.
    return Workload(lambda: model(latents), 2 * 2.7 * work(side), label, convolution_backend(context))


@contextlib.contextmanager
def weights_file() -> Iterator[Callable[[], Tensor]]:
    """Write a file of weights, and yield a function that maps it anew: private and writable, as safetensors does."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows keeps a file that is mapped.
        path = Path(folder) / "weights.bin"
        path.write_bytes(b"\x3c" * WEIGHTS_BYTES)
        yield lambda: torch.from_file(str(path), shared=False, size=WEIGHTS_BYTES // 2, dtype=torch.float16)
