"""Running the kernels of add-ons, which the operator comparison cannot see into, against a reference."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable

from .accuracy import GRADIENT_TOLERANCE, TOLERANCE, agree, within, worst
from .checks.attention import by_definition, usual_attention
from .checks.cliffs import Cliff, judge
from .context import CheckContext, dtype_named, normal
from .lazy import F, Tensor, torch
from .outcomes import Metrics
from .sizing import largest
from .timing import Work, fastest

#: The 16 numbers of the NF4 format (Dettmers et al., 2023), to four places.
_NF4 = (
    *(-1.0, -0.6962, -0.5251, -0.3949, -0.2844, -0.1848, -0.0911, 0.0),
    *(0.0796, 0.1609, 0.2461, 0.3379, 0.4407, 0.5626, 0.723, 1.0),
)
_NF4_BLOCK = 64
_TOKENS = 200
#: SageAttention rounds queries and keys to 8 bits.
_QUANTISED_ATTENTION_TOLERANCE = 0.3
_SLOW_BACKWARD = Cliff(
    work="its backward pass",
    baseline="that of torch's own attention",
    limit=3,
    cause="This build of the add-on has no tuned backward kernel for this GPU.",
    remedy="""Train with torch's own attention (attn_implementation="sdpa").""",
)


def _bitsandbytes(context: CheckContext) -> Metrics:
    """Apply a 4-bit layer to a batch, and to the single row of text generation, which has a kernel of its own."""
    nn = importlib.import_module("bitsandbytes.nn")
    results = []
    for dtype in ("float16", "bfloat16") if context.native_bfloat16 else ("float16",):
        weight = _exact_in_nf4(256, 512).to(dtype_named(dtype))
        layer = nn.Linear4bit(
            512, 256, bias=False, compute_dtype=weight.dtype, compress_statistics=False, quant_type="nf4"
        )
        layer.load_state_dict({"weight": weight})
        layer = layer.to(context.device)  # This quantises it.
        for rows in (8, 1):
            batch = normal(rows, 512, dtype=dtype)
            got = context.fetch(layer(context.put(batch)))
            what = f"Linear4bit({dtype}[{rows}, 512])"
            results.append(within(what, got, batch.double() @ weight.double().T, TOLERANCE["bfloat16"]))
    return worst(results)


def _exact_in_nf4(rows: int, columns: int) -> Tensor:
    """Draw weights that quantising does not change, so that the reference needs nothing from the add-on."""
    blocks = torch.tensor(_NF4)[torch.randint(len(_NF4), (rows * columns // _NF4_BLOCK, _NF4_BLOCK))]
    blocks[:, 0] = torch.randint(2, (len(blocks),)) * 2 - 1  # A block is scaled by its largest weight.
    scales = 2.0 ** torch.randint(-5, -2, (len(blocks), 1))
    return (blocks * scales).view(rows, columns)


def _flash_attn(context: CheckContext) -> Metrics:
    attend = _heads_first(importlib.import_module("flash_attn").flash_attn_func)
    results = [
        _compare_attention(context, functools.partial(attend, causal=causal), size, causal=causal)
        for size, causal in ((64, False), (128, True))
    ]
    return worst(results) | _time_backward(context, attend)


def _xformers(context: CheckContext) -> Metrics:
    """Gradients are left out, since its ROCm builds do not always have them."""
    attend = _heads_first(importlib.import_module("xformers.ops").memory_efficient_attention)
    with torch.no_grad():
        return worst([_compare_attention(context, attend, size, causal=False) for size in (64, 128)])


def _sageattention(context: CheckContext) -> Metrics:
    attend = importlib.import_module("sageattention").sageattn
    results = []
    for size in (64, 128):
        inputs = [normal(2, 2, _TOKENS, size, dtype="float16") for _ in range(3)]
        want = by_definition(torch.tensor(True), *[tensor.double() for tensor in inputs])
        got = context.fetch(attend(*[context.put(tensor) for tensor in inputs]))
        results.append(within(f"sageattn with heads of {size}", got, want, _QUANTISED_ATTENTION_TOLERANCE))
    return worst(results)


def _heads_first(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Adapt a function of batch × tokens × heads × size to the order that torch's attention takes."""

    def adapted(*inputs: Tensor, **options: bool) -> Tensor:
        return attend(*[tensor.transpose(1, 2).contiguous() for tensor in inputs], **options).transpose(1, 2)

    return adapted


def _compare_attention(context: CheckContext, attend: Callable[..., Tensor], size: int, *, causal: bool) -> Metrics:
    visible = torch.ones(_TOKENS, _TOKENS, dtype=torch.bool)
    reference = functools.partial(by_definition, visible.tril() if causal else visible)
    inputs = [normal(2, 2, _TOKENS, size, dtype="float16") for _ in range(3)]
    return agree(context, "float16", attend, reference, inputs, GRADIENT_TOLERANCE["float16"])


def _time_backward(context: CheckContext, attend: Callable[..., Tensor]) -> Metrics:
    tokens = largest(
        context, (4096, 1024, 512), cpu=64, flops=lambda tokens: 2e4 * tokens**2, memory=lambda tokens: 400 * tokens**2
    )
    inputs = [context.random("float16", 1, 16, tokens, 64).requires_grad_() for _ in range(3)]

    def backward_of(output: Tensor) -> Work:
        return lambda: torch.autograd.grad(output, inputs, output.detach(), retain_graph=True)

    with usual_attention():
        theirs, torchs = backward_of(attend(*inputs)), backward_of(F.scaled_dot_product_attention(*inputs))
    return judge(_SLOW_BACKWARD, lambda: fastest(context, theirs) / fastest(context, torchs))


#: By the add-on's name in addons.toml.
KERNELS: dict[str, Callable[[CheckContext], Metrics]] = {
    "bitsandbytes": _bitsandbytes,
    "flash-attn": _flash_attn,
    "xformers": _xformers,
    "sageattention": _sageattention,
}
