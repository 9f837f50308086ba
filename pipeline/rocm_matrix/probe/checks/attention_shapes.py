"""Attention at the head sizes of published models, and with unequal numbers of queries and keys."""

from __future__ import annotations

from dataclasses import dataclass

from ..accuracy import DTYPES, GRADIENT_TOLERANCE, TOLERANCE, compare, require_dtype
from ..cases import describe_call, run_cases
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import variants
from ..uses import NEURAL
from .models import usual_attention

#: A fault may show in only half of the calls.
_CALLS = 8
#: Fused kernels round the attention weights between their steps, which bfloat16 gradients show.
_GRADIENT_TOLERANCE = GRADIENT_TOLERANCE | {"bfloat16": 0.25}


@dataclass(frozen=True)
class Shape:
    dtype: str
    head_size: int
    queries: int
    keys: int
    causal: bool

    def describe(self) -> str:
        operator = "causal scaled_dot_product_attention" if self.causal else "scaled_dot_product_attention"
        return describe_call(operator, [(self.dtype, shape) for shape in self._input_shapes()])

    def verify(self, context: CheckContext, tolerance: float) -> float:
        """Compare the output of several calls, and their gradients, which alone show a wrong log-sum-exp."""
        inputs = [normal(*shape, dtype=self.dtype) for shape in self._input_shapes()]
        upstream = normal(*inputs[0].shape, dtype=self.dtype)
        exact = [tensor.double().requires_grad_() for tensor in inputs]
        want = self._reference(*exact)
        [want_gradient] = torch.autograd.grad(want, exact[2], upstream.double())

        on_device = [context.put(tensor).requires_grad_() for tensor in inputs]
        errors = []
        for _ in range(context.sized(_CALLS, 2)):
            got = F.scaled_dot_product_attention(*on_device, is_causal=self.causal)
            errors.append(compare(self.describe(), context.fetch(got), want.detach(), tolerance))
            [gradient] = torch.autograd.grad(got, on_device[2], context.put(upstream))
            what = f"the gradient of {self.describe()}"
            compare(what, context.fetch(gradient), want_gradient, _GRADIENT_TOLERANCE[self.dtype])
        return max(errors)

    def _input_shapes(self) -> list[tuple[int, ...]]:
        return [(1, 2, length, self.head_size) for length in (self.queries, self.keys, self.keys)]

    def _reference(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        weights = (query @ key.mT / self.head_size**0.5).exp()
        if self.causal:
            weights = weights.tril()
        return weights / weights.sum(-1, keepdim=True) @ value


@variants("attention[shapes-{}]", DTYPES, uses=NEURAL)
def attention_shapes(context: CheckContext, dtype: str) -> Metrics:
    require_dtype(context, dtype)
    shapes = [
        Shape(dtype, 80, queries=256, keys=32, causal=True),
        Shape(dtype, 96, queries=33, keys=130, causal=True),
        Shape(dtype, 128, queries=1, keys=515, causal=False),
        Shape(dtype, 40, queries=130, keys=77, causal=False),
        Shape(dtype, 72, queries=65, keys=65, causal=False),
        Shape(dtype, 160, queries=65, keys=77, causal=False),
        Shape(dtype, 192, queries=65, keys=65, causal=True),
    ]
    with usual_attention():
        return run_cases(context, shapes, TOLERANCE[dtype])
