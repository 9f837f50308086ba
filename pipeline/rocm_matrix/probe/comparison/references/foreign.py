"""Operators of other libraries, which are compared with their own decomposition or CPU kernel."""

from __future__ import annotations

from typing import Any

import torch

from ..call import Call, NotComparable, tensors_in
from ..isolation import refusing_randomness
from ..operators import has_kernel

_PORTABLE = "CompositeExplicitAutograd"
# Their CPU kernels take packed weights, or round to a grid in their own way.
_WITHOUT_EQUAL_CPU_KERNEL = ("mkl", "mkldnn", "onednn", "quantized", "_quantized", "bitsandbytes")
_PLAIN_TYPES = (
    *(torch.Tensor, type(None), int, float, complex, str, list, tuple),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


def has_own_reference(call: Call) -> bool:
    """Tell whether an operator of another library brings a second way to compute it."""
    overload = call.operator.overload
    if overload.namespace in _WITHOUT_EQUAL_CPU_KERNEL:
        return False
    if not all(isinstance(value, _PLAIN_TYPES) for value in call.arguments.values()):
        return False
    if _decomposition(overload) or has_kernel(overload, "CPU"):
        return True
    return has_kernel(overload, _PORTABLE) and not works_with_other_processes()


def works_with_other_processes() -> bool:
    """Tell whether an unknown operator may be a collective, which must not be repeated by one process alone."""
    distributed = torch.distributed
    return bool(distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1)


def run_own_reference(call: Call) -> Any:
    """Run a call on the CPU. It is run twice, since nothing says whether the operator keeps a state."""
    with refusing_randomness(torch.device("cpu")):
        earlier = _run(call.map_tensors(torch.clone))
        result = _run(call)
    for first, second in zip(tensors_in([earlier]), tensors_in([result]), strict=True):
        if not torch.allclose(first, second, equal_nan=True):
            raise NotComparable("its CPU kernel gives changing results")
    if call.original is not None and _shapes_depend_on_dtypes(call.original, result):
        raise NotComparable("depends on the dtype's bits")
    return result


def _shapes_depend_on_dtypes(original: Call, widened_result: Any) -> bool:
    """Tell whether a call gives other shapes in its own dtypes, as one does that views numbers as their bits."""
    try:
        own_result = _run(original.map_tensors(torch.clone))
    except (RuntimeError, TypeError, ValueError):  # The CPU's kernel may lack these dtypes.
        return False
    return [each.shape for each in tensors_in([own_result])] != [each.shape for each in tensors_in([widened_result])]


def _run(call: Call) -> Any:
    overload = call.operator.overload
    if _decomposition(overload):
        return call.run(_decomposition(overload))
    if has_kernel(overload, _PORTABLE):  # It is preferred, since the CPU's kernel may be the one under test.
        key = getattr(torch._C.DispatchKey, _PORTABLE)
        if not has_kernel(overload, "CPU") or not has_kernel(overload, "CUDA"):
            return call.run(lambda *args, **kwargs: overload._op_dk(key, *args, **kwargs))
    return call.run()


def _decomposition(overload: Any) -> Any:
    return torch._decomp.decomposition_table.get(overload)
