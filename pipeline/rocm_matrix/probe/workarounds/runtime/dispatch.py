"""Registering the kernels that send the covered calls another way. No other operator pays for them."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from . import say, say_off
from .axes import axes_of, size_of
from .calls import (
    ATTENTION,
    LAYERS,
    RECURRENT,
    Call,
    Unfit,
    bind,
    buffer_names,
    forms_of,
    leading_tensor,
    operator_named,
    parameters_of,
    tensors_in,
)
from .ways import WAYS, compute

_KEY = torch._C.DispatchKey
_KEYS = torch._C.DispatchKeySet
# Every call passes BackendSelect, after autocast, autograd and any dispatch mode, and just before its kernel.
_BELOW_US = torch._C._dispatch_keyset_full_after(_KEY.BackendSelect)
_AUTOCAST = _KEYS(_KEY.AutocastCPU).add(_KEY.AutocastCUDA)
_AUTOCAST_AND_AUTOGRAD = _AUTOCAST.add(_KEY.AutogradFunctionality).add(_KEY.ADInplaceOrView)
_COMPOSITE = _KEY.CompositeImplicitAutograd
# The key at which vmap decomposes a layer, and so chooses its backend, before autograd sees it.
_UNDER_VMAP = {ATTENTION: "FuncTorchVmapMode", "batch_norm": "FuncTorchBatched"}
# These take a number in place of a tensor, also when they are called from Python, though not through `redispatch`.
_ARITHMETIC = ("add", "sub", "mul", "div")


class Workaround:
    """One entry of the file: which calls of an operator it covers, and the ways to compute them, the best first."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.operator = operator_named(entry["operator"])
        self.dtype = getattr(torch, entry["dtype"])
        self.kind = entry.get("kind", "")
        self.over = {measure: int(size) for measure, size in entry.get("over", {}).items()}
        self.up_to = {measure: int(size) for measure, size in entry.get("up_to", {}).items()}
        self.ways = list(entry["ways"])
        self.is_for_speed = entry["fault"] == "slow"
        is_valid = isinstance(self.dtype, torch.dtype) and self.ways and set(self.ways) <= WAYS.keys()
        if not is_valid or not can_take_over(self.operator) or ("parts" in self.ways and len(self.over) != 1):
            raise ValueError(f"the entry for {entry['operator']} is not valid")
        self.has_served = False
        #: If set, a call that no way fits raises Unfit, and does not reach the kernel that may crash.
        self.is_on_trial = False
        self._has_warned = False
        self._thread = threading.local()

    def covers(self, call: Call) -> bool:
        """Tell whether a call of the right dtype is covered. In doubt it is, unless the workaround is for speed."""
        if getattr(self._thread, "is_inside", False) or call.kind != self.kind:
            return False
        axes = axes_of(call) if self.over or self.up_to else []
        for measure in self.over.keys() | self.up_to.keys():
            size = size_of(axes, measure)
            if size is None and not self.is_for_speed:
                continue
            if size is None or size <= self.over.get(measure, 0) or size > self.up_to.get(measure, size):
                return False
        return True

    def serve(self, call: Call, deliver: Callable[[Any], Any]) -> Any:
        """Compute a call in the first way that fits. Return NotImplemented if none does."""
        with self._inside(call):
            for way in self.ways:
                with contextlib.suppress(Unfit):
                    result = deliver(compute(way, call, self.over))
                    self.has_served = True
                    return result
        if self.is_on_trial:
            raise Unfit
        if not self._has_warned and not self.is_for_speed:
            self._has_warned = True
            say(f"no workaround fits a call of {call.name}, so its result may be wrong. Run `rocm-matrix tune` on it.")
        return NotImplemented

    @contextlib.contextmanager
    def _inside(self, call: Call) -> Iterator[None]:
        """Let a way's own calls pass this workaround, though not the others, and hide them from the program."""
        excluded = _AUTOCAST if call.name in LAYERS else _AUTOCAST_AND_AUTOGRAD
        self._thread.is_inside = True
        try:
            with torch._C._ExcludeDispatchKeyGuard(excluded), torch._C.DisableTorchFunction():
                yield
        finally:
            self._thread.is_inside = False


