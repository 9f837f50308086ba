"""The dispatch mode, which sees every operator call and hands the new ones to the comparer."""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass_type

from ..workarounds.runtime.calls import LAYERS
from .call import PLAIN_TENSORS, Call, signature_of, without_operands, without_subclasses
from .comparer import Comparer
from .isolation import counting_versions, hide_from_compiler, resolving_conjugates, with_programs_autocast
from .ledger import Entry
from .operators import Operator, has_kernel, operator_of
from .running import RunningOperator, encode

# Calls that differ only in plain numbers, such as a step size, are compared this often.
_MOST_OPERAND_VARIANTS = 6
# A call whose result was all zeros, as in a warm-up, is compared this often in all.
_MOST_ATTEMPTS = 4
_MOST_REMEMBERED = 200_000
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_TRACING_MODES = tuple(torch._C._TorchDispatchModeKey.__members__.values())
_DisableTorchFunction = torch._C.DisableTorchFunction
_modes_below = torch._C._len_torch_dispatch_stack


@dataclass
class Seen:
    """What is kept about a signature."""

    #: The device that runs it, or None if that is not the one under test.
    device: Any
    is_complex: bool
    has_subclass: bool
    description: str = ""
    label: bytes = b"\0"
    #: How many more calls like it are to be compared.
    attempts: int = 0
    #: What a subclass of the mode keeps about it.
    track: Any = None


