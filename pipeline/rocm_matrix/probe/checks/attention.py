"""Scaled dot-product attention, with torch's own choice of backend and with each one forced."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..accuracy import HALF_DTYPES, agree, claims_dtype, worst
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics, NotClaimed
from ..registry import NEURAL, VISION, check, variants
from .device import answers

EXPERIMENTAL_SWITCH = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"
USUAL_HEADS = (64, 128, 256)
#: Image and video decoders have a single head as wide as all their channels.
WIDE_HEADS = (384, 512)
_BACKENDS = {"math": "MATH", "flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION"}
_MASKS = ("no mask", "causal", "custom mask")
# What torch raises before it launches anything, when no enabled backend accepts the inputs.
_DECLINED = ("No available kernel", "No viable backend")
# Fused kernels round the attention weights between their steps, which bfloat16 gradients show.
_GRADIENT_TOLERANCE = {"bfloat16": 0.25}


class Case(NamedTuple):
    dtype: str
    head_size: int
    mask: str
    queries: int
    keys: int


def attention(context: CheckContext, backend: str, head_sizes: Sequence[int]) -> Metrics:
    """Compare the outputs and gradients of one backend, or of `default`, in both 16-bit types and with each mask."""
    length = context.sized(200, 40)
    dtypes = [dtype for dtype in HALF_DTYPES if claims_dtype(context, dtype)]
    cases = [Case(*traits, length, length) for traits in itertools.product(dtypes, head_sizes, _MASKS)]
    return _compare_cases(context, backend, cases)


def _register(backend: str, capability: str | None = None) -> None:
    """Register a backend's checks. Where only a forced backend fails, torch's own choice still works."""
    is_forced = backend != "default"
    avoid = f"forcing the {backend} backend of attention" if is_forced else ""
    traits: dict[str, Any] = {"advisory": is_forced, "avoid": avoid, "differentiates": True}
    check(f"attention[{backend}]", backend, USUAL_HEADS, uses=NEURAL, capability=capability, **traits)(attention)
    check(f"attention[{backend}-512]", backend, WIDE_HEADS, uses=VISION, suite="full", **traits)(attention)


_register("default")
_register("math")
_register("flash", capability="flash-attention")
_register("efficient", capability="efficient-attention")


@check("attention[float32]", uses=NEURAL, differentiates=True)
def in_float32(context: CheckContext) -> Metrics:
    """Attend in float32, with a head size that is no power of two, and with more queries than keys.

    One release left NaN in the log-sum-exp of every other such call, which shows in the gradients.
    """
    causal = Case("float32", 80, "causal", queries=256, keys=32)
    crossed = Case("float32", 40, "no mask", queries=256, keys=77)
    return _compare_cases(context, "default", [causal] * 8 + [crossed])


@variants("attention[shapes-{}]", HALF_DTYPES, uses=NEURAL, differentiates=True)
def other_shapes(context: CheckContext, dtype: str) -> Metrics:
    """Attend with the other head sizes of published models, and with unequal numbers of queries and keys."""
    cases = [
        Case(dtype, 40, "no mask", queries=130, keys=77),
        Case(dtype, 72, "no mask", queries=65, keys=65),
        Case(dtype, 80, "causal", queries=256, keys=32),
        Case(dtype, 96, "causal", queries=33, keys=130),
        Case(dtype, 128, "no mask", queries=1, keys=515),
        Case(dtype, 160, "no mask", queries=65, keys=77),
        Case(dtype, 192, "causal", queries=65, keys=65),
    ]
    return _compare_cases(context, "default", cases)


def usual_attention() -> contextlib.AbstractContextManager[Any]:
    """Leave the choice of kernel to torch, among the backends that ROCm has."""
    return _forced("default")


def _compare_cases(context: CheckContext, backend: str, cases: Sequence[Case]) -> Metrics:
    results = []
    declined = []
    for case in cases:
        try:
            results.append(_compare_case(context, backend, case))
        except Exception as error:
            if backend == "default" or not str(error).startswith(_DECLINED):
                print(f"attention: head size {case.head_size}, {case.mask}, {case.dtype}")
                raise
            declined.append(f"head size {case.head_size} with {case.mask}")
    if not results:
        hint = f"; {EXPERIMENTAL_SWITCH}=1 enables it on some GPUs" if torch.version.hip else ""
        raise NotClaimed(f"this build does not claim {backend} attention here{hint}")
    metrics = worst(results) | {"cases": len(results)}
    if declined:
        metrics["message"] = f"not claimed: {', '.join(dict.fromkeys(declined))}"
    return metrics


def _compare_case(context: CheckContext, backend: str, case: Case) -> Metrics:
    visible = torch.ones(case.queries, case.keys, dtype=torch.bool)
    options: dict[str, Any] = {}
    if case.mask == "causal":
        visible = visible.tril()
        options["is_causal"] = True
    elif case.mask == "custom mask":
        visible = (torch.rand(visible.shape) < 0.7).fill_diagonal_(True)
        options["attn_mask"] = context.put(visible)
    lengths = (case.queries, case.keys, case.keys)
    inputs = [normal(2, 2, length, case.head_size, dtype=case.dtype) for length in lengths]
    operation = functools.partial(F.scaled_dot_product_attention, **options)
    reference = functools.partial(by_definition, visible)
    with _forced(backend):
        metrics = agree(context, case.dtype, operation, reference, inputs, _GRADIENT_TOLERANCE.get(case.dtype))
    answers(context)  # A failed launch may be reported only by the next one.
    return metrics


def _forced(backend: str) -> contextlib.AbstractContextManager[Any]:
    """Allow only this backend, or leave the choice to torch."""
    if backend != "default":
        names = [_BACKENDS[backend]]
    elif torch.version.hip:
        return contextlib.nullcontext()
    else:  # Other builds choose among the backends that ROCm has too: cuDNN's compiles for seconds per shape.
        names = list(_BACKENDS.values())
    module = importlib.import_module("torch.nn.attention")
    return module.sdpa_kernel([getattr(module.SDPBackend, name) for name in names])  # type: ignore[no-any-return]


def by_definition(visible: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute attention as products and exponentials. `visible` says which keys each query sees."""
    scores = torch.einsum("bhqd,bhkd->bhqk", query, key) / query.shape[-1] ** 0.5
    weights = scores.exp() * visible
    return torch.einsum("bhqk,bhkd->bhqd", weights / weights.sum(-1, keepdim=True), value)
