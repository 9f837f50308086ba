"""PyTorch's operator database, run under the comparison, with one check for each family of operators."""

from __future__ import annotations

import re
import time
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .. import operator_database
from ..comparison import comparing_mode
from ..comparison.ledger import Ledger
from ..context import CheckContext, dtype_named
from ..lazy import torch
from ..outcomes import Caveat, Metrics, Wrong
from ..registry import check
from ..uses import Use

if TYPE_CHECKING:
    from ..comparison.mode import ComparingMode

#: The keys are those of `operator_database.FAMILIES`. A family with no uses is basic.
_USES: dict[str, tuple[Use, ...]] = {
    "unary": (),
    "binary": (),
    "reductions": (),
    "indexing": (),
    "products": (),
    "normalization": (),
    "activations": (),
    "sorting": ("text", "science"),
    "convolution": ("image", "video", "audio"),
    "pooling": ("image", "video", "audio"),
    "losses": ("training",),
    "fft": ("audio", "science"),
    "linalg": ("science",),
    "special": ("science",),
    "other": (),
}
_DTYPES = ("float32", "float16", "int64", "bfloat16")
_MORE_DTYPES = {"linalg": ("float64", "complex64"), "fft": ("float64", "complex64"), "products": ("complex64",)}
_DECLINED = re.compile(r"(?i)not_?(supported|implemented)")
_WITH_GRADIENTS = ("float32", "bfloat16")
# Where kernels are compiled at first use, a family can take long. Then the later dtypes are left out, and at last the
# rest of the first one, so that the check does not count as hung.
_SECONDS_FOR_LATER_DTYPES = 25
_SECONDS_FOR_FIRST_DTYPE = 100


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
    entries = operator_database.entries_of(family)
    ledger = Ledger()
    tally = _Tally()
    began = time.monotonic()
    with comparing_mode(context, ledger) as mode, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in _dtypes(context, family):
            seconds = _SECONDS_FOR_FIRST_DTYPE if dtype == _DTYPES[0] else _SECONDS_FOR_LATER_DTYPES
            for entry in entries:
                if not operator_database.supports(entry, context.device, dtype_named(dtype)):
                    continue
                if time.monotonic() - began > seconds:
                    tally.out_of_time.append(f"{operator_database.name_of(entry)}[{dtype}]")
                else:
                    _run_entry(context, mode, entry, dtype, tally)
    return _conclude(ledger, tally)


for _family, _uses in _USES.items():
    check(f"ops[{_family}]", _family, suite="full", uses=_uses, worker="ops")(family_of_operators)


def _dtypes(context: CheckContext, family: str) -> list[str]:
    first, *later = _DTYPES
    if family == "special" and context.on_gpu:  # Each of its kernels is compiled anew for each dtype.
        return [first]
    if not context.native_bfloat16:
        later.remove("bfloat16")
    return [first, *_MORE_DTYPES.get(family, ()), *later]


def _run_entry(context: CheckContext, mode: ComparingMode, entry: Any, dtype: str, tally: _Tally) -> None:
    """Run some samples of one entry. An exception is noted, and ends the check only if the device is lost."""
    name = operator_database.name_of(entry)
    with_gradients = dtype in _WITH_GRADIENTS and entry.supports_autograd
    with_gradients = with_gradients and dtype_named(dtype) in entry.supported_backward_dtypes(context.device)
    count = context.sized(5, 3) if dtype == "float32" else context.sized(3, 2)
    try:
        torch.manual_seed(0)
        samples = operator_database.samples_of(
            entry, context.device, dtype_named(dtype), count, requires_grad=with_gradients
        )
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
