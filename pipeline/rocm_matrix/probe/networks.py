"""The two networks that are trained."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .lazy import F, Tensor, torch

#: Of one image's forward and backward pass.
CNN_FLOPS = 245e6


def cnn() -> Any:
    nn = torch.nn
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 128, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(8192, 256), nn.ReLU(), nn.Linear(256, 10)),
    )


def gpt(layers: int, width: int, length: int, vocabulary: int) -> tuple[Any, Callable[[Tensor], Tensor]]:
    """A decoder with heads of 64: its modules, and the function from tokens to logits."""
    nn = torch.nn
    blocks = nn.ModuleList(
        nn.ModuleList(
            [
                nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
                nn.Linear(width, width),
                nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)),
            ]
        )
        for _ in range(layers)
    )
    words, places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
    head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(tokens: Tensor) -> Tensor:
        state = words(tokens) + places.weight
        for project, mix, feed in blocks:
            query, key, value = project(state).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
            state = state + mix(attended.transpose(1, 2).flatten(2))
            state = state + feed(state)
        return head(state)

    return nn.ModuleList([words, places, blocks, head]), forward
