"""The right answer to a call, computed on the CPU."""

from __future__ import annotations

from ..call import Call, NotComparable, Outputs, outputs_of
from . import (  # noqa: F401
    attention,
    bitsandbytes,
    convolution,
    factorization,
    flash_attn,
    indexing,
    normalization,
    pointwise,
    products,
    recurrent,
)
from .foreign import has_own_reference, run_own_reference
from .registry import REFERENCES, run_own_kernel

# The other outputs of these operators are workspaces, or depend on choices that each backend makes for itself.
_SPECIFIED_RESULTS = {
    "log_sigmoid_forward": (0,),
    "_embedding_bag": (0,),
    "_embedding_bag_forward_only": (0,),
    "_ctc_loss": (0,),
    "nll_loss_forward": (0,),
    "nll_loss2d_forward": (0,),
    "_linalg_det": (0,),
    "_linalg_slogdet": (0, 1),
    "_linalg_solve_ex": (0,),
    "linalg_lstsq": (0,),
    "roi_pool": (0,),
}
NO_REFERENCE = "an operator of another library, with no reference"
_NO_SINGLE_ANSWER = {
    "as_strided_copy": "depends on the memory layout",
    "as_strided_scatter": "depends on the memory layout",
    "hash_tensor": "depends on the dtype's bits",
    "nextafter": "depends on the dtype's bits",
    "linalg_ldl_factor_ex": "has several right answers",
    "nms": "has several right answers",
}


def require_reference(call: Call) -> None:
    """Raise NotComparable if the operator alone shows that the call has no reference."""
    operator = call.operator
    if operator.foreign and operator.family not in REFERENCES and not has_own_reference(call):
        raise NotComparable(NO_REFERENCE)
    if operator.family in _NO_SINGLE_ANSWER:
        raise NotComparable(_NO_SINGLE_ANSWER[operator.family])
    if operator.random and operator.family not in REFERENCES:
        raise NotComparable("random")


def expected_outputs(call: Call) -> Outputs:
    """Compute the specified outputs of a call that is on the CPU. It may change the call's tensors."""
    family = call.operator.family
    result = REFERENCES.get(family, run_own_reference if call.operator.foreign else run_own_kernel)(call)
    if isinstance(result, dict):
        outputs: Outputs = result
    elif family in REFERENCES:
        outputs = outputs_of(result)
    else:
        outputs = call.outputs(result)

    wanted = _SPECIFIED_RESULTS.get(family)
    mask = call.get("output_mask", "grad_input_mask")
    if mask is not None and not call.operator.foreign:
        wanted = tuple(index for index, is_wanted in enumerate(mask) if is_wanted)
    if wanted is None:
        return outputs
    return {place: tensor for place, tensor in outputs.items() if place[0] == "result" and place[1] in wanted}
