"""Scaled dot-product attention, with torch's own choice of backend and with each one forced."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
from typing import Any

from ..accuracy import agree, worst
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics, NotClaimed
from ..registry import check
from .device import answers

BACKENDS = {"math": "MATH", "flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION"}
# What torch raises before it launches anything, when no enabled backend accepts the inputs.
_DECLINED = ("No available kernel", "No viable backend")
# Fused kernels round the attention weights between their steps, which bfloat16 gradients show.
_ROUGHER = {"bfloat16": 0.25}


def _forced(backend: str) -> contextlib.AbstractContextManager[Any]:
    if backend not in BACKENDS and torch.version.hip:
        return contextlib.nullcontext()
    # Other builds choose among the backends that ROCm has too: cuDNN's compiles for seconds per shape.
    names = [BACKENDS[backend]] if backend in BACKENDS else BACKENDS.values()
    module = importlib.import_module("torch.nn.attention")
    return module.sdpa_kernel([getattr(module.SDPBackend, name) for name in names])  # type: ignore[no-any-return]


def _reference(visible: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    weights = (torch.einsum("bhqd,bhkd->bhqk", query, key) / query.shape[-1] ** 0.5).exp() * visible
    return torch.einsum("bhqk,bhkd->bhqd", weights / weights.sum(-1, keepdim=True), value)


def attention(context: CheckContext, backend: str, heads: tuple[int, ...]) -> Metrics:
    length = context.sized(200, 40)
    everything = torch.ones(length, length, dtype=torch.bool)
    custom = (torch.rand(length, length) < 0.7) | torch.eye(length, dtype=torch.bool)
    masks = {
        "no mask": (everything, {}),
        "causal": (everything.tril(), {"is_causal": True}),
        "custom mask": (custom, {"attn_mask": context.put(custom)}),
    }
    dtypes = ["float16", *(["bfloat16"] if not context.on_gpu or torch.cuda.is_bf16_supported() else [])]
    results, declined = [], []
    for head, mask, dtype in itertools.product(heads, masks, dtypes):
        visible, options = masks[mask]
        inputs = [normal(2, 2, length, head, dtype=dtype) for _ in range(3)]
        operation = functools.partial(F.scaled_dot_product_attention, **options)
        try:
            with _forced(backend):
                results.append(
                    agree(
                        context, dtype, operation, functools.partial(_reference, visible), inputs, _ROUGHER.get(dtype)
                    )
                )
            answers(context)  # A failed launch may be reported only by the next one.
        except Exception as error:
            if backend not in BACKENDS or not str(error).startswith(_DECLINED):
                print(f"attention: head size {head}, {mask}, {dtype}")
                raise
            declined.append(f"head size {head} with {mask}")
    if not results:
        hint = "; TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1 enables it on some GPUs" if torch.version.hip else ""
        raise NotClaimed(f"this build does not claim {backend} attention here{hint}")
    unclaimed = {"message": f"not claimed: {', '.join(dict.fromkeys(declined))}"} if declined else {}
    return worst(results) | {"cases": len(results)} | unclaimed


for _backend in ("default", *BACKENDS):
    _advisory = _backend in BACKENDS
    _capability = f"{_backend}-attention" if _backend in ("flash", "efficient") else None
    check(f"attention[{_backend}]", _backend, (64, 128, 256), advisory=_advisory, capability=_capability)(attention)
    check(f"attention[{_backend}-512]", _backend, (384, 512), advisory=_advisory, suite="full")(attention)
