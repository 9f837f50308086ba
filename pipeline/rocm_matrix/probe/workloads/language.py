"""A decoder in the style of Llama and Qwen: grouped-query attention, rotary embeddings, RMS norm and experts."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from ..lazy import Tensor

VOCABULARY = 1003
PADDING_TOKEN = 0
_END_TOKENS = (1, 2)
_WIDTH = 128
_HEAD_SIZE = 64
_QUERY_HEADS = 4
_KEY_HEADS = 2
_EXPERTS = 4
_EXPERTS_PER_TOKEN = 2


@dataclass
class Cache:
    """The keys and values of the tokens that one layer has seen."""

    keys: Tensor = None
    values: Tensor = None

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.keys is not None:
            keys = torch.cat([self.keys, keys], dim=2)
            values = torch.cat([self.values, values], dim=2)
        self.keys, self.values = keys, values
        return keys, values


class RMSNorm(nn.Module):
    """RMS norm in separate float32 steps, as most published models write it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, state: Tensor) -> Tensor:
        precise = state.float()
        scale = torch.rsqrt(precise.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * (precise * scale).to(state.dtype)


def _rotary_angles(positions: Tensor) -> Tensor:
    exponents = torch.arange(0, _HEAD_SIZE, 2, device=positions.device).float() / _HEAD_SIZE
    frequencies = 1.0 / 10_000**exponents
    angles = positions[:, None, :, None].float() @ frequencies[None, :]
    return torch.cat([angles, angles], dim=-1)


def _rotate(heads: Tensor, angles: Tensor) -> Tensor:
    half = _HEAD_SIZE // 2
    turned = torch.cat([-heads[..., half:], heads[..., :half]], dim=-1)
    return heads * angles.cos().to(heads.dtype) + turned * angles.sin().to(heads.dtype)


def _split_heads(state: Tensor) -> Tensor:
    return state.unflatten(-1, (-1, _HEAD_SIZE)).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(_WIDTH, _QUERY_HEADS * _HEAD_SIZE)
        self.key = nn.Linear(_WIDTH, _KEY_HEADS * _HEAD_SIZE)
        self.value = nn.Linear(_WIDTH, _KEY_HEADS * _HEAD_SIZE)
        self.head_norm = nn.RMSNorm(_HEAD_SIZE, eps=1e-6)
        self.output = nn.Linear(_QUERY_HEADS * _HEAD_SIZE, _WIDTH, bias=False)

    def forward(self, state: Tensor, angles: Tensor, visible: Tensor, cache: Cache) -> Tensor:
        query = _rotate(self.head_norm(_split_heads(self.query(state))), angles)
        key = _rotate(self.head_norm(_split_heads(self.key(state))), angles)
        key, value = cache.extend(key, _split_heads(self.value(state)))
        if visible is None:
            is_prompt = query.shape[2] > 1
            attended = F.scaled_dot_product_attention(query, key, value, is_causal=is_prompt, enable_gqa=True)
        else:
            # Fused kernels take a mask only with as many key heads as query heads.
            key = key.repeat_interleave(_QUERY_HEADS // _KEY_HEADS, dim=1)
            value = value.repeat_interleave(_QUERY_HEADS // _KEY_HEADS, dim=1)
            attended = F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
        return self.output(attended.transpose(1, 2).flatten(2))


class GatedFeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_and_up = nn.Linear(_WIDTH, 4 * _WIDTH, bias=False)
        self.down = nn.Linear(2 * _WIDTH, _WIDTH, bias=False)

    def forward(self, state: Tensor) -> Tensor:
        gate, up = self.gate_and_up(state).chunk(2, dim=-1)
        return self.down(F.silu(gate) * up)


class Experts(nn.Module):
    """Sends each token to its best experts, by sorting the tokens into one group per expert."""

    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(_WIDTH, _EXPERTS, bias=False)
        self.experts = nn.ModuleList(GatedFeedForward() for _ in range(_EXPERTS))

    def forward(self, state: Tensor) -> Tensor:
        tokens = state.flatten(0, 1)
        shares, chosen = self.router(tokens).softmax(-1, dtype=torch.float32).topk(_EXPERTS_PER_TOKEN)
        shares = shares / shares.sum(-1, keepdim=True)
        sorted_experts, order = chosen.flatten().sort()
        token_of_row = order // _EXPERTS_PER_TOKEN
        counts = torch.histc(sorted_experts.float(), bins=_EXPERTS, min=0, max=_EXPERTS - 1)
        group_starts = counts.cumsum(0).long()[:-1].tolist()

        groups = tokens[token_of_row].tensor_split(group_starts)
        outputs = torch.cat([expert(group) for expert, group in zip(self.experts, groups, strict=True)])
        weighted = (outputs * shares.flatten()[order, None]).to(tokens.dtype)
        return torch.zeros_like(tokens).index_add_(0, token_of_row, weighted).view_as(state)


class Layer(nn.Module):
    def __init__(self, feed_forward: nn.Module) -> None:
        super().__init__()
        self.attention_norm = RMSNorm(_WIDTH)
        self.attention = Attention()
        self.feed_forward_norm = RMSNorm(_WIDTH)
        self.feed_forward = feed_forward

    def forward(self, state: Tensor, angles: Tensor, visible: Tensor, cache: Cache) -> Tensor:
        state = state + self.attention(self.attention_norm(state), angles, visible, cache)
        return state + self.feed_forward(self.feed_forward_norm(state))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, _WIDTH)
        self.layers = nn.ModuleList([Layer(GatedFeedForward()), Layer(Experts())])
        self.norm = RMSNorm(_WIDTH)
        self.head = nn.Linear(_WIDTH, VOCABULARY, bias=False)

    def new_caches(self) -> list[Cache]:
        return [Cache() for _ in self.layers]

    def forward(self, tokens: Tensor, is_real: Tensor, caches: list[Cache]) -> Tensor:
        """Give the logits of the new `tokens`. `is_real` is false for padding, and covers the cached tokens too."""
        new = tokens.shape[1]
        positions = (is_real.long().cumsum(-1) - 1).masked_fill_(~is_real, 0)[:, -new:]
        angles = _rotary_angles(positions)
        visible = None if is_real.all() else _padded_causal_mask(is_real, new)
        state = self.embedding(tokens)
        for layer, cache in zip(self.layers, caches, strict=True):
            state = layer(state, angles, visible, cache)
        return self.head(self.norm(state))


def _padded_causal_mask(is_real: Tensor, new: int) -> Tensor:
    """Let each of the last `new` tokens see itself and the real tokens before it."""
    keys = torch.arange(is_real.shape[1], device=is_real.device)
    queries = keys[-new:, None]
    causal = torch.ones(len(keys), len(keys), dtype=torch.bool, device=is_real.device).tril()[-new:]
    return (causal & is_real[:, None, None, :]) | (keys == queries)


def _sample(logits: Tensor, history: Tensor) -> Tensor:
    """Draw one token per row, with a repetition penalty, a temperature, top-k and top-p."""
    repeated = logits.gather(1, history)
    penalised = torch.where(repeated < 0, repeated * 1.1, repeated / 1.1)
    logits = logits.scatter(1, history, penalised) / 0.7

    smallest_kept = logits.topk(50).values[:, -1:]
    logits = logits.masked_fill(logits < smallest_kept, -torch.inf)

    ascending, order = logits.sort()
    in_tail = ascending.softmax(-1).cumsum(-1) <= 0.1
    in_tail[:, -1] = False
    logits = logits.masked_fill(in_tail.scatter(1, order, in_tail), -torch.inf)
    return torch.multinomial(logits.softmax(-1), 1)[:, 0]


def generate(model: Decoder, prompts: Tensor, steps: int, *, greedy: bool) -> Tensor:
    """Continue prompts that are padded on the left, one token at a time from the cache."""
    caches = model.new_caches()
    end_tokens = torch.tensor(_END_TOKENS, device=prompts.device)
    unfinished = prompts.new_ones(len(prompts))
    is_real = prompts != PADDING_TOKEN
    history = F.pad(prompts, (0, steps), value=PADDING_TOKEN)
    tokens = prompts
    for length in range(prompts.shape[1], history.shape[1]):
        logits = model(tokens, is_real, caches)[:, -1].float()
        chosen = logits.argmax(-1) if greedy else _sample(logits, history[:, :length])
        tokens = (chosen * unfinished + PADDING_TOKEN * (1 - unfinished))[:, None]
        history[:, length] = tokens[:, 0]
        is_real = F.pad(is_real, (0, 1), value=True)
        unfinished = unfinished & ~torch.isin(tokens, end_tokens).any(-1)
        if unfinished.max() == 0:
            break
    return history


def next_token_loss(model: Decoder, tokens: Tensor) -> Tensor:
    logits = model(tokens, torch.ones_like(tokens, dtype=torch.bool), model.new_caches())
    labels = F.pad(tokens, (0, 1), value=-100)[:, 1:]
    return F.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), ignore_index=-100)
