"""The other ways to compute a call. Each returns what the operator would, or raises Unfit."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from . import equivalents
from .calls import (
    ALIGNMENT,
    ATTENTION,
    CONVOLUTIONS,
    LAYERS,
    PRODUCTS,
    RECURRENT,
    STATISTICS,
    Call,
    Tensor,
    Unfit,
    aligned,
    is_inexact,
    leading_tensor,
    map_tensors,
)
from .layouts import laid_out_as_usual
from .parts import in_parts

PARTS = "parts"
CPU = "cpu"
_HALVES = (torch.float16, torch.bfloat16)
_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: torch.float64}
_FUSED_ATTENTION = ("flash", "mem_efficient", "cudnn")
# These save the factors of a contiguous matrix's transpose, and their backward pass asks the input which it was.
_FACTOR_BY_LAYOUT = ("_linalg_det", "_linalg_slogdet", "_linalg_solve_ex")
# torch's switches belong to the whole process. Without the lock, one thread could put back what another relies on.
_SWITCHING = threading.RLock()


class Way(NamedTuple):
    #: Completes "it is computed ...".
    how: str
    #: None for the way in parts, which also needs their size.
    compute: Callable[[Call], Any] | None
    #: The operators that it is for. Empty if it is for any.
    operators: tuple[str, ...] = ()
    #: Whether it fits every call of those.
    is_general: bool = False


def compute(way: str, call: Call, limits: Mapping[str, int]) -> Any:
    """Compute a call in one way. `limits` holds the size of a part."""
    function = WAYS[way].compute
    if call.name in _FACTOR_BY_LAYOUT and not call["A"].is_contiguous():
        call = call.having(A=call["A"].mT.contiguous().mT)  # No copy or part of this is contiguous either.
    ready = call
    if call.name == ATTENTION:
        ready = call.map_tensors(_with_aligned_rows, ("query", "key", "value")).map_tensors(aligned)
    return laid_out_as_usual(call, function(ready) if function else in_parts(ready, limits))


def _with_aligned_rows(tensor: Tensor) -> Tensor:
    """Copy a tensor whose rows are not contiguous and aligned. Some fused kernels crash on others."""
    if torch._C._are_functorch_transforms_active():
        return tensor.contiguous()
    places = (tensor.storage_offset(), *tensor.stride()[:-1])
    is_aligned = tensor.stride(-1) == 1 and not any(place * tensor.element_size() % ALIGNMENT for place in places)
    return tensor if is_aligned else tensor.clone(memory_format=torch.contiguous_format)


# ---- Another backend


@contextlib.contextmanager
def _switched(read: Callable[[], Any], write: Callable[[Any], object], value: Any) -> Iterator[None]:
    with _SWITCHING:
        before = read()
        write(value)
        try:
            yield
        finally:
            write(before)


def _with_library(is_enabled: bool, call: Call) -> Any:
    """Run a call with MIOpen, which torch knows as cuDNN, on or off."""
    if "cudnn_enabled" in call.arguments:
        call = call.having(cudnn_enabled=is_enabled)
    with _switched(torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled, is_enabled):
        return call.run()


def _with_blas(library: str, call: Call) -> Any:
    backend = getattr(torch._C._BlasBackend, library)
    with _switched(torch._C._get_blas_preferred_backend, torch._C._set_blas_preferred_backend, backend):
        return call.run()


def _attention_without(backends: tuple[str, ...], call: Call) -> Tensor:
    with contextlib.ExitStack() as switches:
        for name, is_enabled in {**dict.fromkeys(backends, False), "math": True}.items():
            read = getattr(torch.backends.cuda, f"{name}_sdp_enabled")
            switches.enter_context(_switched(read, getattr(torch.backends.cuda, f"enable_{name}_sdp"), is_enabled))
        return equivalents.attention_in_blocks(call) if backends == _FUSED_ATTENTION else call.run()


# ---- Other inputs


def _run_on_copies(call: Call, copy: Callable[[Tensor], Tensor], run: Callable[[Call], Any] = Call.run) -> Any:
    """Run a call on copies of its tensors, and carry the updated statistics back."""
    copied = call.map_tensors(copy)
    result = run(copied)
    for name in STATISTICS:
        if call.get(name) is not None and copied[name] is not call[name]:
            call[name].data.copy_(copied[name])
    return result


def _contiguous(call: Call) -> Any:
    def copy(tensor: Tensor) -> Tensor:
        is_plain = tensor.is_contiguous() and tensor.storage_offset() == 0
        return tensor if is_plain else tensor.clone(memory_format=torch.contiguous_format)

    if call.name in (*_FACTOR_BY_LAYOUT, "_grouped_mm"):  # The last asks for certain strides.
        raise Unfit
    return _run_on_copies(call, copy)


def _wider(call: Call) -> Any:
    dtype = call.dtype
    if call.get("half_to_float"):
        return call.having(self=call["self"].float(), half_to_float=False).run()
    names_a_dtype = any(isinstance(value, torch.dtype) for value in call.arguments.values())
    mixes_dtypes = any(tensor.dtype != dtype for tensor in call.tensors() if is_inexact(tensor))
    if dtype not in _WIDER or names_a_dtype or (mixes_dtypes and call.name not in LAYERS) or _decides(call):
        raise Unfit
    wide = _WIDER[dtype]
    if (call.name, wide) == ("_grouped_mm", torch.float64):
        raise Unfit
    run = _without() if call.name == ATTENTION else Call.run  # The backends that a program allows may lack the dtype.
    result = _run_on_copies(call, lambda tensor: tensor.to(wide) if tensor.is_floating_point() else tensor, run)
    if call.name == "native_layer_norm":  # Its moments may stay wide.
        return result[0].to(dtype), *result[1:]
    narrower = {wide.to_complex(): dtype.to_complex() if dtype != torch.bfloat16 else None, wide: dtype}
    return map_tensors(result, lambda tensor: tensor.to(narrower.get(tensor.dtype) or tensor.dtype))


def _decides(call: Call) -> bool:
    """Tell whether a call compares with a number, which torch first rounds to the tensor's dtype."""
    return call.name in ("eq", "ne", "lt", "le", "gt", "ge", "isin", "threshold", "threshold_backward")


