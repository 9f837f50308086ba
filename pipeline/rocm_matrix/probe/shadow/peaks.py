"""Finding the largest magnitude in tensors, without making the program wait for the GPU."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch

from ..comparison.rerun import Position, position_of
from ..lazy import Tensor

WATCHED_DTYPES = frozenset((torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.cfloat, torch.cdouble))
_LARGE = 1 << 26


class Peaks:
    """The largest magnitude of each of some tensors, which is NaN if any element is. Their device starts at once."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._known: dict[int, float] = {}
        #: By device and dtype: the identities of the tensors that have the same elements, with one of these tensors.
        groups: dict[Hashable, dict[Hashable, tuple[Tensor, list[int]]]] = defaultdict(dict)
        for original in tensors:
            tensor, identity = as_real(original), id(original)
            if tensor.is_cpu:
                lowest, highest = tensor.aminmax()
                self._known[identity] = max(highest.item(), -lowest.item())
            elif not tensor.untyped_storage().nbytes():  # Sharded training frees memory under its tensors.
                self._known[identity] = 0.0
            elif tensor.is_contiguous() or _is_dense(tensor):
                elements = (tensor.data_ptr(), tensor.numel())
                groups[tensor.device, tensor.dtype].setdefault(elements, (tensor, []))[1].append(identity)
            else:
                groups[tensor.device, None][identity] = (tensor, [identity])

        self._started = []
        for group in groups.values():
            on_device = _start_peaks([tensor for tensor, _ in group.values()])
            on_host = on_device.to("cpu", non_blocking=True)
            has_arrived = torch.cuda.current_stream(on_device.device).record_event()
            self._started.append(([identities for _, identities in group.values()], on_host, has_arrived))

    def by_identity(self) -> dict[int, float]:
        """Wait for the peaks, but not for the kernels that the program has started since."""
        for identities, on_host, has_arrived in self._started:
            has_arrived.synchronize()
            for same, peak in zip(identities, on_host.tolist(), strict=True):
                self._known.update(dict.fromkeys(same, peak))
        self._started = []
        return self._known


def is_watchable(tensor: Tensor) -> bool:
    if tensor.dtype not in WATCHED_DTYPES or tensor.layout is not torch.strided or tensor.is_nested:
        return False
    return bool(tensor.numel())


def as_real(tensor: Tensor) -> Tensor:
    """View complex numbers as pairs, whose signs may be turned."""
    if not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)


def peak_of(tensor: Tensor) -> float:
    """Wait for one tensor's largest magnitude."""
    return float(torch.linalg.vector_norm(as_real(tensor), math.inf))


def position_of_peak(tensor: Tensor) -> Position:
    return position_of(tensor.abs().argmax(), tensor.shape)  # NaN counts as the largest.


def peak_now(tensors: list[Tensor]) -> Tensor:
    """Start computing the largest element of tensors that may change. It is NaN if any is."""
    if len(tensors) == 1:
        return as_real(tensors[0]).amax()
    device = tensors[0].device
    return _start_peaks([as_real(each) for each in tensors if each.device == device]).max()


def ends_now(tensor: Tensor) -> Tensor:
    """Start computing the lowest and the highest element of a tensor that is about to change."""
    tensor = as_real(tensor)
    if not tensor.is_contiguous():  # `aminmax` would copy it into the usual order.
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return torch.stack(tensor.aminmax() if tensor.is_contiguous() else (tensor.amin(), tensor.amax()))


def _start_peaks(tensors: list[Tensor]) -> Tensor:
    """Start computing each tensor's largest magnitude. The kernel for lists starts too few threads for a large one."""
    small = [tensor for tensor in tensors if tensor.numel() < _LARGE]
    of_small = iter(torch._foreach_norm(small, math.inf) if small else ())
    peaks = [next(of_small) if each.numel() < _LARGE else torch.linalg.vector_norm(each, math.inf) for each in tensors]
    return torch.stack(peaks)


def _is_dense(tensor: Tensor) -> bool:
    """Tell whether a tensor's elements fill a block of memory, in any order."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True
