"""PyTorch's operator database, run under the comparison, with one check for each family of operators."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import itertools
import re
import sys
import time
import types
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..comparison import comparing_mode
from ..comparison.ledger import Ledger
from ..context import CheckContext, dtype_named
from ..lazy import torch
from ..outcomes import Caveat, Metrics, Wrong
from ..registry import NEURAL, USES, Use, check

if TYPE_CHECKING:
    from ..comparison.mode import ComparingMode

#: The keys are those of `FAMILIES`.
_USES: dict[str, tuple[Use, ...]] = {
    "unary": USES,
    "binary": USES,
    "reductions": USES,
    "indexing": USES,
    "products": USES,
    "normalization": NEURAL,
    "activations": NEURAL,
    "sorting": ("text", "science"),
    "convolution": ("image", "video", "audio", "training"),
    "pooling": ("image", "video", "audio", "training"),
    "losses": ("training",),
    "fft": ("audio", "science"),
    "linalg": ("science",),
    "special": ("science",),
    "other": USES,
}
_DTYPES = ("float32", "float16", "int64", "bfloat16")
_MORE_DTYPES = {"linalg": ("float64", "complex64"), "fft": ("float64", "complex64"), "products": ("complex64",)}
_DECLINED = re.compile(r"(?i)not_?(supported|implemented)")
_WITH_GRADIENTS = ("float32", "bfloat16")
# Where kernels are compiled at first use, a family can take long. Then the later dtypes are left out, and at last the
# rest of the first one, so that the check does not count as hung.
_SECONDS_FOR_LATER_DTYPES = 25
_SECONDS_FOR_FIRST_DTYPE = 100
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


@dataclass
class _Tally:
    """What became of a family's entries, by name and dtype."""

    ran: set[str] = field(default_factory=set)
    raised: dict[str, str] = field(default_factory=dict)
    #: Those for which this build has no kernel, and says so.
    not_implemented: list[str] = field(default_factory=list)
    out_of_time: list[str] = field(default_factory=list)


def family_of_operators(context: CheckContext, family: str) -> Metrics:
    """Run each entry of a family in each dtype that the database lists for it, and compare every call."""
    entries = entries_of(family)
    ledger = Ledger()
    tally = _Tally()
    began = time.monotonic()
    with comparing_mode(context, ledger) as mode, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in _dtypes(context, family):
            seconds = _SECONDS_FOR_FIRST_DTYPE if dtype == _DTYPES[0] else _SECONDS_FOR_LATER_DTYPES
            for entry in entries:
                if not supports(entry, context.device, dtype_named(dtype)):
                    continue
                if time.monotonic() - began > seconds:
                    tally.out_of_time.append(f"{name_of(entry)}[{dtype}]")
                else:
                    _run_entry(context, mode, entry, dtype, tally)
    return _conclude(ledger, tally)


for _family, _uses in _USES.items():
    # Most of these operators are rare. The common ones have checks of their own, which can break a use.
    _avoid = f"the operators that the check ops[{_family}] names"
    check(f"ops[{_family}]", _family, suite="full", uses=_uses, avoid=_avoid, worker="ops")(family_of_operators)


def _dtypes(context: CheckContext, family: str) -> list[str]:
    first, *later = _DTYPES
    if family == "special" and context.on_gpu:  # Each of its kernels is compiled anew for each dtype.
        return [first]
    if not context.native_bfloat16:
        later.remove("bfloat16")
    return [first, *_MORE_DTYPES.get(family, ()), *later]


def _run_entry(context: CheckContext, mode: ComparingMode, entry: Any, dtype: str, tally: _Tally) -> None:
    """Run some samples of one entry. An exception is noted, and ends the check only if the device is lost."""
    name = name_of(entry)
    with_gradients = dtype in _WITH_GRADIENTS and entry.supports_autograd
    with_gradients = with_gradients and dtype_named(dtype) in entry.supported_backward_dtypes(context.device)
    count = context.sized(5, 3) if dtype == "float32" else context.sized(3, 2)
    try:
        torch.manual_seed(0)
        samples = samples_of(entry, context.device, dtype_named(dtype), count, requires_grad=with_gradients)
        for sample in samples:
            with mode:
                _differentiate(entry(sample.input, *sample.args, **sample.kwargs), sample)
            tally.ran.add(name)
    except NotImplementedError:
        tally.not_implemented.append(f"{name}[{dtype}]")
    except Exception as error:  # noqa: BLE001  (the ledger has those that are the device's fault)
        first_line = str(error).strip().partition("\n")[0]
        tally.raised[f"{name}[{dtype}]"] = f"{type(error).__name__}: {first_line[:200]}"
        try:
            context.synchronize()
        except RuntimeError:
            mode.comparer.name_operator_in(error)
            raise error from None


def _differentiate(result: Any, sample: Any) -> None:
    """Run the backward pass of every result that has one, with random gradients."""
    result = sample.output_process_fn_grad(result)
    results = result if isinstance(result, (tuple, list)) else [result]
    outputs = [value for value in results if torch.is_tensor(value) and value.requires_grad]
    outputs = [output for output in outputs if output.layout == torch.strided and not output.is_complex()]
    if outputs:
        gradients = [torch.empty_like(output).uniform_(0.5, 1.5) for output in outputs]
        torch.autograd.backward(outputs, gradients)


def _conclude(ledger: Ledger, tally: _Tally) -> Metrics:
    counts: Metrics = {
        "entries_run": len(tally.ran),
        "entries_raised": len(tally.raised),
        "entries_not_implemented": len(tally.not_implemented),
        "entries_out_of_time": len(tally.out_of_time),
    }
    metrics = ledger.metrics() | counts
    # A library may decline an unusual sample. Any other error of its own is a fault.
    broken = [entry for entry in ledger.refusals if not _DECLINED.search(entry.detail)]
    if ledger.faults or broken:
        refusals = {entry.operator: entry.describe() for entry in reversed(broken)}
        raise Wrong("\n".join([ledger.describe_faults(), *refusals.values()]).strip(), metrics)
    ledger.conclude()
    if tally.raised:
        errors = "\n".join(f"{name}: {error}" for name, error in tally.raised.items())
        raise Caveat(f"no value is wrong, but these raised: {', '.join(tally.raised)}\n{errors}", metrics)
    if tally.out_of_time:
        metrics["message"] = f"{len(tally.out_of_time)} entries were left out for lack of time"
    return metrics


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
    return dtype in entry.supported_dtypes(device) and not _is_marked_as_a_whole(entry, device, dtype)


def _is_marked_as_a_whole(entry: Any, device: str, dtype: Any) -> bool:
    """Tell whether torch's own tests skip an entry, or expect it to fail, whichever test it is used in."""
    for marker in entry.decorators:
        if hasattr(marker, "is_active"):
            is_active = marker.is_active(None, None, device, dtype, {"op": entry, "dtype": dtype})
            if is_active and any(_excuses_a_test(decorator) for decorator in marker.decorators):
                return True
        elif getattr(marker, "__name__", "") == "skipCUDAIfRocm" and device == "cuda" and torch.version.hip:
            return True
    return False


def _excuses_a_test(decorator: Any) -> bool:
    """Tell a skip or an expected failure from the other markers, such as a tolerance."""
    test = decorator(lambda: None)
    return bool(getattr(test, "__unittest_skip__", False) or getattr(test, "__unittest_expecting_failure__", False))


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
