"""Recurrent layers, which MIOpen runs whole: with dropout, in training mode and on packed sequences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..cases import Case, run_cases
from ..context import CheckContext, normal
from ..lazy import Tensor, torch
from ..networks import TOLERANCES, Layer, outputs_of, recurrent_layer
from ..outcomes import Metrics, Wrong
from ..registry import variants

_SIZES = {"input_size": 24, "hidden_size": 32, "num_layers": 2}
_LENGTHS = [17, 12, 12, 3]
#: Above zero, so that the dropout kernel is compiled and runs, but too small to drop anything.
_NEGLIGIBLE_DROPOUT = 1e-12


@variants("rnn[{}]", TOLERANCES, uses=("audio",))
def recurrent(context: CheckContext, dtype: str) -> Metrics:
    sequences = normal(len(_LENGTHS), _LENGTHS[0], _SIZES["input_size"], dtype=dtype)
    metrics = run_cases(context, _cases(context, dtype, sequences), TOLERANCES[dtype])
    for kind in ("LSTM", "GRU"):
        _require_dropout_to_act(context, kind, dtype, sequences)
    return metrics


def _cases(context: CheckContext, dtype: str, sequences: Tensor) -> Iterator[Case]:
    for kind in ("LSTM", "GRU", "RNN"):
        layer, twin = recurrent_layer(context, kind, dtype, **_SIZES, dropout=0.3, bidirectional=True)
        yield Case(f"{kind} with dropout", outputs_of(layer), [sequences], outputs_of(twin))
        yield Case(f"{kind} on packed sequences", _packed(layer), [sequences], _packed(twin))
        layer, twin = recurrent_layer(context, kind, dtype, **_SIZES, dropout=_NEGLIGIBLE_DROPOUT)
        yield Case(f"{kind} with dropout in training", outputs_of(layer.train()), [sequences], outputs_of(twin))


def _packed(layer: Any) -> Layer:
    def run(sequences: Tensor) -> Tensor:
        packed = torch.nn.utils.rnn.pack_padded_sequence(sequences, _LENGTHS, batch_first=True)
        return layer(packed)[0].data

    return run


def _require_dropout_to_act(context: CheckContext, kind: str, dtype: str, sequences: Tensor) -> None:
    """The mask is hidden, but the output must change, and an LSTM's or GRU's stays between -1 and 1."""
    layer, twin = recurrent_layer(context, kind, dtype, **_SIZES, dropout=0.5)
    dropped = context.fetch(outputs_of(layer.train())(context.put(sequences)))
    undropped = outputs_of(twin)(sequences.double())
    call = f"{kind} with dropout in training({dtype}{list(sequences.shape)})"
    if not (dropped.abs() <= 1).all():
        raise Wrong(f"wrong values: {call} gives NaN, or values outside -1 to 1")
    if (dropped - undropped).abs().max() < 0.01:
        raise Wrong(f"wrong values: {call} drops nothing")
