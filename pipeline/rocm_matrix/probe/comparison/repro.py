"""Writing the standalone script that reproduces one failure."""

from __future__ import annotations

import base64
import inspect
import io
import math
import os
import re
import sys
import textwrap
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..deviation import Deviation, is_inexact
from ..lazy import Tensor
from . import repro_runtime
from .call import Call, Place
from .canonical import canonical_arguments, canonical_form
from .intermittence import GROSS_DIFFERENCE
from .judge import Mismatch
from .parts import Narrowing
from .precision import reduced_float32
from .recipes import ALIGNMENT, MOST_ELEMENTS_ALWAYS_EMBEDDED, Recipe

_MOST_EMBEDDED_BYTES = 1 << 20
_LISTED_ELEMENTS = 48
# Variables that choose kernels. Those that choose a GPU or name a folder belong to one machine.
_KERNEL_VARIABLES = re.compile(
    r"(PYTORCH_(MIOPEN|TUNABLEOP|(CUDA_|HIP_)?ALLOC)|TORCH_(ROCM|BLAS|LINALG)|MIOPEN|ROCBLAS|HIPBLASLT)_\w+"
    r"|DISABLE_ADDMM_(HIP|CUDA)_LT|HSA_OVERRIDE_GFX_VERSION"
)
_PLAIN_VALUE = re.compile(r"[\w.,:=-]*")
_HEAD = '''\
"""Reproduces {fault} of torch {version}.

It needs only torch. It {ending} on a build that has the fault, and exits with 0 on a correct one.
"""

from __future__ import annotations

import base64
import io
import os
import sys
import zlib
from math import inf, nan

# It shows the build itself, also in an environment that has workarounds.
os.environ["ROCM_MATRIX_SKIP_SETTINGS"] = os.environ.get("ROCM_MATRIX_SKIP_SETTINGS", "") + ",workarounds"
{variables}
import torch
{switches}

{functions}


'''
_BODY = """\
def make_arguments():
    return {{
{arguments}
    }}


def attempt(arguments):
    result = torch.ops.{overload}({call})
{check}


{data}
OPERATOR = torch.ops.{overload}
TIMES = {times}

if __name__ == "__main__":
    sys.exit(repeat(attempt, make_arguments, times=TIMES, changes_arguments={changes}, spread={spread}))
"""
_RUNTIME = (
    repro_runtime.unpack,
    repro_runtime.noise,
    repro_runtime.lay_out,
    repro_runtime.count_wrong,
    repro_runtime.repeat,
)
_CRASH_ATTEMPTS = 100


@dataclass(frozen=True)
class WrongOutput:
    """A mismatch, and where in the whole call's outputs it is."""

    mismatch: Mismatch
    place: Place
    narrowings: list[Narrowing]


def write_repro(
    folder: Path, recipes: Call, wrong: WrongOutput | None, times: int = 1, *, is_intermittent: bool = False
) -> str:
    """Write the script for a call that gives a wrong output, or else raises, and return the file's name."""
    expected = [_expected_source(wrong.mismatch.deviation)] if wrong else []
    spread = GROSS_DIFFERENCE if is_intermittent else None
    return _write_script(folder, recipes, _check_lines(recipes, wrong), expected, times, spread)


def write_overwriting_repro(folder: Path, recipes: Call, place: Place) -> str:
    """Write the script for a call that changes the input at `place`, and return the file's name."""
    path = "".join(f"[{key!r}]" for key in place)
    check = [
        "# The operator must leave this input as it was.",
        f"changed = arguments{path}.cpu() != make_arguments(){path}.cpu()",
        "return int(changed.sum()), None",
    ]
    return _write_script(folder, recipes, check, [], 1, None)


def _write_script(
    folder: Path, recipes: Call, check: list[str], expected: list[str], times: int, spread: float | None
) -> str:
    name = _reserve_name(folder, recipes.operator.name)
    saved: list[Tensor] = []
    arguments = _argument_lines(recipes, saved)
    body = _body(recipes, arguments, check, [*expected, *_saved_source(saved, folder / name)], times, spread)

    functions = [function for function in (*_RUNTIME, canonical_form(recipes)) if function]
    used = [function for function in functions if f"{function.__name__}(" in body]
    head = _head(f"a fault in {recipes.operator.name}", "exits with 1", used)
    (folder / name).write_text(head + body, encoding="utf-8")
    return name


