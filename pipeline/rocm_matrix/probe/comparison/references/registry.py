"""The table of references that are written here, and an operator's own CPU kernel, which is the usual one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..call import Call, tensors_in

#: It takes a call in float64 on the CPU, and returns what the operator returns, or a dictionary of outputs by place.
#: An output that is None or left out is not compared, and neither is an element that is NaN.
Reference = Callable[[Call], Any]
REFERENCES: dict[str, Reference] = {}


def reference(*families: str) -> Callable[[Reference], Reference]:
    """Register a function as the reference of these operators, and of their in-place forms."""

    def register(function: Reference) -> Reference:
        REFERENCES.update(dict.fromkeys(families, function))
        return function

    return register


def run_own_kernel(call: Call) -> Any:
    """Run a call on the CPU. If an extension has replaced the kernel, torch's `out=` form or decomposition is used."""
    out_form = _out_form(call) if _is_replaced(call.operator.overload) else None
    if out_form is None:
        return call.run()
    if torch.Tag.generated in out_form.tags:  # Such a form only calls the replaced kernel, and copies its result.
        return call.run(torch._decomp.decomposition_table.get(call.operator.overload))
    result = call.map_tensors(torch.clone).run()
    names = [parameter.name for parameter in out_form._schema.arguments if parameter.is_out]
    buffers = dict(zip(names, tensors_in([result]), strict=False))
    return call.run(lambda *args, **kwargs: out_form(*args, **kwargs, **buffers))


def _is_replaced(overload: Any) -> bool:
    return "CPU (inactive)" in torch._C._dispatch_dump(overload.name())


def _out_form(call: Call) -> Any:
    """Find the overload that takes the same arguments and writes into given tensors, if there is one."""
    schema = call.operator.overload._schema
    returns_tensors = bool(schema.returns) and all(str(result.type) == "Tensor" for result in schema.returns)
    packet = getattr(torch.ops.aten, call.operator.family, None)
    if packet is None or not returns_tensors or set(call.operator.written) - {"self"}:
        return None
    wanted = [(parameter.name, str(parameter.type)) for parameter in schema.arguments]
    for name in packet.overloads():
        parameters = getattr(packet, name)._schema.arguments
        inputs = [(parameter.name, str(parameter.type)) for parameter in parameters if not parameter.is_out]
        if inputs == wanted and len(parameters) == len(inputs) + len(schema.returns):
            return getattr(packet, name)
    return None
