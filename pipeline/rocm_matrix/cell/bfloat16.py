"""The rule for GPUs without native bfloat16: failing to run that type is a warning, and a wrong value still fails.

ROCm's `is_bf16_supported()` is true on every GPU, so the build's own claim cannot be used.
"""

from __future__ import annotations

import re

from msgspec.structs import replace

from rocm_matrix.cell.supervise.replies import Reply
from rocm_matrix.probe.outcomes import diagnosis
from rocm_matrix.probe.registry import Spec

# gfx10, and the designs that are older than gfx908. gfx909 and gfx90c are such, in spite of their numbers.
_WITHOUT_BFLOAT16 = re.compile(r"gfx([678]..|90[0-79c]|10..)")
_DIAGNOSIS = diagnosis(
    kind="no-native-bfloat16",
    cause="This GPU has no bfloat16 instructions, and ROCm's libraries emulate only a part of them.",
    fix="Use float16 or float32 on this GPU.",
)


def is_native(gfx: str) -> bool:
    """Say whether a target has bfloat16 instructions. Any device that is not AMD's is held to its build's claim."""
    return _WITHOUT_BFLOAT16.fullmatch(gfx) is None


def excuse(reply: Reply, spec: Spec, gfx: str) -> Reply:
    """Turn an error, a crash or a hang of bfloat16 work into a caveat, if the target only emulates that type."""
    if is_native(gfx) or reply.outcome not in ("raised", "crashed", "hung"):
        return reply
    was_in_bfloat16 = reply.dtype == "bfloat16" or (reply.dtype is None and "bfloat16" in spec.name)
    if not was_in_bfloat16:
        return reply
    message = f"{gfx} has no native bfloat16: {reply.message}"
    return replace(reply, outcome="caveat", message=message, values=reply.values | _DIAGNOSIS)
