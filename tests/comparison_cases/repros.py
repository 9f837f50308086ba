"""The scripts that reproduce a failure."""

import ast
import functools
import itertools
import sys
from pathlib import Path

import torch
from torch.nn import functional

from comparison_cases.faults import TWELVE, training_step
from comparison_cases.tools import Spoiling, enlarge, exit_code, failure
from rocm_matrix.probe.comparison.call import tensors_in


def only_script():
    (script,) = Path().glob("repro-*.py")
    return script


def assert_tells_builds_apart(script, fault):
    with fault:
        assert exit_code(str(script)) == 1, script
    assert exit_code(str(script)) == 0, script


def case_each_of_twelve_repros_fails_only_with_its_fault():
    failure(lambda: training_step(torch.bfloat16), Spoiling(*TWELVE))
    for name in TWELVE:
        assert_tells_builds_apart(f"repro-{name.strip('_')}.py", Spoiling(name))


def case_a_repro_is_small_and_imports_only_torch_and_the_standard_library():
    source = torch.randn(500, 400)
    failure(lambda: source @ source.T, Spoiling("mm"))
    text = only_script().read_text(encoding="utf-8")
    assert len(text) < 8000
    statements = list(ast.walk(ast.parse(text)))
    imported = {node.names[0].name for node in statements if isinstance(node, ast.Import)}
    imported |= {node.module for node in statements if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"torch"}


def case_a_repro_keeps_the_strides_that_the_fault_needs():
    class OnlyTransposed(Spoiling):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            if operator.__name__ == "mm.default" and arguments[0].stride() == (1, 40):
                return operator(*arguments) * 1.3
            return operator(*arguments, **(options or {}))

    source = torch.randn(30, 40)
    failure(lambda: source.T @ source, OnlyTransposed())
    assert_tells_builds_apart(only_script(), OnlyTransposed())


def case_a_repro_keeps_the_values_that_the_fault_needs():
    source = torch.randn(3000)
    source[1234] = 0.125
    fault = Spoiling("neg", change=lambda output: output.masked_fill_(output == -0.125, 7))
    failure(source.neg, fault)
    assert_tells_builds_apart(only_script(), fault)


def case_repros_work_for_results_that_have_several_right_forms():
    matrix = torch.randn(2, 6, 6)
    work = {
        "sort": matrix.sort,
        "max": lambda: matrix.max(1),
        "max_pool2d_with_indices": lambda: functional.max_pool2d(matrix, 2, return_indices=True),
        "_linalg_svd": lambda: torch.linalg.svd(matrix),
        "linalg_eig": lambda: torch.linalg.eig(matrix),
        "linalg_lu_factor_ex": lambda: torch.linalg.lu_factor(matrix),
        "native_dropout": lambda: torch.native_dropout(matrix, 0.3, True),
        "_fft_r2c": lambda: torch.fft.rfft(matrix),
    }
    for name, function in work.items():
        failure(function, Spoiling(name))
        assert_tells_builds_apart(f"repro-{name.strip('_')}.py", Spoiling(name))


def case_the_repro_of_a_kernel_that_overwrites_an_input_fails_only_with_that_kernel():
    class Overwriting(Spoiling):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            result = operator(*arguments, **(options or {}))
            if operator.overloadpacket.__name__ in self.names:
                self.change(tensors_in(arguments)[-1])
            return result

    work = {
        "mm": (torch.mm, "mat2"),
        "cat": (lambda *matrices: torch.cat(matrices), "tensors"),
        "sort": (lambda matrix, _: matrix.sort(), "self"),
    }
    changes = (torch.Tensor.zero_, enlarge, lambda tensor: tensor[0].fill_(7))
    for (name, (function, argument)), change, size in itertools.product(work.items(), changes, (4, 40)):
        fault = Overwriting(name, change=change)
        error = failure(functools.partial(function, torch.randn(size, size), torch.randn(size, size)), fault)
        assert f"it overwrites its input {argument}" in str(error)
        assert_tells_builds_apart(only_script(), fault)
        only_script().unlink()
