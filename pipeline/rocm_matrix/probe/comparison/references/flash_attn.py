"""The operators of the flash-attn package, for tensors of the shape (batch, length, heads, size) or packed ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import torch

from ...lazy import Tensor
from ..call import Call, NotComparable, Outputs
from .registry import reference

FORWARD = ("flash_attn::_flash_attn_forward", "flash_attn::_flash_attn_varlen_forward")
BACKWARD = ("flash_attn::_flash_attn_backward", "flash_attn::_flash_attn_varlen_backward")
BY_HEAD = ("q", "k", "v", "out", "dout", "dq", "dk", "dv")
# Any other tensor, such as a table of pages or ALiBi slopes, changes the result in a way that is not written here.
_KNOWN_TENSORS = (*BY_HEAD, "cu_seqlens_q", "cu_seqlens_k", "softmax_lse", "rng_state")


@reference(*FORWARD)
def flash_attention(call: Call) -> Tensor:
    output = call["q"].new_full((*call["q"].shape[:-1], call["v"].shape[-1]), math.nan)
    for queries, keys in _sequences(call):
        query, key, value = _heads_first(call, queries, keys)
        weights, _ = _weights(call, query, key)
        output[queries] = (weights @ value).transpose(0, 1)
    return output


@reference(*BACKWARD)
def flash_attention_backward(call: Call) -> Outputs:
    gradients = {name: torch.full_like(call[name], math.nan) for name in ("q", "k", "v")}
    key_heads = call["k"].shape[-2]
    for queries, keys in _sequences(call):
        query, key, value = _heads_first(call, queries, keys)
        weights, slope = _weights(call, query, key)
        upstream = call["dout"][queries].transpose(0, 1)
        row_terms = (upstream * call["out"][queries].transpose(0, 1)).sum(-1, keepdim=True)
        score_gradient = weights * (upstream @ value.mT - row_terms) * slope
        gradients["q"][queries] = (score_gradient @ key).transpose(0, 1)
        gradients["k"][keys] = (score_gradient.mT @ query).unflatten(0, (key_heads, -1)).sum(1).transpose(0, 1)
        gradients["v"][keys] = (weights.mT @ upstream).unflatten(0, (key_heads, -1)).sum(1).transpose(0, 1)
    return {(f"d{name}",): gradient for name, gradient in gradients.items()}


def _sequences(call: Call) -> Iterator[tuple[int | slice, int | slice]]:
    """Yield where each sequence's queries and keys are."""
    if call["dropout_p"]:
        raise NotComparable("random")
    if any(torch.is_tensor(value) and name not in _KNOWN_TENSORS for name, value in call.arguments.items()):
        raise NotComparable("an attention option without a reference")
    if call.get("cu_seqlens_q") is None:
        yield from ((item, item) for item in range(len(call["q"])))
        return
    queries = itertools.pairwise(call["cu_seqlens_q"].tolist())
    keys = itertools.pairwise(call["cu_seqlens_k"].tolist())
    yield from zip(itertools.starmap(slice, queries), itertools.starmap(slice, keys), strict=True)


def _heads_first(call: Call, queries: int | slice, keys: int | slice) -> list[Tensor]:
    """Return one sequence's query, key and value, with a key and a value for each head of the query."""
    group = call["q"].shape[-2] // call["k"].shape[-2]
    shared = [call[name][keys].transpose(0, 1).repeat_interleave(group, dim=0) for name in ("k", "v")]
    return [call["q"][queries].transpose(0, 1), *shared]


def _weights(call: Call, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor | float]:
    """Return the attention weights, and the slope of a score against the product of its query and its key."""
    slope = call["softmax_scale"]
    scores = query @ key.mT * slope
    cap = call.get("softcap")
    if cap:
        squashed = (scores / cap).tanh()
        scores = cap * squashed
        slope = slope * (1 - squashed.square())

    # The last query is aligned with the last key.
    queries, keys = scores.shape[-2:]
    ahead = torch.arange(keys) - torch.arange(keys - queries, keys).unsqueeze(1)
    before, after = call.get("window_size") or (call["window_size_left"], call["window_size_right"])
    if call["causal"]:
        after = 0
    hidden = ((ahead > after) & (after >= 0)) | ((-ahead > before) & (before >= 0))
    weights = scores.masked_fill(hidden, -math.inf).softmax(-1)
    return weights.masked_fill(hidden.all(-1, keepdim=True), 0.0), slope
