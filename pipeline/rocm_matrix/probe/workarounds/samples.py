"""Reading the call of a repro script, as the call that a workaround would take over."""

from __future__ import annotations

import functools
import re
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..lazy import Tensor
from ..outcomes import NotClaimed
from .runtime.calls import ATTENTION, Call, bind, forms_of, map_tensors, parameters_of, tensors_in
from .runtime.dispatch import can_take_over

Arguments = Mapping[str, Any]
_FUSED_ATTENTION = re.compile(r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?")
# MIOpen and cuDNN number their modes alike.
_RECURRENT_MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")


@dataclass(frozen=True)
class Sample:
    """A call to try ways on. Its tensors are kept on the CPU, so that varying it needs no kernel of the device."""

    call: Call
    #: The overload that is called: the call's own, or its `out=` or in-place form.
    form: Any
    #: The arguments that are on the CPU in the real call too.
    on_host: frozenset[str] = frozenset()
    #: Whether the fault was seen in a layer's backward pass.
    with_gradients: bool = False
    #: The fused attention that was chosen, such as `flash`.
    backend: str = ""
    #: How often the call must be made for a fault that comes and goes to show.
    times: int = 1

    def on(self, device: str) -> Call:
        """Return the call with new tensors on a device."""
        names = [name for name in self.call.arguments if name not in self.on_host]
        return self.call.map_tensors(functools.partial(moved, device=device), names)


@functools.lru_cache(maxsize=1)
def read_sample(repro: str, device: str) -> Sample:
    """Load a repro script, which also sets torch's switches as they were. Raises NotClaimed if no way can serve it."""
    script = runpy.run_path(repro)
    operator = script["OPERATOR"]
    arguments = script["make_arguments"]()
    tensors = tensors_in(list(arguments.values()))
    if not tensors:
        raise NotClaimed("an operator that takes no tensor cannot be computed another way")
    if operator.namespace != "aten" or any(tensor.layout != torch.strided for tensor in tensors):
        raise NotClaimed("only torch's own operators on dense tensors can be computed another way")
    on_host = {
        name for name, value in arguments.items() if any(each.device.type != device for each in tensors_in(value))
    }
    arguments = {name: map_tensors(value, functools.partial(moved, device="cpu")) for name, value in arguments.items()}

    name = operator.overloadpacket.__name__
    for pattern, as_layer in _LAYERS:
        if pattern.fullmatch(name):
            layer = as_layer(arguments)
            fused = _FUSED_ATTENTION.fullmatch(name)
            backend = fused[1] if fused else ""
            return Sample(layer, layer.operator, frozenset(), name.endswith("_backward"), backend, script["TIMES"])
    functional = next(filter(can_take_over, forms_of(operator)), None)
    if functional is None:
        raise NotClaimed(f"{name} cannot be computed another way")
    if torch.Tag.nondeterministic_seeded in operator.tags:
        raise NotClaimed(f"{name} draws random numbers, so no other way can be proved right")
    call = Call(functional, {parameter.name: arguments[parameter.name] for parameter in parameters_of(functional)})
    return Sample(call, operator, frozenset(on_host), times=script["TIMES"])


def moved(tensor: Tensor, device: str) -> Tensor:
    """Copy a tensor to a device, with the same strides and the same place in its memory."""
    memory = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
    return memory.to(device, copy=True).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _first_of(arguments: Arguments, *names: str, default: Any = None) -> Any:
    return next((arguments[name] for name in names if name in arguments), default)


def _attention(arguments: Arguments) -> Call:
    query, key, value = (arguments[name] for name in ("query", "key", "value"))
    options = {name: arguments[name] for name in ("dropout_p", "is_causal", "scale")}
    options |= {
        "attn_mask": _first_of(arguments, "attn_mask", "attn_bias"),
        "enable_gqa": key.shape[1] < query.shape[1],
    }
    return bind(getattr(torch.ops.aten, ATTENTION).default, (query, key, value), options)


def _recurrent(arguments: Arguments) -> Call:
    name = _RECURRENT_MODES[arguments["mode"]]
    steps = arguments["input"]
    if arguments["batch_sizes"]:  # Packed sequences stand as padded ones, by repeating their rows.
        shape = (len(arguments["batch_sizes"]), arguments["batch_sizes"][0])
        steps = steps[torch.arange(shape[0] * shape[1]).view(shape) % len(steps)]
    state = [arguments["hx"], arguments["cx"]] if name == "lstm" else arguments["hx"]
    options = {name: arguments[name] for name in ("num_layers", "dropout", "train", "bidirectional")}
    options["batch_first"] = arguments["batch_first"] and not arguments["batch_sizes"]
    has_biases = arguments["weight_stride0"] >= 4
    return bind(getattr(torch.ops.aten, name).input, (steps, state, arguments["weight"], has_biases), options)


def _batch_norm(arguments: Arguments) -> Call:
    weight, variance = arguments["weight"], arguments["running_var"]
    options = {
        "bias": _first_of(arguments, "bias", default=None if weight is None else weight.flip(0)),
        "running_mean": arguments["running_mean"],
        "running_var": None if variance is None else variance.abs(),  # The script of a crash holds noise.
        "training": _first_of(arguments, "training", "train", default=True),
        "momentum": _first_of(arguments, "momentum", "exponential_average_factor", default=0.1),
        "eps": _first_of(arguments, "eps", "epsilon"),
        "cudnn_enabled": torch.backends.cudnn.enabled,
    }
    return bind(torch.ops.aten.batch_norm.default, (arguments["input"], weight), options)


#: The kernels of each layer, forward and backward, and how to make the layer's call from their arguments.
_LAYERS: list[tuple[re.Pattern[str], Callable[[Arguments], Call]]] = [
    (_FUSED_ATTENTION, _attention),
    (re.compile(r"(miopen|_cudnn)_rnn(_backward)?"), _recurrent),
    (re.compile(r"(native|miopen|cudnn)_batch_norm(_backward)?"), _batch_norm),
]
