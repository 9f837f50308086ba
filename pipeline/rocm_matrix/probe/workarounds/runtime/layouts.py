"""Giving a way's results the strides and dtypes of torch's own kernel. Views and compiled graphs rely on them."""

from __future__ import annotations

from typing import Any

import torch

from .calls import ATTENTION, CONVOLUTIONS, LAYERS, PRODUCTS, Call, Tensor, map_tensors, tensors_in

_BACKEND = torch._C._SDPBackend
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def laid_out_as_usual(call: Call, result: Any) -> Any:
    """Copy those of a call's results whose dimensions lie in another order than usual."""
    if call.name in CONVOLUTIONS:
        layout = _convolution_layout(call)
        return map_tensors(result, lambda each: each.contiguous(memory_format=layout) if each.dim() > 2 else each)
    if call.name in PRODUCTS:
        return result.contiguous()
    if call.name == ATTENTION:
        return _as_attention(call, result)
    if call.name == "batch_norm":
        return _as_normalised(call["input"], result)
    if call.name == "native_layer_norm":
        return _as_layer_norm(call, result)
    if call.name in LAYERS or all(each.is_contiguous() for each in [*call.tensors(), *tensors_in(result)]):
        return result
    return _as_inferred(call, result)


def _convolution_layout(call: Call) -> Any:
    source, weight = call["input"], call["weight"]
    if source.dim() == 3:
        return torch.contiguous_format
    options = [call[name] for name in ("stride", "padding", "dilation", "transposed", "output_padding", "groups")]
    backend = torch._C._select_conv_backend(source, weight, call.get("bias"), *options)
    return torch._C._conv_determine_backend_memory_format(source, weight, backend)


def _as_attention(call: Call, result: Tensor) -> Tensor:
    """Follow the backend that torch would have chosen. The compiler's tensors cannot say which that is."""
    if result.dim() != 4 or torch._C._are_functorch_transforms_active():
        return result
    with torch._C._DisableTorchDispatch():
        is_plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in call.tensors())
        backend = call.run(torch._fused_sdp_choice) if is_plain else None
    if backend == int(_BACKEND.MATH):
        return result.contiguous()
    if backend == int(_BACKEND.EFFICIENT_ATTENTION) or call["query"].stride(1) < call["query"].stride(2):
        return result.transpose(1, 2).contiguous().transpose(1, 2)
    return result.contiguous()


def _as_normalised(source: Tensor, result: Tensor) -> Tensor:
    layout = _CHANNELS_LAST.get(source.dim())
    if layout is None or source.is_contiguous() or torch._C._are_functorch_transforms_active():
        return result
    return result.contiguous(memory_format=layout) if source.is_contiguous(memory_format=layout) else result


def _as_layer_norm(call: Call, result: Any) -> Any:
    """Give the moments the dtype that the backward kernel expects. A call without rows shows it, and runs no kernel."""
    output, *moments = result
    dtype = call.having(input=call["input"].new_empty((0, *call["normalized_shape"]))).run()[1].dtype
    return output.contiguous(), *(moment.to(dtype).contiguous() for moment in moments)


def _as_inferred(call: Call, result: Any) -> Any:
    """Follow the strides that torch infers without computing, as its compiler does."""
    try:
        models = call.map_tensors(_without_values).run()
    except (RuntimeError, NotImplementedError):  # Its results' shapes depend on the values.
        return result
    if isinstance(result, (tuple, list)):
        copies = [_like(model, each) for model, each in zip(models, result, strict=True)]
        return copies if isinstance(result, list) else tuple(copies)
    return _like(models, result)


def _without_values(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _like(model: Any, tensor: Any) -> Any:
    is_comparable = isinstance(model, torch.Tensor) and isinstance(tensor, torch.Tensor) and model.shape == tensor.shape
    if not is_comparable or model.stride() == tensor.stride():
        return tensor
    return tensor.new_empty_strided(model.shape, model.stride()).copy_(tensor)
