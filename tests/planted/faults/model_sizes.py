"""Faults that only the long axes of published models reach."""

from planted import Fault, spoil_operator, wrap
from rocm_matrix.probe.accuracy import DTYPES
from rocm_matrix.probe.lazy import torch

GRID = 65_536


def zero_the_last_columns(result):
    result[..., GRID:] = 0
    return result


def sum_only_the_first_terms(real, rows, weight):
    terms = None if rows.dtype == torch.float64 else 16_384
    return real(rows[:, :terms], weight[:, :terms])


def forget_the_last_keys(real, query, key, value):
    return real(query, key[:, :, :8192], value[:, :, :8192])


def wrap_the_tokens_around(real, tokens, table):
    return real(tokens if table.dtype == torch.float64 else tokens % GRID, table)


WIDE_PRODUCT = spoil_operator("mm", zero_the_last_columns)
WIDE_SOFTMAX = spoil_operator("_softmax", zero_the_last_columns)
LATE_TOKENS = wrap("F.embedding", wrap_the_tokens_around)

FAULTS = [
    Fault("sizes[vocabulary-float32]", WIDE_PRODUCT, says="linear(", slow=True),
    Fault("sizes[vocabulary-float16]", WIDE_SOFTMAX, says="softmax(", slow=True),
    Fault("sizes[vocabulary-bfloat16]", LATE_TOKENS, says="embedding(", slow=True),
]
for dtype in DTYPES:
    FAULTS += [
        Fault(f"sizes[feed-forward-{dtype}]", wrap("F.linear", sum_only_the_first_terms), says="18944"),
        Fault(f"sizes[context-{dtype}]", wrap("F.scaled_dot_product_attention", forget_the_last_keys), says="16411"),
    ]
