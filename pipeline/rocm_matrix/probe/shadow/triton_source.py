"""Describing a Triton kernel so that another process can define it, without importing the user's program."""

from __future__ import annotations

import ast
import contextlib
import inspect
from types import ModuleType
from typing import Any

from ..comparison.call import NotComparable


def describe_value(value: Any, functions: dict[int, Any]) -> tuple[str, Any]:
    """Describe an argument or a global name of a kernel. Each Triton function on the way is added to `functions`."""
    import triton

    language = triton.language
    if isinstance(value, triton.runtime.JITFunction) and not value.fn.__module__.startswith("triton."):
        if id(value) not in functions:
            functions[id(value)] = None  # It may call itself.
            names = {name: describe_value(used, functions) for name, used in _names_used_by(value).items()}
            functions[id(value)] = {"name": value.fn.__name__, "source": value.src, "names": names}
        return "function", id(value)
    if isinstance(value, ModuleType):
        return "module", value.__name__
    if isinstance(value, language.constexpr):
        return "constexpr", describe_value(value.value, functions)
    if isinstance(value, language.dtype):
        return "dtype", value.name
    if value is None or type(value) in (bool, int, float, str):
        return "plain", value
    if type(value) in (tuple, list):
        return "tuple", [describe_value(item, functions) for item in value]
    defined = getattr(value, "fn", value)
    if str(getattr(defined, "__module__", "")).startswith("triton.") and hasattr(defined, "__name__"):
        return "imported", (defined.__module__, defined.__name__)
    raise NotComparable(f"the interpreter cannot be given a {type(value).__name__}")


def _names_used_by(kernel: Any) -> dict[str, Any]:
    function = kernel.fn
    scope = dict(function.__globals__)
    with contextlib.suppress(ValueError):
        scope |= inspect.getclosurevars(function).nonlocals
    own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
    names = {node.id for node in ast.walk(ast.parse(kernel.src)) if isinstance(node, ast.Name)}
    return {name: scope[name] for name in names - own if name in scope}
