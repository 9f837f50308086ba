"""Convolutions, including MIOpen's and cuDNN's own operators, which take the same arguments as `convolution`."""

from __future__ import annotations

import torch

from ...lazy import Tensor
from ..call import Call
from .registry import reference

FORWARD = (
    *("convolution", "_convolution", "miopen_depthwise_convolution"),
    *("miopen_convolution", "miopen_convolution_transpose", "miopen_convolution_relu", "miopen_convolution_add_relu"),
    *("cudnn_convolution", "cudnn_convolution_transpose", "cudnn_convolution_relu", "cudnn_convolution_add_relu"),
)


def is_transposed(call: Call) -> bool:
    return bool(call.get("transposed")) or call.operator.family.endswith("_transpose")


def per_dimension(call: Call, name: str) -> list[int]:
    """Return an option such as `stride` with one number for each spatial dimension."""
    values = list(call.get(name) or [0])
    if len(values) == 1:
        return values * int(call["weight"].dim() - 2)
    return values


@reference(*FORWARD)
def convolution(call: Call) -> Tensor:
    """Compute a convolution, with the addition and the ReLU that some operators fuse into it."""
    source = call.get("input", "self")
    # A part of a large image is padded only where it touches the image's edge.
    for dim, (before, after) in (call.get("edge_padding") or {}).items():
        later_dimensions = [0, 0] * (source.dim() - 1 - dim)
        source = torch.constant_pad_nd(source, [*later_dimensions, before, after])

    output = torch.ops.aten._convolution(
        source,
        call["weight"],
        call.get("bias"),
        per_dimension(call, "stride"),
        per_dimension(call, "padding"),
        per_dimension(call, "dilation"),
        is_transposed(call),
        per_dimension(call, "output_padding"),
        call["groups"],
        benchmark=False,
        deterministic=False,
        cudnn_enabled=False,
        allow_tf32=False,
    )
    if call.operator.family.endswith("_add_relu"):
        alpha = 1 if call["alpha"] is None else call["alpha"]
        output = output + alpha * call["z"]
    if call.operator.family.endswith("_relu"):
        output = output.clamp_min(0)
    return output


@reference("cudnn_grid_sampler")
def grid_sampler(call: Call) -> Tensor:
    """Sample bilinearly with zero padding and aligned corners, the one case that torch gives to cuDNN."""
    return torch.grid_sampler_2d(call["self"], call["grid"], 0, 0, True)


@reference("cudnn_grid_sampler_backward")
def grid_sampler_backward(call: Call) -> Tensor:
    backward = torch.ops.aten.grid_sampler_2d_backward
    return backward(call["grad_output"], call["self"], call["grid"], 0, 0, True, [True, True])