def crash_repro_head() -> str:
    """Return the start of a script for any call that crashes."""
    return _head(
        "a crash in one operator", "crashes", [repro_runtime.noise, repro_runtime.lay_out, repro_runtime.repeat]
    )


def crash_repro_body(call: Call) -> str:
    """Return the rest of that script. It is made before every new call, so it reads no more than small integers."""

    def stand_in(tensor: Tensor) -> _Source:
        shape = [1 if stride == 0 else size for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
        if is_inexact(tensor.dtype):
            values = f"noise({shape}, 0, 0.0, 1.0, -4.0, 4.0)"
        elif 0 < tensor.numel() <= MOST_ELEMENTS_ALWAYS_EMBEDDED and shape == list(tensor.shape):
            values = f"torch.tensor({tensor.tolist()})"
        else:
            values = f"torch.zeros({shape})"
        layout = f"{list(tensor.shape)}, {list(tensor.stride())}, {tensor.storage_offset() % ALIGNMENT}"
        return _Source(f"lay_out({values}, {tensor.dtype}, {tensor.device.type!r}, {layout})")

    recipes = call.map_tensors(stand_in)
    return _body(recipes, _argument_lines(recipes, []), _check_lines(recipes, None), [], _CRASH_ATTEMPTS, None)


class _Source(str):
    """Python source that stands for itself."""

    def __repr__(self) -> str:
        return str(self)


def _head(fault: str, ending: str, functions: Sequence[Callable[..., Any]]) -> str:
    return _HEAD.format(
        fault=fault,
        ending=ending,
        version=torch.__version__,
        variables=_variables_source(),
        switches=_switches_source(),
        functions="\n\n".join(inspect.getsource(function) for function in functions).rstrip(),
    )


def _body(
    recipes: Call, arguments: list[str], check: list[str], data: list[str], times: int, spread: float | None
) -> str:
    overload = recipes.operator.overload
    if recipes.operator.foreign:
        data = [*data, _library_source(overload.namespace)]
    return _BODY.format(
        arguments=textwrap.indent("\n".join(arguments), " " * 8),
        overload=str(overload),
        call=", ".join(_parameter_source(parameter) for parameter in overload._schema.arguments),
        check=textwrap.indent("\n".join(check), " " * 4),
        data="\n".join(data),
        times=times,
        changes=bool(recipes.operator.written),
        spread=spread,
    )


def _library_source(namespace: str) -> str:
    """Import the library of an operator, which most often has the name of its namespace."""
    if namespace in sys.modules:
        return f"import {namespace}  # It registers the operator.\n"
    return f"# Import the module that registers the operators of {namespace} here.\n"


def _argument_lines(recipes: Call, saved: list[Tensor]) -> list[str]:
    return [f"{key!r}: {_literal(value, saved)}," for key, value in canonical_arguments(recipes).items()]


def _reserve_name(folder: Path, operator: str) -> str:
    """Create an empty file under a name that no other check or process has taken."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = "repro-" + operator.strip("_")
    name = f"{stem}.py"
    number = 1
    while True:
        try:
            (folder / name).touch(exist_ok=False)
        except FileExistsError:
            number += 1
            name = f"{stem}-{number}.py"
        else:
            return name


def _literal(value: Any, saved: list[Tensor]) -> str:
    if isinstance(value, Recipe):
        return value.source(saved)
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(_literal(item, saved) for item in value)}]"
    if isinstance(value, torch.device):
        return f"torch.device({value.type!r})"
    if isinstance(value, torch.Generator):
        return "None"
    if isinstance(value, complex):
        return f"complex({value.real!r}, {value.imag!r})"
    return repr(value)


def _parameter_source(parameter: Any) -> str:
    value = f"arguments[{parameter.name!r}]"
    return f"{parameter.name}={value}" if parameter.kwarg_only else value


def _check_lines(recipes: Call, wrong: WrongOutput | None) -> list[str]:
    if wrong is None:
        return [
            "if torch.cuda.is_available():",
            "    torch.cuda.synchronize()",
            "return 0, None",
        ]
    lines = ["results = list(result) if isinstance(result, (tuple, list)) else [result]"]
    form = canonical_form(recipes)
    if form:
        lines += [
            "on_cpu = lambda value: value.cpu() if torch.is_tensor(value) else value",
            "exact = lambda value: value.double() if torch.is_tensor(value) and value.is_floating_point() else value",
            "arguments = {name: exact(on_cpu(value)) for name, value in arguments.items()}",
            f"results = {form.__name__}(arguments, [exact(on_cpu(value)) for value in results])",
        ]
    origin, *indices = wrong.place
    output = "results" if origin == "result" else f"arguments[{origin!r}]"
    output += "".join(f"[{index}]" for index in indices)
    cuts = "".join(f".narrow{narrowing}" for narrowing in wrong.narrowings)
    return [
        *lines,
        f"output = torch.as_tensor({output})",
        f"return count_wrong(output{cuts}, {list(wrong.mismatch.expected_shape)}, EXPECTED), output",
    ]


def _expected_source(deviation: Deviation | None) -> str:
    """List the worst elements, and others from all over the output."""
    rows = []
    if deviation is not None:
        excess = deviation.excess().flatten()
        want = deviation.want.flatten()
        allowed = deviation.allowed.flatten()
        count = min(_LISTED_ELEMENTS, excess.numel())
        spread = [index * (excess.numel() - 1) // max(count - 1, 1) for index in range(count)]
        for index in dict.fromkeys([*excess.topk(count).indices.tolist(), *spread]):
            value = want[index].item()
            margin = allowed[index].item() * 1.01  # It is written with three digits.
            is_in_range = abs(value) + margin < deviation.largest
            if excess[index] > 1 or (is_in_range and math.isfinite(margin)):
                rows.append(f"({index}, {value!r}, {margin:.3g}),")
    lines = [f"    {' '.join(rows[start : start + 2])}" for start in range(0, len(rows), 2)]
    heading = "# A position in the flattened output, its value in float64 on the CPU, and the allowed error."
    return "\n".join([heading, "EXPECTED = [", *lines, "]"])


def _saved_source(saved: list[Tensor], script: Path) -> list[str]:
    """Embed the exact inputs, or put them in a file beside the script if they are large."""
    if not saved:
        return []
    if sum(tensor.numel() * tensor.dtype.itemsize for tensor in saved) <= 64 * _MOST_EMBEDDED_BYTES:
        buffer = io.BytesIO()
        torch.save(saved, buffer)
        packed = zlib.compress(buffer.getvalue(), 1)
        if len(packed) <= _MOST_EMBEDDED_BYTES:
            return ['SAVED = unpack("""', base64.encodebytes(packed).decode() + '""")']
    inputs = script.with_suffix(".pt")
    torch.save(saved, inputs)
    return [f"SAVED = torch.load(os.path.join(os.path.dirname(__file__), {inputs.name!r}), weights_only=True)"]


def _variables_source() -> str:
    lines = []
    for name, value in sorted(os.environ.items()):
        if _KERNEL_VARIABLES.fullmatch(name) and _PLAIN_VALUE.fullmatch(value):
            lines.append(f"\nos.environ.setdefault({name!r}, {value!r})")
    return "".join([*lines, "\n"]) if lines else ""


def _switches_source() -> str:
    """Set the switches that choose kernels as they are now."""
    backends = torch.backends
    switches = {
        "cudnn.enabled": backends.cudnn.enabled,
        "cudnn.benchmark": backends.cudnn.benchmark,
        "cudnn.deterministic": backends.cudnn.deterministic,
        "cudnn.allow_tf32": reduced_float32(backends.cudnn, "conv") is not None,
        "cuda.matmul.allow_tf32": reduced_float32(backends.cuda, "matmul") is not None,
    }
    lines = [f"\ntorch.backends.{name} = {value}" for name, value in switches.items()]
    return "".join([*lines, "\n"])
