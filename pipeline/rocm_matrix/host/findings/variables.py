"""Findings about the variables that hide GPUs or make them appear as another target."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from rocm_matrix.host import visibility
from rocm_matrix.host.visibility import (
    HIP_LEVEL,
    HIP_VISIBLE,
    ROCR_VISIBLE,
    describe_variables,
    hip_variable,
    rocr_gpus,
    usable_gpus,
    visible_gpus,
)
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.results.host import Finding, Gpu, Host

_OVERRIDE = "gfx-override"
_CONFLICT = "visibility-conflict"


def override_findings(host: Host) -> Iterator[Finding]:
    """Say what each override does: nothing, hide GPUs, or make them appear as another target."""
    gpus = usable_gpus(host.gpus) or [Gpu(gfx=None)]
    for name in filter(visibility.is_override, host.env):
        setting = f"{name}={host.env[name]}"
        affected = [gpu for gpu in gpus if visibility.override_variable(gpu, host.env) == name]
        if host.os == "windows":
            yield Finding(kind=_OVERRIDE, message=f"{setting} has no effect on Windows.", fix=f"Unset {name}.")
            continue
        if not affected:
            yield Finding(kind=_OVERRIDE, message=f"{setting} applies to no GPU.", fix=_node_fix(name, gpus))
            continue
        refused = _refused_override(affected[0], host.env)
        target = visibility.parse_override(host.env[name])
        disguised = dict.fromkeys(gpu.gfx or "any GPU" for gpu in affected if gpu.gfx != target)
        if refused:
            yield refused
        elif disguised:
            message = f"{setting} makes {', '.join(disguised)} appear as {target}."
            yield Finding(kind=_OVERRIDE, message=message, fix=f"Unset {name}, unless the real target has no wheels.")


def visibility_findings(host: Host) -> Iterator[Finding]:
    """Say whether the visibility variables conflict, name GPUs that are not there, or put an integrated GPU first."""
    finding = _disagreement(host.env) or _ignored_entries(host) or _integrated_first(host)
    if finding:
        yield finding


def hidden_target(host: Host, gfx: str) -> Finding | None:
    """Give a finding if the variables hide every GPU of a target."""
    gpus = usable_gpus(host.gpus)
    of_target = [gpu for gpu in gpus if gpu.gfx == gfx]
    visible = visible_gpus(host.gpus, host.env)
    if not of_target or visible is None or any(gpu.gfx == gfx for gpu in visible):
        return None
    if visible and _order_is_unknown(host):
        return None
    malformed = [gpu for gpu in gpus if visibility.is_malformed(gpu, host.env)]
    refused = _refused_override((malformed or of_target)[0], host.env)
    if refused:
        return refused
    message = f"With {describe_variables(host.env)}, the {gfx} is hidden."
    return Finding(kind=_CONFLICT, message=message, fix=_showing_fix(of_target, host))


def _refused_override(gpu: Gpu, env: Mapping[str, str]) -> Finding | None:
    name = visibility.override_variable(gpu, env)
    if name is None:
        return None
    value = env[name]
    if visibility.is_malformed(gpu, env):
        message = f'{name}="{value}" is not a target\'s version, such as 10.3.0, so the runtime lists no GPU.'
    elif visibility.names_no_gpu(gpu, env):
        message = f"{name}={value} is not a target's version: no GPU has it, so the runtime leaves the GPU out."
    else:
        return None
    fix = f"Unset {name}; setting it to nothing is not enough."
    meant = _meant_target(value)
    if meant:
        fix += f" If the GPU must appear as {meant}, set {name}={visibility.version_of(meant)}."
    # Only the runtime that goes through KFD is known to behave so.
    return Finding(kind=_OVERRIDE, severity="error" if gpu.source == "kfd" else "warning", message=message, fix=fix)


def _meant_target(value: str) -> str | None:
    """Guess the target behind a value such as `gfx1030`, `11.0`, `9.0.a` or one in quotes."""
    digits = re.sub(r"gfx|[^0-9a-f]", "", value.lower())
    guesses = [f"gfx{digits}", f"gfx{digits}0"]
    return next((gfx for gfx in guesses if is_amd(gfx) and gfx in load_catalog().targets), None)


def _node_fix(name: str, gpus: Sequence[Gpu]) -> str:
    choices = [f"{visibility.OVERRIDE}_{gpu.node} for the {gpu.gfx}" for gpu in gpus if gpu.node is not None]
    if not choices or name == visibility.OVERRIDE:
        return f"Unset {name}."
    return f"Unset {name}, or use {', or '.join(choices)}."


def _disagreement(env: Mapping[str, str]) -> Finding | None:
    names = [name for name in HIP_LEVEL if name in env]
    differing = [name for name in names if env[name] != env[names[0]]]
    if not differing:
        return None
    agreeing = " and ".join(f"{name}={env[names[0]]}" for name in differing)
    return Finding(
        kind=_CONFLICT,
        message=f"The variables conflict, and some builds abort on that: {describe_variables(env)}.",
        fix=f"Unset {' and '.join(differing)}, or set {agreeing}.",
    )


def _ignored_entries(host: Host) -> Finding | None:
    """Give a finding if the runtime lists fewer GPUs than the variables name, or none."""
    gpus = usable_gpus(host.gpus)
    visible = visible_gpus(host.gpus, host.env)
    variable = hip_variable(host.env) or ROCR_VISIBLE
    if not gpus or visible is None or variable not in host.env:
        return None
    if any(_refused_override(gpu, host.env) for gpu in gpus):
        return None
    entries = set(host.env[variable].rstrip(",").split(","))
    if len(visible) >= len(entries):
        return None
    message = f"With {describe_variables(host.env)}, the runtime lists {len(visible)} of this host's {len(gpus)} GPUs."
    if ROCR_VISIBLE in host.env and variable != ROCR_VISIBLE:
        message += f" {variable} counts within the GPUs that {ROCR_VISIBLE} leaves."
    candidates = rocr_gpus(host.gpus, host.env) or gpus
    discrete = [gpu for gpu in candidates if not gpu.integrated]
    return Finding(kind=_CONFLICT, message=message, fix=_showing_fix(discrete or candidates, host))


def _integrated_first(host: Host) -> Finding | None:
    visible = visible_gpus(host.gpus, host.env)
    discrete = [gpu for gpu in usable_gpus(host.gpus) if gpu.gfx and not gpu.integrated]
    if not (visible and visible[0].integrated and discrete):
        return None
    if _order_is_unknown(host) and hip_variable(host.env):  # The user has chosen, and may know better.
        return None
    fix = f"{_showing_fix(discrete, host)} That is for your own programs; cells choose their GPU by its target."
    if _order_is_unknown(host):
        fix += " HIP may order the GPUs otherwise than Windows does, which `rocm-matrix check --env` shows."
    return Finding(
        kind="igpu-selected",
        message=f"The integrated GPU ({visible[0].gfx}) is listed first, so a program that takes device 0 may get it.",
        fix=fix,
    )


def _order_is_unknown(host: Host) -> bool:
    """Say whether the GPUs are known only from Windows' list of adapters, whose order need not be HIP's."""
    return any(gpu.source == "adapter" for gpu in host.gpus)


def _showing_fix(wanted: Sequence[Gpu], host: Host) -> str:
    """Say which variables to set, and to what, so that a process sees the wanted GPUs."""
    names = [name for name in HIP_LEVEL if name in host.env]
    within_rocr = _indexes(wanted, rocr_gpus(host.gpus, host.env))
    if within_rocr:
        if hip_variable(host.env) is None:
            names.insert(0, HIP_VISIBLE)
        settings = " and ".join(f"{name}={within_rocr}" for name in names)
        return f"Set {settings}."
    setting = f"Set {ROCR_VISIBLE}={_indexes(wanted, usable_gpus(host.gpus))}"
    if names:
        return f"{setting}, and unset {' and '.join(names)}."
    return f"{setting}."


def _indexes(wanted: Sequence[Gpu], listed: Sequence[Gpu]) -> str:
    return ",".join(str(index) for index, gpu in enumerate(listed) if gpu in wanted)
