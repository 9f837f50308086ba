"""Faults that are planted in real torch, to show that each check catches what it is there for.

Each module of `planted.faults` has a list `FAULTS` for one group of checks. The tests read those lists without
torch, and a probe worker reads them without pytest, so they import neither: `rocm_matrix.probe.lazy` has `torch`.
"""

import contextlib
import importlib
import itertools
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from rocm_matrix.probe.lazy import torch

#: Changes something when it is entered, and undoes the change when it is left.
Plant = Callable[[], contextlib.AbstractContextManager]


@dataclass(frozen=True)
class Fault:
    """A fault, and how the check must end when it meets it."""

    check: str
    plant: Plant
    #: The worker's word for the ending: `wrong`, `slow`, `caveat`, `raised`, `crashed` and so on.
    outcome: str = "wrong"
    #: A part of the check's message.
    says: str = ""
    #: Tells apart several faults of one check.
    label: str = ""
    #: What lets a check that needs a GPU or a package run on the CPU. With these alone, the check must pass.
    stand_ins: tuple[Plant, ...] = ()
    #: Whether it takes so long that only `pytest -m slow` runs it.
    slow: bool = False
    #: The seconds after which the check counts as hung.
    timeout: float | None = None


def groups():
    """Return each group's faults, by the name of its module."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("faults"))])]
    return {name: faults_of(name) for name in names}


def faults_of(group):
    return importlib.import_module(f"planted.faults.{group}").FAULTS


def wrap(target, wrapper):
    """Plant `wrapper(real, *arguments, **options)` in place of the function with this dotted name.

    A name may begin with `F.` for torch.nn.functional, or with `probe.` for the worker's copy of the probe.
    """

    def plant():
        owner, attribute = _locate(target)
        real = getattr(owner, attribute)
        return mock.patch.object(owner, attribute, lambda *arguments, **options: wrapper(real, *arguments, **options))

    return plant


def spoil(target, change):
    """Pass each result of the function with this dotted name through `change`."""
    return wrap(target, lambda real, *arguments, **options: change(real(*arguments, **options)))


def replace(target, value):
    """Put `value` in place of the attribute with this dotted name."""
    return lambda: mock.patch.object(*_locate(target), value)


def spoil_operator(name, change, when=lambda *arguments: True, *, even_in_float64=False):
    """Pass the first result of `aten.<name>` through `change`, however the operator is reached.

    Results in float64 are usually references, and left alone. `when` sees the operator's arguments.
    """

    def plant():
        class Spoiling(importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, arguments=(), options=None):
                result = operator(*arguments, **(options or {}))
                if operator.overloadpacket.__name__ == name and when(*arguments):
                    first = result[0] if isinstance(result, tuple | list) else result
                    if first is not None and (even_in_float64 or first.dtype not in (torch.float64, torch.complex128)):
                        first.copy_(change(first.clone()))
                return result

        return Spoiling()

    return plant


def modules(stand_ins):
    """Make these objects importable under their names."""

    @contextlib.contextmanager
    def plant():
        # Not mock.patch.dict, which would also forget all that torch imports meanwhile.
        hidden = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
        sys.modules.update(stand_ins)
        try:
            yield
        finally:
            for name in stand_ins:
                del sys.modules[name]
            sys.modules.update(hidden)

    return plant


def together(*plants):
    """Combine several plants into one."""

    @contextlib.contextmanager
    def plant():
        with contextlib.ExitStack() as stack:
            for each in plants:
                stack.enter_context(each())
            yield

    return plant


def spoil_calls(target, change, when):
    """Pass the results of some calls of a function through `change`. `when` sees the call's number, from 1."""

    def plant():
        numbers = itertools.count(1)
        return spoil(target, lambda result: change(result) if when(next(numbers)) else result)()

    return plant


def zero_a_tile(result):
    mask = torch.ones_like(result)
    mask[..., 16:32, 16:32] = 0
    return result * mask


def halve_the_gradient(result):
    result.register_hook(lambda gradient: gradient * 0.5)
    return result


def to_nan(result):
    return result * float("nan")


def _locate(target):
    first, _, rest = target.partition(".")
    package = {"F": "torch.nn.functional", "probe": "rocm_matrix_probe"}.get(first, first)
    owner, _, attribute = f"{package}.{rest}".rpartition(".")
    return pkgutil.resolve_name(owner), attribute
