"""Batch and RMS normalization, and the CTC loss, whose GPU operators have no CPU kernel or keep other state."""

from __future__ import annotations

from typing import Any

import torch

from ...lazy import Tensor
from ..call import Call, Outputs
from .registry import reference

BATCH_NORMS = (
    *("native_batch_norm", "miopen_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit"),
    *("_native_batch_norm_legit_no_training", "_batch_norm_with_update", "_batch_norm_no_update"),
)


@reference(*BATCH_NORMS)
def batch_norm(call: Call) -> Outputs:
    """Normalize each channel, and update the running statistics. The saved statistics show in the gradients."""
    source = call["input"]
    training = call.get("training") or call.operator.family == "_batch_norm_with_update"
    outputs: Outputs = {}
    if training:
        mean, variance = _channel_statistics(source)
        count = source.numel() // source.shape[1]
        momentum = call.get("momentum", "exponential_average_factor")
        if call.get("running_mean") is not None:
            outputs["running_mean",] = call["running_mean"].lerp(mean, momentum)
            outputs["running_var",] = call["running_var"].lerp(variance * count / (count - 1), momentum)
    else:
        mean = call["running_mean"]
        variance = call["running_var"]

    deviation = (variance + call.get("eps", "epsilon")).sqrt()
    output = (source - _per_channel(mean, source)) / _per_channel(deviation, source)
    if call["weight"] is not None:
        output = output * _per_channel(call["weight"], source)
    if call["bias"] is not None:
        output = output + _per_channel(call["bias"], source)
    return {("result", 0): output, **outputs}


@reference("miopen_batch_norm_backward", "cudnn_batch_norm_backward", "batch_norm_backward")
def batch_norm_backward(call: Call) -> Any:
    """Compute the gradients from the input's own statistics, since each library saves them in its own form."""
    epsilon = call.get("eps", "epsilon")
    mean, variance = _channel_statistics(call["input"])
    return torch.ops.aten.native_batch_norm_backward(
        call.get("grad_output", "grad_out"),
        call["input"],
        call["weight"],
        call["running_mean"],
        call["running_var"],
        mean,
        (variance + epsilon).rsqrt(),
        call.get("update") is not False,
        epsilon,
        [True, True, True],
    )


@reference("_fused_rms_norm")
def rms_norm(call: Call) -> Tensor:
    source = call["input"]
    epsilon = call["eps"]
    if epsilon is None:
        assert call.original
        epsilon = torch.finfo(torch.promote_types(call.original["input"].dtype, torch.float32)).eps
    mean_square = source.square().mean(_normalized_dimensions(call), keepdim=True)
    output = source / (mean_square + epsilon).sqrt()
    if call["weight"] is None:
        return output
    return output * call["weight"]


@reference("_fused_rms_norm_backward")
def rms_norm_backward(call: Call) -> list[Tensor]:
    source = call["input"]
    dimensions = _normalized_dimensions(call)
    inverse_rms = call["rstd"].reshape(*source.shape[: -len(dimensions)], *[1 for _ in dimensions])
    normalized = source * inverse_rms
    upstream = call["grad_out"]
    weight_gradient = (upstream * normalized).sum_to_size(call["normalized_shape"])
    if call["weight"] is not None:
        upstream = upstream * call["weight"]
    along_input = (upstream * normalized).mean(dimensions, keepdim=True)
    return [(upstream - normalized * along_input) * inverse_rms, weight_gradient]


@reference("miopen_ctc_loss", "_cudnn_ctc_loss")
def ctc_loss(call: Call) -> list[Tensor]:
    """Compute each sequence's loss, and its gradient. The libraries apply a softmax to their input first."""
    log_probs = call["log_probs"].log_softmax(-1)
    problem = (log_probs, call["targets"], call["input_lengths"], call["target_lengths"])
    losses, log_alpha = torch.ops.aten._ctc_loss(*problem, call["blank"])
    gradient = torch.ops.aten._ctc_loss_backward(torch.ones_like(losses), *problem, losses, log_alpha, call["blank"])
    has_no_alignment = losses.isinf()
    return [
        losses.masked_fill(has_no_alignment, torch.nan),
        gradient.masked_fill(has_no_alignment.view(1, -1, 1), torch.nan),
    ]


def _channel_statistics(source: Tensor) -> tuple[Tensor, Tensor]:
    others = [dim for dim in range(source.dim()) if dim != 1]
    variance, mean = torch.var_mean(source, others, correction=0)
    return mean, variance


def _per_channel(values: Tensor, source: Tensor) -> Tensor:
    return values.reshape(-1, *[1 for _ in source.shape[2:]])


def _normalized_dimensions(call: Call) -> list[int]:
    return list(range(-len(call["normalized_shape"]), 0))
