"""What the cases share."""

import contextlib
import runpy
import warnings

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rocm_matrix.probe.comparison import compare_calls
from rocm_matrix.probe.comparison.call import Call
from rocm_matrix.probe.comparison.judge import judge
from rocm_matrix.probe.comparison.operators import operator_of
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.probe.outcomes import Wrong

aten = torch.ops.aten
CONTEXT = CheckContext("cpu", folder=".", operator_file="running-operator")
DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def enlarge(output):
    if output.is_floating_point() or output.is_complex():
        output.mul_(1.3)


class Spoiling(TorchDispatchMode):
    """Lets `change` alter the first output of the named operators in place. By default it is 30% too large."""

    def __init__(self, *names, change=enlarge, output=0):
        super().__init__()
        self.names = names
        self.change = change
        self.output = output

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        if operator.overloadpacket.__name__ in self.names:
            outputs = arguments[0] if result is None else result
            self.change(outputs[self.output] if isinstance(outputs, (tuple, list)) else outputs)
        return result


@contextlib.contextmanager
def kernel_replaced(name, kernel):
    """Put another CPU kernel in place of an aten operator's own."""
    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl(name, kernel, "CPU")
        yield


def passes(work):
    """Return the metrics of work in which nothing is wrong."""
    return compare_calls(CONTEXT, work)


def failure(work, fault):
    """Return what the comparison raises for work that meets a fault."""
    with fault:
        return raised(Wrong, lambda: compare_calls(CONTEXT, work))


def raised(kind, function):
    try:
        function()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


def exit_code(script):
    """Run a repro file in this process."""
    return raised(SystemExit, lambda: runpy.run_path(script, run_name="__main__")).code


def accepts(overload, arguments, result, **options):
    """Tell whether the comparison accepts `result` from an operator that cannot run on the CPU."""
    call = Call.bind(operator_of(overload), arguments, options)
    return judge(call, call.outputs(result), torch.device("cpu")).mismatch is None