def _on_the_cpu(call: Call) -> Any:
    def run(copied: Call) -> Any:
        if copied.dtype in _HALVES:  # Many CPUs are very slow in these.
            with contextlib.suppress(Unfit):
                return _wider(copied)
        return copied.run()

    device = leading_tensor(list(call.arguments.values())).device
    result = _run_on_copies(call, torch.Tensor.cpu, run)
    return map_tensors(result, lambda tensor: tensor.to(device))


def _without(*backends: str) -> Callable[[Call], Any]:
    return functools.partial(_attention_without, backends)


_LIBRARY = "MIOpen" if torch.version.hip else "cuDNN"
_BLAS, _BLAS_LT = ("rocBLAS", "hipBLASLt") if torch.version.hip else ("cuBLAS", "cuBLASLt")
_OF_THE_LIBRARY = (*CONVOLUTIONS, *RECURRENT, "batch_norm")
#: By the names that the file holds.
WAYS = {
    "no-miopen": Way(f"without {_LIBRARY}", functools.partial(_with_library, False), _OF_THE_LIBRARY, True),
    "miopen": Way(f"with {_LIBRARY}", functools.partial(_with_library, True), CONVOLUTIONS, True),
    "rocblas": Way(f"with {_BLAS}", functools.partial(_with_blas, "Cublas"), PRODUCTS, True),
    "hipblaslt": Way(f"with {_BLAS_LT}", functools.partial(_with_blas, "Cublaslt"), PRODUCTS, True),
    "no-flash-attention": Way("without flash attention", _without("flash"), (ATTENTION,), True),
    "no-efficient-attention": Way("without memory-efficient attention", _without("mem_efficient"), (ATTENTION,), True),
    "no-cudnn-attention": Way("without cuDNN's attention", _without("cudnn"), (ATTENTION,), True),
    "math-attention": Way("with unfused kernels", _without(*_FUSED_ATTENTION), (ATTENTION,), True),
    PARTS: Way("in parts", None),
    "contiguous": Way("on contiguous inputs", _contiguous),
    "wider": Way("in a wider dtype", _wider),
    "transposed": Way("as the transposed product", equivalents.transposed_product, PRODUCTS, True),
    "unfused": Way("as a product and a sum", equivalents.product_then_sum, ("addmm", "baddbmm")),
    "floats": Way("as exact float32 products", equivalents.integers_as_floats, ("_int_mm",), True),
    "group-by-group": Way("as one product for each group", equivalents.group_by_group, ("_grouped_mm",)),
    "product": Way("as a matrix product", equivalents.patches_as_product, ("convolution",)),
    "frames": Way("as a 2-D convolution", equivalents.frames_as_images, ("convolution",)),
    "short-rows": Way("from the moments of short rows", equivalents.group_norm_from_rows, ("native_group_norm",)),
    "decomposition": Way("by torch's decomposition", equivalents.decomposed),
    CPU: Way("on the CPU", _on_the_cpu, (), True),
}
