"""Fused attention, written out as products and a softmax.

The log-sum-exp that the kernels keep for the backward pass is not used, and is only checked for NaN, because its base
and its padding differ between backends. A wrong one shows in the gradients.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from ...lazy import Tensor
from ..call import Call, NotComparable
from .registry import reference

FORWARD = (
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_fused_attention_overrideable",
)
BACKWARD = tuple(f"{family}_backward" for family in FORWARD)
# A row whose every key is masked this strongly has no meaningful result, and the kernels disagree about it.
_MASKED = -1e4
_UNSUPPORTED_OPTIONS = (
    *("cu_seqlens_q", "seqlen_k", "seqused_k", "alibi_slopes", "block_table", "q_descale"),
    *("window_size", "window_size_left", "window_size_right"),
)


@reference(*FORWARD)
def attention(call: Call) -> Tensor:
    """Compute attention for tensors of the shape (batch, heads, length, size)."""
    weights, _ = _weights(call)
    return weights @ _for_each_query_head(call, "value")


@reference(*BACKWARD)
def attention_backward(call: Call) -> list[Any]:
    """Compute the gradients of the query, the key, the value and the bias."""
    upstream = call.get("grad_out", "grad_out_")
    weights, masked_rows = _weights(call)
    unused_rows = masked_rows & (upstream == 0).all(-1, keepdim=True)
    weights = weights.masked_fill(unused_rows, 0.0)

    row_terms = (upstream * call["out"]).sum(-1, keepdim=True)
    score_gradient = weights * (upstream @ _for_each_query_head(call, "value").mT - row_terms)
    query_gradient = score_gradient @ _for_each_query_head(call, "key") * _scale(call)
    key_gradient = score_gradient.mT @ call["query"] * _scale(call)
    value_gradient = weights.mT @ upstream

    key_heads = call["key"].shape[-3]
    return [
        query_gradient,
        key_gradient.unflatten(-3, (key_heads, -1)).sum(-3),
        value_gradient.unflatten(-3, (key_heads, -1)).sum(-3),
        score_gradient,
    ]


@reference("_flash_attention_forward", "_efficient_attention_forward")
def length_first_attention(call: Call) -> Tensor:
    """Compute attention for tensors of the shape (batch, length, heads, size)."""
    return attention(_heads_first(call)).transpose(1, 2)


@reference("_flash_attention_backward", "_efficient_attention_backward")
def length_first_attention_backward(call: Call) -> list[Any]:
    gradients = attention_backward(_heads_first(call))
    return [gradient.transpose(1, 2) for gradient in gradients[:3]]


def _heads_first(call: Call) -> Call:
    if call["query"].dim() != 4:
        raise NotComparable("attention over packed sequences")
    names = [name for name in ("query", "key", "value", "out", "grad_out", "grad_out_") if name in call.arguments]
    transposed = call.map_tensors(lambda tensor: tensor.transpose(1, 2), names)
    return transposed.having(is_causal=bool(call.get("is_causal", "custom_mask_type")))


def _weights(call: Call) -> tuple[Tensor, Tensor]:
    """Return the attention weights, and which rows are wholly masked. Those rows hold NaN."""
    if call["dropout_p"]:
        raise NotComparable("random")
    if any(call.get(option) is not None for option in _UNSUPPORTED_OPTIONS):
        raise NotComparable("an attention option without a reference")

    scores = call["query"] @ _for_each_query_head(call, "key").mT * _scale(call)
    bias = torch.zeros(scores.shape[-2:], dtype=scores.dtype)
    if call["is_causal"]:
        bias = bias.masked_fill(_future(call), -math.inf)
    mask = call.get("attn_mask", "attn_bias", "bias")
    if mask is not None and mask.dtype == torch.bool:
        bias = bias.masked_fill(~mask, -math.inf)
    elif mask is not None:
        bias = bias + mask

    masked_rows = bias.amax(-1, keepdim=True) <= _MASKED
    exponentials = scores.add_(bias).sub_(scores.amax(-1, keepdim=True)).exp_()
    weights = exponentials.div_(exponentials.sum(-1, keepdim=True))
    return weights.masked_fill_(masked_rows, math.nan), masked_rows


def _future(call: Call) -> Tensor:
    """Mark the keys that a causal mask hides from each query."""
    queries = call["query"].shape[-2]
    keys = call["key"].shape[-2]
    first_row = call.get("first_row") or 0
    all_queries = call.get("all_rows") or queries
    starts_top_left = call.operator.family.startswith(FORWARD[1:]) or call.get("custom_mask_type") == 1
    if all_queries != keys and not starts_top_left:
        raise NotComparable("backends align this causal mask differently")
    return torch.arange(keys) > torch.arange(first_row, first_row + queries).unsqueeze(1)


def _for_each_query_head(call: Call, name: str) -> Tensor:
    return call[name].repeat_interleave(call["query"].shape[-3] // call[name].shape[-3], dim=-3)


def _scale(call: Call) -> float:
    if call["scale"] is None:
        return 1 / math.sqrt(call["query"].shape[-1])
    return float(call["scale"])
