"""The recurrent layers of MIOpen, cuDNN and oneDNN, and the fused cells that torch uses without them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...lazy import Tensor
from ..call import Call, NotComparable
from .registry import reference

# MIOpen and cuDNN number their modes alike.
_LAYERS = ("rnn_relu", "rnn_tanh", "lstm", "gru")
_ONEDNN_WEIGHTS = ("weight0", "weight1", "weight2", "weight3")
_ONEDNN_BACKWARD_INPUTS = ("input", "weight1", "weight2", "weight3", "weight4", "hx_", "cx_tmp")


@reference("miopen_rnn", "_cudnn_rnn")
def layers(call: Call) -> Sequence[Tensor]:
    """Compute the output and the last states. With dropout, only the first layer's states are certain."""
    output, *states = _run_layers(call, call["input"], call["hx"], call["cx"], *call["weight"])
    if not _drops_out(call):
        return [output, *states]
    directions = 2 if call["bidirectional"] else 1
    for state in states:
        state[directions:] = math.nan
    return [None, *states]


@reference("miopen_rnn_backward", "_cudnn_rnn_backward")
def layers_backward(call: Call) -> list[Any]:
    if _drops_out(call):
        raise NotComparable("random")
    inputs = [call["input"], call["hx"], call["cx"], *call["weight"]]
    gradients = _gradients(call, _run_layers, inputs)
    return [*gradients[:3], gradients[3:]]


@reference("mkldnn_rnn_layer")
def onednn_layer(call: Call) -> Sequence[Tensor]:
    weights = [call[name] for name in _ONEDNN_WEIGHTS]
    return _run_onednn_layer(call, call["input"], *weights, call["hx_"], call["cx_"])


@reference("mkldnn_rnn_layer_backward")
def onednn_layer_backward(call: Call) -> list[Any]:
    return _gradients(call, _run_onednn_layer, [call[name] for name in _ONEDNN_BACKWARD_INPUTS])


@reference("_thnn_fused_lstm_cell")
def lstm_cell(call: Call) -> list[Tensor]:
    gates = _with_bias(call, "input") + _with_bias(call, "hidden")
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
    cell = forget_gate.sigmoid() * call["cx"] + input_gate.sigmoid() * candidate.tanh()
    return [output_gate.sigmoid() * cell.tanh(), cell]


@reference("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(call: Call) -> list[Tensor]:
    """Compute the gradients of the gates, the cell and the bias. The workspace holds the activated gates."""
    input_gate, forget_gate, candidate, output_gate = call["workspace"].chunk(4, dim=1)
    squashed = call["cy"].tanh()
    hidden_gradient = 0 if call["grad_hy"] is None else call["grad_hy"]
    cell_gradient = hidden_gradient * output_gate * (1 - squashed**2)
    if call["grad_cy"] is not None:
        cell_gradient = cell_gradient + call["grad_cy"]
    by_gate = [
        cell_gradient * candidate * input_gate * (1 - input_gate),
        cell_gradient * call["cx"] * forget_gate * (1 - forget_gate),
        cell_gradient * input_gate * (1 - candidate**2),
        hidden_gradient * squashed * output_gate * (1 - output_gate),
    ]
    gates = torch.cat(by_gate, dim=1)
    return [gates, cell_gradient * forget_gate, gates.sum(0)]


@reference("_thnn_fused_gru_cell")
def gru_cell(call: Call) -> Tensor:
    input_reset, input_update, input_new = _with_bias(call, "input").chunk(3, dim=1)
    hidden_reset, hidden_update, hidden_new = _with_bias(call, "hidden").chunk(3, dim=1)
    candidate = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return candidate + (input_update + hidden_update).sigmoid() * (call["hx"] - candidate)


@reference("_thnn_fused_gru_cell_backward")
def gru_cell_backward(call: Call) -> list[Tensor]:
    """Compute the gradients of both sets of gates, the state and both biases."""
    reset, update, candidate, state, hidden_new = call["workspace"].chunk(5, dim=1)
    upstream = call["grad_hy"]
    update_gradient = upstream * (state - candidate) * update * (1 - update)
    new_gradient = upstream * (1 - update) * (1 - candidate**2)
    reset_gradient = new_gradient * hidden_new * reset * (1 - reset)
    input_gates = torch.cat([reset_gradient, update_gradient, new_gradient], dim=1)
    hidden_gates = torch.cat([reset_gradient, update_gradient, new_gradient * reset], dim=1)
    return [input_gates, hidden_gates, upstream * update, input_gates.sum(0), hidden_gates.sum(0)]


def _drops_out(call: Call) -> bool:
    return bool(call["train"] and call["dropout"] and call["num_layers"] > 1)


def _run_layers(call: Call, source: Tensor, hidden: Tensor, cell: Tensor, *weights: Tensor) -> Sequence[Tensor]:
    name = _LAYERS[call["mode"]]
    layer = getattr(torch.ops.aten, name)
    state = [hidden, cell] if name == "lstm" else hidden
    has_biases = call["weight_stride0"] >= 4
    options = (list(weights), has_biases, call["num_layers"], 0.0, False, call["bidirectional"])
    if call["batch_sizes"]:
        return list(layer.data(source, torch.tensor(call["batch_sizes"]), state, *options))
    return list(layer.input(source, state, *options, call["batch_first"]))


def _run_onednn_layer(call: Call, source: Tensor, *tensors: Tensor) -> Sequence[Tensor]:
    """Run one direction of one LSTM layer. Its input has the time first, whatever `batch_first` says."""
    *weights, hidden, cell = tensors
    if not call["has_biases"]:
        weights = weights[:2]
    if call["reverse"]:
        source = source.flip(0)
    state = [hidden.reshape(1, -1, hidden.shape[-1]), cell.reshape(1, -1, cell.shape[-1])]
    output, last_hidden, last_cell = torch.lstm(source, state, weights, call["has_biases"], 1, 0.0, False, False, False)
    if call["reverse"]:
        output = output.flip(0)
    return [output, last_hidden.view(hidden.shape), last_cell.view(cell.shape)]


def _gradients(call: Call, forward: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> list[Any]:
    """Differentiate `forward` by each input. An input that is None or unused gets None."""
    leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in inputs]
    # The program's own hooks, such as those of activation checkpointing, must not see these tensors.
    own_hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach)
    with torch.enable_grad(), own_hooks:
        outputs = forward(call, *leaves)
        upstream = [call["grad_output"], call["grad_hy"], call["grad_cy"]]
        pairs = zip(outputs, upstream, strict=False)
        total = sum((output * gradient).sum() for output, gradient in pairs if gradient is not None)
        present = [leaf for leaf in leaves if leaf is not None]
        gradients = iter(torch.autograd.grad(total, present, allow_unused=True))
    return [None if leaf is None else next(gradients) for leaf in leaves]


def _with_bias(call: Call, side: str) -> Tensor:
    bias = call[f"{side}_bias"]
    gates = call[f"{side}_gates"]
    return gates if bias is None else gates + bias
