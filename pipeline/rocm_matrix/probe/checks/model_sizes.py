"""The long axes of published models, which the small models lack. The other axes are short, so the work is little."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from ..accuracy import DTYPES, TOLERANCE, require_dtype
from ..cases import Case, run_cases
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import NEURAL, variants
from .attention import by_definition, usual_attention

#: Qwen2.5-7B's number of tokens, and the width of its feed-forward layers.
_VOCABULARY = 152_064
_FEED_FORWARD = 18_944
#: A long conversation, or the patches of a large picture. It fills no tile.
_TOKENS = 16_411
_SHORT = 32


@variants("sizes[vocabulary-{}]", DTYPES, uses=("text",))
def vocabulary(context: CheckContext, dtype: str) -> Metrics:
    """Look tokens up, score them all, and choose among them."""
    require_dtype(context, dtype)
    return run_cases(context, _vocabulary_cases(dtype), TOLERANCE[dtype])


def _vocabulary_cases(dtype: str) -> Iterator[Case]:
    table = normal(_VOCABULARY, _SHORT, dtype=dtype)
    yield Case("embedding", F.embedding, [torch.arange(_VOCABULARY - 1, 0, -1009), table])
    for rows in (1, 3):
        yield Case("linear", F.linear, [normal(rows, _SHORT, dtype=dtype), table])

    logits = normal(2, _VOCABULARY, dtype=dtype)
    logits[0, -7] = 8  # So that one winner is among the last tokens.
    # Samplers widen the probabilities, most of which are too small for float16.
    yield Case("softmax", lambda x: x.softmax(-1, dtype=torch.float32), [logits], lambda x: x.softmax(-1))
    yield Case("log_softmax", lambda x: x.log_softmax(-1), [logits])
    # Tied tokens may come in any order, so their scores are compared.
    yield Case("argmax", lambda x: _scores_of(x.argmax(-1, keepdim=True), x), [logits])
    yield Case("topk", lambda x: _scores_of(x.topk(50).indices, x), [logits])
    yield Case("sort", lambda x: _scores_of(x.sort(descending=True).indices, x), [logits])
    if dtype == "float32":
        yield Case("cumsum", lambda x: x.cumsum(-1), [logits.softmax(-1)])


def _scores_of(tokens: Tensor, logits: Tensor) -> Tensor:
    return logits.gather(-1, tokens)


@variants("sizes[feed-forward-{}]", DTYPES, uses=NEURAL)
def feed_forward(context: CheckContext, dtype: str) -> Metrics:
    """Project to a wide layer and back, for one token and for several. Libraries split so long a sum."""
    require_dtype(context, dtype)
    cases = [
        Case("linear", F.linear, [normal(rows, inner, dtype=dtype), normal(columns, inner, dtype=dtype)])
        for inner, columns in ((_SHORT, _FEED_FORWARD), (_FEED_FORWARD, _SHORT))
        for rows in (1, 9)
    ]
    return run_cases(context, cases, TOLERANCE[dtype])


@variants("sizes[context-{}]", DTYPES, uses=NEURAL)
def long_context(context: CheckContext, dtype: str) -> Metrics:
    """Attend to many keys, as in decoding, and from many queries, as a picture does to its prompt."""
    require_dtype(context, dtype)
    cases = [_attention_case(dtype, queries, keys) for queries, keys in ((1, _TOKENS), (33, _TOKENS), (_TOKENS, 77))]
    with usual_attention():
        return run_cases(context, cases, TOLERANCE[dtype])


def _attention_case(dtype: str, queries: int, keys: int) -> Case:
    inputs = [normal(1, 1, length, 64, dtype=dtype) for length in (queries, keys, keys)]
    reference = functools.partial(by_definition, torch.ones(queries, keys, dtype=torch.bool))
    return Case("scaled_dot_product_attention", F.scaled_dot_product_attention, inputs, reference)
