"""What the comparison must know about an operator before it sees any argument."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import torch

# These allocate, rename or inspect memory. They compute nothing that could be compared.
_BOOKKEEPING = re.compile(
    r"(new_)?empty(_like|_strided|_permuted|_quantized)?|_?resize(_as|_output|_as_sparse)?|set|_unsafe_view"
    r"|unsafe_(split|chunk).*|_local_scalar_dense|record_stream|is_(pinned|same_size|set_to|coalesced|contiguous)"
    r"|_?pin_memory|sym_.*|size|stride|dim|numel|_nnz|_dim[IV]|(sparse|dense)_dim|_coalesced|_has_.*|_use_.*"
    r"|_fused_sdp_choice|_assert.*|_linalg_check_errors|_validate_.*|_efficientzerotensor|_new_zeros_with_same.*"
    r"|_cudnn_(init_dropout_state|rnn_flatten_weight)|_sparse_.*_tensor.*|sparse_resize.*|_print"
)
_BOOKKEEPING_NAMESPACES = ("profiler", "prim", "inductor")
_OWN_NAMESPACES = ("aten", "torchvision")
# The schemas of other libraries cannot say that an argument only takes a result, so its name has to.
_RESULT_NAMES = ("out", "dq", "dk", "dv")
# Their schemas do not say that they update the running statistics.
_UPDATE_STATISTICS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm_update_stats")
_OVERWRITE_SELF = ("copy", "fill", "zero", "_foreach_copy", "_foreach_zero", "normal", "uniform", "bernoulli", "random")


@dataclass(frozen=True)
class Operator:
    """One overload of an operator."""

    overload: Any
    #: Calls it, without the Python wrapper that `overload` has.
    function: Any
    #: As it is shown: `add_`, or `torchvision.nms`.
    name: str
    #: The name without the underscore of an in-place form. Tables of operators use it.
    #: For another library it has the namespace, as in `mylib::rms`.
    family: str
    computes: bool
    random: bool
    pointwise: bool
    #: Whether it belongs to another library than torch and torchvision.
    foreign: bool
    collective: bool
    #: The arguments that it changes.
    written: tuple[str, ...]
    #: Those of them whose earlier content it does not read.
    overwritten: tuple[str, ...]
    #: Whether it only calls other operators. A mode sees such operators in inference mode alone.
    composite: bool
    #: Whether the calls inside its kernel count up the versions of what it changes, as with `_foreach_add_`.
    versions_inside: bool
    #: The positions that need a tensor, although TorchScript may put a number there.
    tensor_places: tuple[int, ...]


def operator_of(overload: Any) -> Operator:
    """Read an overload's traits from its schema and tags."""
    schema = overload._schema
    namespace, _, name = schema.name.partition("::")
    family = name if name.endswith("__") else name.removesuffix("_")
    foreign = namespace not in _OWN_NAMESPACES

    changed = [argument for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    written = [argument.name for argument in changed]
    overwritten = [argument.name for argument in changed if argument.is_out and argument.name != "self"]
    is_bookkeeping = namespace in _BOOKKEEPING_NAMESPACES or (not foreign and bool(_BOOKKEEPING.fullmatch(family)))
    if foreign:
        family = schema.name
    if namespace in ("bitsandbytes", "flash_attn"):
        overwritten = [name for name in written if name in _RESULT_NAMES]
    if family in _UPDATE_STATISTICS:
        written += ["running_mean", "running_var"]
    if family in _OVERWRITE_SELF and "self" in written:
        overwritten.append("self")

    is_view = overload.is_view or torch.Tag.inplace_view in overload.tags
    takes_numbers = not foreign and torch._C._should_allow_numbers_as_tensors(name)
    tensor_places = [place for place, argument in enumerate(schema.arguments) if str(argument.type) == "Tensor"]
    return Operator(
        overload=overload,
        function=overload._op,
        name=name if namespace == "aten" else f"{namespace}.{name}",
        family=family,
        computes=not is_view and not is_bookkeeping,
        random=torch.Tag.nondeterministic_seeded in overload.tags,
        pointwise=torch.Tag.pointwise in overload.tags and not foreign,
        foreign=foreign,
        collective="c10d" in namespace,
        written=tuple(written),
        overwritten=tuple(overwritten),
        composite=not is_bookkeeping and has_kernel(overload, "CompositeImplicitAutograd"),
        versions_inside=foreign or (bool(changed) and not has_kernel(overload, "ADInplaceOrView")),
        tensor_places=() if takes_numbers else tuple(tensor_places),
    )


@functools.cache
def has_kernel(overload: Any, dispatch_key: str) -> bool:
    """Tell whether a kernel is registered under exactly this dispatch key."""
    name = overload.name()
    if not torch._C._dispatch_has_kernel(name):
        return False
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, dispatch_key))
