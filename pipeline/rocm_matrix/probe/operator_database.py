"""PyTorch's own database of operators and sample inputs, which ships in the wheel as private API."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import itertools
import re
import sys
import types
from typing import Any

from .lazy import torch
from .outcomes import Caveat

#: An entry belongs to the first family whose pattern matches its name or its class.
FAMILIES = {
    "special": r"special\..*|i0|erf.*|[dl]gamma|digamma|polygamma|mvlgamma|igamma.*|sinc|logit",
    "fft": r"fft\..*|i?stft",
    "products": r"(add|baddb|addb|b)?mm|(add)?mv|addr|v?dot|__rmatmul__|matmul|einsum|tensordot|inner|outer|kron"
    r"|.*\.(bi)?linear|.*_mm|linalg\.(multi_dot|vecdot)",
    "linalg": r"linalg\..*|lu.*|cholesky.*|svd.*|pca_lowrank|qr|geqrf|ormqr|triangular_solve|pinverse|logdet"
    r"|matrix_exp",
    "convolution": r".*\.(conv|unfold).*",
    "pooling": r".*pool.*|.*\.(interpolate|upsample.*|pad|pixel.*)|.*grid_sample.*|_upsample.*",
    "normalization": r".*(_norm|softmax|softmin|normalize).*|.*attention.*",
    "losses": r".*(loss|entropy|kl_div).*",
    "activations": r"nn\.functional\..*(lu6?|tanh|sigmoid|shrink|swish|mish|softplus|softsign|threshold)",
    "indexing": r".*(index|scatter|gather|embedding|take|select|masked_fill|one_hot|nonzero).*|put|where|__getitem__",
    "sorting": r".*(sort|unique|median|quantile).*|topk|kthvalue|mode|bucketize|hist.*|bincount|isin",
    "reductions": r"Reduction.*|(masked\.|cum|logcum|logsum|var|std).*|max|min|aminmax|norm|renorm|c?dist|.*trapez.*",
    "unary": r"UnaryUfuncInfo",
    "binary": r"BinaryUfuncInfo|addc.*|lerp|clamp",
    "other": r".*",
}
# These bypass the dispatcher, expose memory that was never written, or call a private kernel that a device need not
# have. The public entries for attention and softmax reach those kernels wherever the build would choose them.
_LEFT_OUT = re.compile(r"jiterator.*|as_strided.*|.*empty.*|resize.*|.*_attention_forward|_softmax_backward_data")
# Sound builds are far off here. In 16 bits, the first overflows on the way and the second has no working kernel.
_ONLY_IN_32_BITS = ("nn.functional.soft_margin_loss", "matrix_exp")
# Its samples have singular values at the threshold of rounding.
_ILL_POSED = ("linalg.pinv.singular",)
_MOST_SAMPLES_CONSIDERED = 48
_MOST_SAMPLE_ELEMENTS = 100_000


def entries_of(family: str) -> list[Any]:
    """List the database's entries of one family. Raises Caveat if the database cannot be imported."""
    try:
        database = _database()
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise Caveat(f"PyTorch's operator database cannot be imported, so nothing was compared: {reason}") from error
    entries = [entry for entry in database if _family_of(entry) == family]
    return [entry for entry in entries if not _LEFT_OUT.fullmatch(entry.name) and name_of(entry) not in _ILL_POSED]


def supports(entry: Any, device: str, dtype: Any) -> bool:
    """Tell whether an entry is meant to give good results in a dtype."""
    if dtype.itemsize == 2 and entry.name in _ONLY_IN_32_BITS:
        return False
    return dtype in entry.supported_dtypes(device)


def name_of(entry: Any) -> str:
    """Name an entry with its variant."""
    if entry.variant_test_name:
        return f"{entry.name}.{entry.variant_test_name}"
    return str(entry.name)


def samples_of(entry: Any, device: str, dtype: Any, count: int, *, requires_grad: bool) -> list[Any]:
    """Make up to `count` of an entry's samples, spread over its list. The first ones are mostly scalars or empty."""
    generated = iter(entry.sample_inputs(device, dtype, requires_grad=requires_grad))
    considered = list(itertools.islice(generated, _MOST_SAMPLES_CONSIDERED))
    if all(
        torch.is_tensor(sample.input) and sample.input.numel() == 0 for sample in considered
    ):  # Some lists begin with a long run of empty batches.
        considered += itertools.islice(generated, _MOST_SAMPLES_CONSIDERED)
    samples = [sample for sample in considered if _size_of(sample) <= _MOST_SAMPLE_ELEMENTS]
    if len(samples) <= count:
        return samples
    largest = max(range(len(samples)), key=lambda index: _size_of(samples[index]))
    spread = [(step + 1) * len(samples) // (count - 1) - 1 for step in range(count - 1)]
    return [samples[index] for index in dict.fromkeys([largest, *spread])]


def _size_of(sample: Any) -> int:
    return int(sample.input.numel()) if torch.is_tensor(sample.input) else 0


def _family_of(entry: Any) -> str:
    for family, pattern in FAMILIES.items():
        if re.fullmatch(pattern, entry.name) or re.fullmatch(pattern, type(entry).__name__):
            return family
    raise AssertionError("the last family matches every name")


@functools.cache
def _database() -> list[Any]:
    """Import the database without installing anything, and without letting it freeze torch's backend switches."""
    import unittest.mock  # Here, because the orchestrator imports this module and has to start quickly.

    if "expecttest" not in sys.modules and importlib.util.find_spec("expecttest") is None:
        # torch's test helpers derive a class from it, which the database does not use.
        placeholder = types.ModuleType("expecttest")
        vars(placeholder).update(TestCase=unittest.TestCase, ACCEPT=False)
        sys.modules["expecttest"] = placeholder
    patch = unittest.mock.patch.object
    with patch(torch.backends, "disable_global_flags"), patch(sys, "argv", sys.argv[:1]):
        module = importlib.import_module("torch.testing._internal.common_methods_invocations")
    return list(module.op_db)