def can_take_over(operator: Any) -> bool:
    """Tell whether an operator is the functional form of one that can have a workaround."""
    schema = operator._schema
    name = operator.overloadpacket.__name__
    if name in LAYERS:
        return True
    if name not in _ARITHMETIC and _may_get_numbers(operator):
        return False
    has_aliases = any(argument.alias_info for argument in (*schema.arguments, *schema.returns))
    makes_a_tensor_anywhere = any(argument.name == "device" for argument in schema.arguments)
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd")
    return operator.namespace == "aten" and not (
        has_aliases or makes_a_tensor_anywhere or is_composite or name == "copy"
    )


def _may_get_numbers(operator: Any) -> bool:
    """Tell whether torch passes an operator plain numbers as tensors, which a kernel in Python cannot pass on."""
    packet = operator.overloadpacket
    for_numbers = [getattr(packet, name) for name in packet.overloads() if "Scalar" in name and "out" not in name]
    registered = [each.name() for each in for_numbers if torch._C._dispatch_has_kernel(each.name())]
    types = [parameter.type for parameter in parameters_of(operator)]
    takes_two_tensors = types.count("Tensor") > 1 and "Scalar" not in operator._overloadname
    has_own_kernels = all(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU") for name in registered)
    return takes_two_tensors and torch.Tag.pointwise in operator.tags and not has_own_kernels


def gpu_name(device: Any) -> str:
    """Name the model of GPU that workarounds are tied to: its target, or the product if it is not AMD's."""
    if device.type != "cuda":
        return str(device.type)
    properties = torch.cuda.get_device_properties(device)
    return str(properties.gcnArchName).partition(":")[0] if torch.version.hip else str(properties.name)


class Installation:
    """Some workarounds in effect, on the GPUs of one model. They end with `close`."""

    def __init__(self, entries: Iterable[Mapping[str, Any]], gpu: str) -> None:
        self.entries = list(entries)
        self.workarounds = [Workaround(entry) for entry in self.entries]
        self._gpu = gpu
        self._device_type = "cpu" if gpu == "cpu" else "cuda"
        self._is_ours: dict[Any, bool] = {}
        self._library = torch.library.Library("aten", "IMPL")
        self._decomposed: list[Any] = []
        by_operator: dict[Any, list[Workaround]] = {}
        for workaround in self.workarounds:
            by_operator.setdefault(workaround.operator, []).append(workaround)
        try:
            for operator, workarounds in by_operator.items():
                self._take_over(operator, workarounds)
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        self._library._destroy()
        for operator in self._decomposed:
            del operator.py_kernels[_COMPOSITE]
            operator._dispatch_cache.clear()

    def _take_over(self, operator: Any, workarounds: Sequence[Workaround]) -> None:
        name = operator.overloadpacket.__name__
        if name not in LAYERS:
            for form in forms_of(operator):
                self._library.impl(form, self._kernel(operator, form, workarounds), "BackendSelect", with_keyset=True)
            return
        for form in (operator, operator.overloadpacket.data) if name in RECURRENT else (operator,):
            kernel = self._layer_kernel(form, workarounds)
            # Inference mode skips autograd's key. There, torch.compile asks for the operator's decomposition.
            self._library.impl(form, kernel, f"Autograd{self._device_type.upper()}")
            self._library.impl(form, kernel, "BackendSelect")
            if name in _UNDER_VMAP:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # torch warns that its own decomposition is replaced.
                    self._library.impl(form, kernel, _UNDER_VMAP[name])
            if name == ATTENTION and _COMPOSITE not in form.py_kernels:
                form.py_impl(_COMPOSITE)(kernel)
                self._decomposed.append(form)

    def _kernel(self, operator: Any, form: Any, workarounds: Sequence[Workaround]) -> Callable[..., Any]:
        buffers = buffer_names(form)
        dtypes = {workaround.dtype for workaround in workarounds}
        takes_numbers = operator.overloadpacket.__name__ in _ARITHMETIC and operator._overloadname.startswith("Tensor")
        dense = getattr(_KEY, self._device_type.upper())

        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            keys = keys & _BELOW_US
            leader = leading_tensor(args)
            if leader is not None and leader.dtype in dtypes and keys.highestPriorityTypeId() == dense:
                call = bind(operator, args, kwargs)
                targets = [kwargs[name] for name in buffers] or ([args[0]] if form is not operator else [])
                if targets and call.arguments.get("dtype", False) is None:  # A buffer's dtype is the one to compute in.
                    call = call.having(dtype=targets[0].dtype)
                deliver = functools.partial(_deliver, form, targets, may_resize=bool(buffers))
                result = self._serve(workarounds, call, leader, [leader.dtype], deliver)
                if result is not NotImplemented:
                    return result
            if takes_numbers and not all(isinstance(value, torch.Tensor) for value in args[:2]):
                return form._op_dk(keys.highestPriorityTypeId(), *args, **kwargs)
            return form.redispatch(keys, *args, **kwargs)

        return hide_from_compiler(kernel)

    def _layer_kernel(self, form: Any, workarounds: Sequence[Workaround]) -> Callable[..., Any]:
        is_cast_later = form.overloadpacket.__name__ in RECURRENT

        def kernel(*args: Any, **kwargs: Any) -> Any:
            leader = args[0]
            result = NotImplemented
            if not leader.is_nested and leader.layout == torch.strided:
                dtypes = [leader.dtype]
                if is_cast_later and torch.is_autocast_enabled(self._device_type):
                    dtypes += [torch.float16, torch.get_autocast_dtype(self._device_type)]
                result = self._serve(workarounds, bind(form, args, kwargs), leader, dtypes, lambda result: result)
            return form._op_dk(_COMPOSITE, *args, **kwargs) if result is NotImplemented else result

        return hide_from_compiler(kernel)

    def _serve(
        self, workarounds: Sequence[Workaround], call: Call, leader: Any, dtypes: Sequence[Any], deliver: Any
    ) -> Any:
        """Return a call's result, or NotImplemented if it is left to torch."""
        if leader.device.type != self._device_type or leader.numel() == 0 or not self.applies_to(leader.device):
            return NotImplemented
        for workaround in workarounds:
            if workaround.dtype in dtypes and workaround.covers(call):
                result = workaround.serve(call, deliver)
                if result is not NotImplemented:
                    return result
        return NotImplemented

    def applies_to(self, device: Any) -> bool:
        """Tell whether a GPU is of the right model. Asking starts the runtime, so that waits for its first use."""
        if device not in self._is_ours:
            name = gpu_name(device)
            if name != self._gpu and all(self._is_ours.values()):
                say_off(f"they were made for {self._gpu}, and this GPU is {name}")
            self._is_ours[device] = name == self._gpu
        return self._is_ours[device]


def _deliver(form: Any, targets: Sequence[Any], result: Any, *, may_resize: bool) -> Any:
    """Return a result as one form of its operator does: by itself, or copied into the arguments that take it."""
    if not targets:
        return result
    for target, value in zip(tensors_in(targets), tensors_in(result), strict=True):
        if not torch.can_cast(value.dtype, target.dtype):
            raise RuntimeError(f"result type {value.dtype} can't be cast to the desired output type {target.dtype}")
        if may_resize and target.shape != value.shape:
            target.resize_(value.shape)
        target.copy_(value)
    if not form._schema.returns:
        return None
    return targets[0] if len(targets) == 1 else tuple(targets)


def hide_from_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile from tracing a function and its callees."""
    frames = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):  # Before torch 2.7.
        hidden: Callable[..., Any] = torch._disable_dynamo(function)
        return hidden
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
