"""The settings that go with a result's wheel set when a user installs it."""

from __future__ import annotations

from collections.abc import Mapping

from rocm_matrix.records.results import CellResult
from rocm_matrix.records.settings import HIDDEN, chooses_device

_CUDNN_SWITCH = "torch.backends.cudnn.enabled"
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
#: The loader reads these before Python starts, so no file in the environment can set them in time.
_LOADER_VARIABLES = ("LD_PRELOAD", "LD_LIBRARY_PATH")


def settings_to_hand_over(cell: CellResult, *, with_gpu_choice: bool = True) -> dict[str, str]:
    """Give the settings that a cell ran under, with the variables that make the tested GPU device 0."""
    recorded = cell.settings
    if recorded is None:  # An older result has only the host's variables, of which the override is a setting.
        variables = cell.host.env if cell.host and cell.runs_as else {}
        recorded = {name: value for name, value in variables.items() if name == _OVERRIDE}
    settings = {name: value for name, value in recorded.items() if not chooses_device(name)}
    if with_gpu_choice:
        settings.update(cell.gpu_choice)
    return dict(sorted(settings.items()))


def is_switch(name: str) -> bool:
    """Say whether a setting is an attribute of torch, and not a variable."""
    return name.startswith("torch.")


def is_known_value(value: str) -> bool:
    """Say whether a value was recorded as it was. A secret in it was not."""
    return HIDDEN not in value and value.isprintable()


def file_settings(settings: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Select the settings that an environment's file can hold, and give a caution for each of the others."""
    held = {}
    cautions = []
    for name, value in settings.items():
        is_variable = name.isascii() and name.isidentifier() and name not in _LOADER_VARIABLES
        if not is_known_value(value):
            cautions.append(f"the set was tested with {name} set, whose value was not recorded. Set it yourself.")
        elif is_variable or name == _CUDNN_SWITCH:
            held[name] = value
        else:
            cautions.append(f"the set was tested with {name}={value}, which a venv cannot hold. Set it yourself.")
    return held, cautions
