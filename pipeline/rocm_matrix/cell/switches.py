"""Checks of a path behind a switch: whether the cell has the switch on, and what a fault means if it has not."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from rocm_matrix.records.results import Check, Diagnosis

# torch's allocator reads the first of these that is set.
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


def not_in_effect(settings: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Pick the settings that `env` lacks. A value may hold several options, with commas."""
    missing = {}
    for name, value in settings.items():
        if not _options(value) <= _options(_value_in_effect(name, env)):
            missing[name] = value
    return missing


def under_unused_settings(check: Check, settings: Mapping[str, str]) -> Check:
    """Mark a check that ran under settings which the cell does not use. Its fault is a warning against them."""
    check = replace(check, settings=dict(settings))
    if check.status in ("passed", "skipped"):
        return check
    assignments = " ".join(f"{name}={value}" for name, value in settings.items())
    if check.status == "error" or check.warning_reason == "host-fault":
        message = f"{assignments} could not be judged: {check.message}"
        return replace(check, status="warning", warning_reason="host-fault", message=message)
    diagnosis = check.diagnosis or Diagnosis(
        kind="harmful-setting",
        cause=f"With {assignments}, this build takes a path that is broken on this GPU.",
        fix="Leave that unset with this build. Some programs set it themselves, so look at their options too.",
    )
    message = f"avoid {assignments}, which this cell does not use: {check.message}"
    return replace(check, status="warning", message=message, diagnosis=diagnosis)


def _value_in_effect(name: str, env: Mapping[str, str]) -> str:
    spellings = _ALLOCATOR_VARIABLES if name in _ALLOCATOR_VARIABLES else (name,)
    return next((env[spelling] for spelling in spellings if spelling in env), "")


def _options(value: str) -> set[str]:
    return set(value.replace(" ", "").split(","))