class ComparingMode(TorchDispatchMode):  # type: ignore[misc]
    """Compares each distinct call on devices of one type. All threads may share one instance."""

    supports_higher_order_operators = True

    def __init__(self, device_type: str, comparer: Comparer, running: RunningOperator) -> None:
        super().__init__()
        self.device_type = device_type
        self.comparer = comparer
        self.running = running
        # Both tables go by an overload's identity, since its hash is computed in Python.
        self._operators: dict[int, Operator] = {}
        self._seen: dict[Hashable, Seen] = {}
        self._variants: Counter[Hashable] = Counter()
        self._first_variant: dict[Hashable, Seen] = {}
        self._skipped: set[tuple[str, str]] = set()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let torch.compile work as usual. Otherwise it would run other kernels than the program does alone."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Decline torch's wrapper, which would import the compiler into every program. See the end of this file."""
        return False

    def __torch_dispatch__(self, overload: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The program's `__torch_function__` has had its turn. It must not see the probe read a shape, or a second call.
        with _DisableTorchFunction():
            return self.dispatch(overload, types, args, kwargs or {})

    def dispatch(self, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Pass on a call that computes nothing on the device, and give any other to `run_on_device`."""
        if _modes_below() and is_tracing():
            return overload(*args, **kwargs)
        operator = self._operators.get(id(overload)) or self._learn(overload)
        if operator is None:
            return self.run_unseen(overload, args, kwargs)
        args = _with_tensors_at(operator.tensor_places, args)
        if operator.composite and not has_kernel(overload, self.device_type.upper()) and _is_plain(types, args):
            # Its inner calls make its views, unless it has a kernel for that, as `chunk` does.
            with contextlib.nullcontext() if has_kernel(overload, "ADInplaceOrView") else counting_versions():
                return self.run_inner_calls(overload, _first_key_of(overload), args, kwargs)
        if not operator.computes:
            return operator.function(*args, **kwargs)
        if types and not _is_plain(types, ()):
            if any(is_traceable_wrapper_subclass_type(kind) for kind in types):
                return NotImplemented  # The subclass turns the call into plain ones, which come back here.
            self.skip(operator.name, "a tensor subclass")
            return self.run_unseen(overload, args, kwargs)

        signature = signature_of([*args, *kwargs.values()] if kwargs else args)
        seen = self._seen.get((id(overload), signature)) or self._remember(operator, signature, args, kwargs)
        if seen.has_subclass and seen.device is not None:
            if any(name in kwargs for name in operator.written):  # It may be resized, which a view would not pass on.
                return self.run_unseen(overload, args, kwargs)
            args = without_subclasses(args)
            kwargs = {name: without_subclasses(value) for name, value in kwargs.items()}
        if not seen.is_complex and not operator.versions_inside:
            return self._run(operator, seen, args, kwargs)
        with contextlib.ExitStack() as as_alone:
            as_alone.enter_context(resolving_conjugates())
            if operator.versions_inside:
                as_alone.enter_context(counting_versions())
            if operator.foreign:
                as_alone.enter_context(with_programs_autocast(overload, self.device_type))
            return self._run(operator, seen, args, kwargs)

    def _run(self, operator: Operator, seen: Seen, args: Any, kwargs: Any) -> Any:
        if seen.device is None:
            return operator.function(*args, **kwargs)
        if self.device_type == "cuda" and torch._C._cuda_isCurrentStreamCapturing():
            return self.run_captured(operator, args, kwargs)
        return self.run_on_device(operator, seen, args, kwargs)

    def run_unseen(self, overload: Any, args: Any, kwargs: Any) -> Any:
        """Run a call whose work this mode cannot follow."""
        return overload(*args, **kwargs)

    def run_captured(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        """Run a call that only adds its kernels to a graph."""
        self.skip(operator.name, "captured in a graph")
        return operator.function(*args, **kwargs)

    def run_on_device(self, operator: Operator, seen: Seen, args: Any, kwargs: Any) -> Any:
        """Run a call, and compare it if it is new."""
        if not seen.attempts:
            return self.run_seen(operator, seen, args, kwargs)
        call = Call.bind(operator, args, kwargs)
        result, outcome = self.comparer.run_and_compare(call, lambda: operator.overload(*args, **kwargs), seen.device)
        if outcome.entry:
            self.comparer.record(outcome.entry)
        seen.attempts = 0 if outcome.conclusive else max(seen.attempts - 1, 0)
        return result

    def run_seen(self, operator: Operator, seen: Seen, args: Any, kwargs: Any) -> Any:
        """Run a call that needs no comparison."""
        self.running.start(seen.label)
        try:
            return operator.function(*args, **kwargs)
        except Exception as error:
            self.comparer.note_late_error(Call.bind(operator, args, kwargs), error, seen.device)
            raise
        finally:
            self.running.finish()

    def skip(self, name: str, reason: str) -> None:
        """Record, once, that an operator's calls are not compared for this reason."""
        if (name, reason) not in self._skipped:
            self._skipped.add((name, reason))
            self.comparer.record(Entry("not-compared", name, detail=reason))

    def _learn(self, overload: Any) -> Operator | None:
        """Read an operator's traits. None means that its calls are to be left alone."""
        if not isinstance(overload, torch._ops.OpOverload):
            self.skip(overload.name(), "a higher-order operator")
            return None
        operator = operator_of(overload)
        if operator.collective:  # It may finish later, and waiting for it here could deadlock.
            self.skip(operator.name, "depends on other processes")
            return None
        self._operators[id(overload)] = operator
        return operator

    def run_inner_calls(self, overload: Any, key: Any, args: Any, kwargs: Any) -> Any:
        """Run an operator's kernel for one dispatch key, with this mode watching the calls that it makes."""
        with self.watching():
            return overload._op_dk(key, *args, **kwargs)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """See calls again, where torch or the probe has switched this mode off."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def _remember(self, operator: Operator, signature: tuple[Hashable, ...], args: Any, kwargs: Any) -> Seen:
        family = without_operands(operator.overload, signature, args, kwargs)
        if self._variants[family] >= _MOST_OPERAND_VARIANTS:
            return self._first_variant[family]
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen.clear()
            self._variants.clear()
            self._first_variant.clear()

        call = Call.bind(operator, args, kwargs)
        has_subclass = any(type(tensor) not in PLAIN_TENSORS for tensor in call.tensors())
        call = call.map_tensors(without_subclasses)
        seen = Seen(self._device_of(call), any(tensor.is_complex() for tensor in call.tensors()), has_subclass)
        if seen.device is not None:
            seen.description = call.describe()
            seen.label = encode(seen.description)
            seen.attempts = _MOST_ATTEMPTS
            if any(tensor.is_nested or tensor.is_quantized or tensor.is_mkldnn for tensor in call.tensors()):
                self.skip(operator.name, "a nested, quantized or opaque tensor")
                seen.attempts = 0
        self._seen[id(operator.overload), signature] = seen
        self._first_variant.setdefault(family, seen)
        self._variants[family] += 1
        return seen

    def _device_of(self, call: Call) -> Any:
        """Return the device under test that a call reads or writes, if any."""
        devices = [tensor.device for tensor in call.tensors()]
        if call.get("device") is not None:
            devices.append(torch.device(call["device"]))
        elif not devices and "device" in call.arguments:
            devices.append(torch.device("cpu"))
        if any(device.type == "meta" for device in devices):
            return None
        for device in devices:
            if device.type == "cuda" == self.device_type and device.index is None:
                return torch.device("cuda", torch.cuda.current_device())
            if device.type == self.device_type:
                return device
        return None


def _with_tensors_at(places: tuple[int, ...], args: Any) -> Any:
    """Make tensors again of a traced function's constants, which torch turns into numbers on their way to a mode."""
    for place in places:
        if place < len(args) and type(args[place]) in _WIDEST:
            number = torch.scalar_tensor(args[place], dtype=_WIDEST[type(args[place])], device="cpu")
            args = (*args[:place], number, *args[place + 1 :])
    return args


def _first_key_of(composite: Any) -> Any:
    """Return the key of the kernel that a call would reach without this mode. A layer's workaround comes first."""
    has_workaround = composite.overloadpacket.__name__ in LAYERS and has_kernel(composite, "BackendSelect")
    return torch._C.DispatchKey.BackendSelect if has_workaround else _COMPOSITE


def _is_plain(types: Any, args: Any) -> bool:
    """Tell whether a call has no tensor subclass, and no nested tensor among `args`."""
    if any(kind is not torch.Tensor for kind in types):
        return False
    return not any(isinstance(value, torch.Tensor) and value.is_nested for value in args)


def is_tracing() -> bool:
    """Tell whether calls are being turned into a graph, or made on fake tensors, as by `torch.export`."""
    return any(torch._C._get_dispatch_mode(key) is not None for key in _TRACING_MODES)


hide_from_compiler(inspect.unwrap(ComparingMode.__torch_dispatch__))
