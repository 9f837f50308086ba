"""Graph capture and replay, as servers of language models use it for each decoding step."""

from __future__ import annotations

from collections.abc import Callable

from ..accuracy import HALF_DTYPES, TOLERANCE, compare, require_dtype
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import variants
from .attention import usual_attention

_BATCH = 4
_WIDTH = 256
_HEADS = 4
_VOCABULARY = 512
_LAYERS = 4
_CAPTURES = 3
_REPLAYS = 16
_GRAPHS = "captured graphs (in vLLM, pass --enforce-eager)"


class _Decoder:
    """One decoding step on fixed buffers, which reads nothing back to the host."""

    def __init__(self, context: CheckContext, dtype: str) -> None:
        self.embedding = context.put(normal(_VOCABULARY, _WIDTH, dtype=dtype))
        self.weights = context.put(normal(_LAYERS, 3 * _WIDTH, _WIDTH, dtype=dtype, scale=_WIDTH**-0.5))
        self.slots = context.put(torch.arange(_REPLAYS))

    def new_cache(self) -> Tensor:
        return self.embedding.new_zeros(_LAYERS, 2, _BATCH, _HEADS, _REPLAYS, _WIDTH // _HEADS)

    def step(self, tokens: Tensor, position: Tensor, cache: Tensor) -> Tensor:
        state = F.embedding(tokens, self.embedding)
        visible = (self.slots <= position).view(1, 1, 1, -1)
        for weight, (keys, values) in zip(self.weights, cache, strict=True):
            projected = F.linear(F.layer_norm(state, (_WIDTH,)), weight)
            query, key, value = projected.view(_BATCH, 3, _HEADS, 1, -1).unbind(1)
            keys.index_copy_(2, position, key)
            values.index_copy_(2, position, value)
            attended = F.scaled_dot_product_attention(query, keys, values, attn_mask=visible)
            state = state + F.silu(attended.flatten(1))
        return F.linear(state, self.embedding)


def capture(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Record `work` as a graph, and give a function that replays it and returns its output buffer."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # Libraries set themselves up at their first call on a stream, which a capture forbids.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


@variants("graph[{}]", HALF_DTYPES, gpus=1, uses=("text",), advisory=True, capability="graphs", avoid=_GRAPHS)
def graph(context: CheckContext, dtype: str) -> Metrics:
    """Decode through several graphs, and compare each replay with the same step run eagerly."""
    require_dtype(context, dtype)
    decoder = _Decoder(context, dtype)
    with usual_attention():
        errors = [_compare_replays(context, decoder, dtype) for _ in range(context.sized(_CAPTURES, 1))]
    return {"error": max(errors), "limit": TOLERANCE[dtype]}


def _compare_replays(context: CheckContext, decoder: _Decoder, dtype: str) -> float:
    all_tokens = context.put(torch.randint(_VOCABULARY, (_REPLAYS, _BATCH)))
    tokens, position = all_tokens[0].clone(), decoder.slots[:1].clone()
    graph_cache, eager_cache = decoder.new_cache(), decoder.new_cache()
    replay = capture(lambda: decoder.step(tokens, position, graph_cache))

    replayed = []
    for step in range(_REPLAYS):  # Nothing waits between the replays, as in a server.
        tokens.copy_(all_tokens[step])
        position.fill_(step)
        replayed.append(replay().clone())

    errors = []
    for step, logits in enumerate(replayed):
        eager = decoder.step(all_tokens[step], decoder.slots[step : step + 1], eager_cache)
        what = f"replay {step + 1} of a decoding step's graph({dtype}{list(logits.shape)})"
        errors.append(compare(what, context.fetch(logits), context.fetch(eager), TOLERANCE[dtype]))
    return max(errors)
