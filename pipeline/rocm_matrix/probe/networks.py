"""The networks that are trained, timed or checked. They have random weights, and are written on torch alone."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .context import CheckContext, dtype_named
from .lazy import F, Tensor, torch
from .sizing import naive_work

#: The batches in which GPUs train the CNN.
CNN_BATCHES = (128, 64, 32, 16)
HEAD_SIZE = 64
_NORM_GROUPS = 32
Layer = Callable[[Tensor], Tensor]
#: The state is rounded at every step of every layer, so these are wider than a single operator's.
TOLERANCES = {"float32": 1e-3, "float16": 5e-2}


class Network(NamedTuple):
    #: Holds the parameters.
    modules: Any
    forward: Callable[[Tensor], Tensor]


def cnn() -> Any:
    """Build a classifier of 32×32 images with three convolutions."""
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(64, 128, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(8192, 256),
        nn.ReLU(),
        nn.Linear(256, 10),
    )


def cnn_work(batch: int) -> int:
    """Return the `naive_work` of the CNN's largest convolution."""
    return naive_work(batch, 64, 32 * 32, 32 * 9)


def gpt(layers: int, width: int, length: int, vocabulary: int) -> Network:
    """Build a decoder that maps sequences of `length` tokens to logits."""
    nn = torch.nn
    blocks = nn.ModuleList(_gpt_block(width) for _ in range(layers))
    words = nn.Embedding(vocabulary, width)
    positions = nn.Embedding(length, width)
    head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(tokens: Tensor) -> Tensor:
        state = words(tokens) + positions.weight
        for project, mix, feed_forward in blocks:
            query, key, value = _split_heads(project(state))
            attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
            state = state + mix(_join_heads(attended))
            state = state + feed_forward(state)
        return head(state)

    return Network(nn.ModuleList([words, positions, blocks, head]), forward)


def _gpt_block(width: int) -> Any:
    nn = torch.nn
    project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
    mix = nn.Linear(width, width)
    widen = nn.Linear(width, 4 * width)
    narrow = nn.Linear(4 * width, width)
    return nn.ModuleList([project, mix, nn.Sequential(nn.LayerNorm(width), widen, nn.GELU(), narrow)])


def _split_heads(projected: Tensor) -> Tensor:
    """Turn batch × tokens × 3·width into the queries, keys and values, each batch × heads × tokens × head size."""
    return projected.unflatten(-1, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4)


def _join_heads(attended: Tensor) -> Tensor:
    return attended.transpose(1, 2).flatten(2)


class Layers:
    """Makes layers for inference, whose weights are drawn on the device: that is much quicker than copying them."""

    def __init__(self, context: CheckContext, dtype: str) -> None:
        self.random = functools.partial(context.random, dtype)

    def linear(self, inputs: int, outputs: int) -> Callable[[Tensor], Tensor]:
        weight = self.random(outputs, inputs) * inputs**-0.5
        return lambda state: F.linear(state, weight)

    def convolution(self, inputs: int, outputs: int) -> Callable[[Tensor], Tensor]:
        weight = self.random(outputs, inputs, 3, 3) * (9 * inputs) ** -0.5
        bias = self.random(outputs) * 0.1
        return lambda images: F.conv2d(images, weight, bias, padding=1)

    def residual_block(self, channels: int) -> Callable[[Tensor], Tensor]:
        first = self.convolution(channels, channels)
        second = self.convolution(channels, channels)

        def forward(images: Tensor) -> Tensor:
            hidden = first(F.silu(F.group_norm(images, _NORM_GROUPS)))
            return images + second(F.silu(F.group_norm(hidden, _NORM_GROUPS)))

        return forward

    def transformer_block(self, width: int, cached_tokens: int = 0) -> Callable[[Tensor], Tensor]:
        """Make attention and a gated feed-forward layer. With a cache, it takes one token, which fills its last row."""
        project = self.linear(width, 3 * width)
        mix = self.linear(width, width)
        widen = self.linear(width, 6 * width)
        narrow = self.linear(3 * width, width)
        cache = self.random(2, 1, width // HEAD_SIZE, cached_tokens, HEAD_SIZE)

        def forward(state: Tensor) -> Tensor:
            query, key, value = _split_heads(project(F.layer_norm(state, (width,))))
            if cached_tokens:
                cache[..., -1:, :] = torch.stack([key, value])
                key, value = cache
            state = state + mix(_join_heads(F.scaled_dot_product_attention(query, key, value)))
            gate, hidden = widen(F.layer_norm(state, (width,))).chunk(2, -1)
            return state + narrow(F.silu(gate) * hidden)

        return forward


def decoder(layers: Layers, depth: int, width: int, cached_tokens: int, vocabulary: int) -> Callable[[Tensor], Tensor]:
    """Build a language model that maps one token, and its cache of earlier ones, to the next token's logits."""
    words = layers.random(vocabulary, width)
    blocks = [layers.transformer_block(width, cached_tokens) for _ in range(depth)]
    head = layers.linear(width, vocabulary)

    def forward(token: Tensor) -> Tensor:
        state = F.embedding(token, words)
        for block in blocks:
            state = block(state)
        return head(F.layer_norm(state, (width,)))

    return forward


def unet(layers: Layers, channels: int, depth: int) -> Callable[[Tensor], Tensor]:
    """Build a denoiser of latents with four channels: two resolutions, with `depth` transformer blocks in the lower."""
    enter = layers.convolution(4, channels)
    upper_in, lower_in, lower_out, upper_out = (layers.residual_block(channels) for _ in range(4))
    blocks = [layers.transformer_block(channels) for _ in range(depth)]
    leave = layers.convolution(channels, 4)

    def forward(latents: Tensor) -> Tensor:
        skip = upper_in(enter(latents))
        lower = lower_in(F.avg_pool2d(skip, 2))
        tokens = lower.flatten(2).transpose(1, 2)
        for block in blocks:
            tokens = block(tokens)
        lower = lower_out(tokens.transpose(1, 2).reshape(lower.shape).contiguous())
        return leave(upper_out(skip + F.interpolate(lower, scale_factor=2)))

    return forward


def vae_decoder(layers: Layers, channels: int) -> Callable[[Tensor], Tensor]:
    """Build a decoder from latents with four channels to RGB images of eight times their height and width."""
    enter = layers.convolution(4, channels)
    blocks = [layers.residual_block(channels) for _ in range(3)]
    leave = layers.convolution(channels, 3)

    def forward(latents: Tensor) -> Tensor:
        images = enter(latents)
        for block in blocks:
            images = block(F.interpolate(images, scale_factor=2))
        return leave(images)

    return forward


def recurrent_layer(context: CheckContext, kind: str, dtype: str, **options: Any) -> tuple[Any, Any]:
    """Make a batch-first `torch.nn.LSTM`, `GRU` or `RNN` on the device, and its float64 twin without dropout."""
    layer = getattr(torch.nn, kind)(batch_first=True, dtype=dtype_named(dtype), **options).requires_grad_(False)
    twin = copy.deepcopy(layer).double().eval()
    return layer.to(context.device).eval(), twin


def outputs_of(layer: Any) -> Layer:
    """Give the function from a batch of sequences to the layer's output at each step."""
    return lambda sequences: layer(sequences)[0]
