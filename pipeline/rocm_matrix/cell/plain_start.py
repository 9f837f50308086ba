"""Verifying an environment the way its user will start it: not activated, and with no variable or cache of ours."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.cell.stages.tag import Expectation, assert_tag
from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.diagnosis.causes import diagnosed
from rocm_matrix.environment.inventory import Inventory
from rocm_matrix.environment.settings import read_settings
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH, GPU_CHOICE
from rocm_matrix.environment.switch import AS_IT_WAS
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.cell import CPU, is_amd
from rocm_matrix.report import wording
from rocm_matrix.results.settings import emulator_signs, is_read_before_python, recorded_value
from rocm_matrix.results.types import CellResult, Check, Device
from rocm_matrix.util import live
from rocm_matrix.util.errors import BadWheels, NoVerdict, RocmMatrixError
from rocm_matrix.util.text import one_line
from rocm_matrix.wheels.installed import Environment
from rocm_matrix.wheels.verify import metadata_problems

_IMPORT_SECONDS = 600


class PlainStart(NamedTuple):
    """What a plain `import torch` gets."""

    tag: Check
    #: Device 0. None for a CPU set, and where torch sees no GPU.
    device: Device | None = None
    #: Why device 0 is not a GPU of the tested target, if it is not.
    device_problem: str = ""
    #: The file's settings that are not in effect, each with the reason.
    setting_problems: tuple[str, ...] = ()


def start_plainly(environment: Environment, cell: CellResult) -> PlainStart:
    """Import torch, and compare device 0 and the settings with the cell's. Raises unless it is the cell's build."""
    packages = Inventory(environment).versions()
    expected = Expectation(rocm=is_amd(cell.gfx), packages=packages)
    if cell.lock:
        problems = tuple(metadata_problems(cell, cell.lock, packages, load_catalog()))
        expected = replace(expected, problems=problems, home=environment.top)
    variables = {name: value for name, value in os.environ.items() if "ROCM_MATRIX_" not in name}
    variables["PYTHONDONTWRITEBYTECODE"] = "1"  # A change that is rolled back must leave no trace.

    with (
        live.spinner_if_live("importing torch"),
        tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as folder,
        contextlib.closing(Supervisor(environment.interpreter, variables, Path(folder), _IMPORT_SECONDS)) as supervisor,
    ):
        tag = assert_tag(supervisor, expected).check
        if tag.status != "passed":
            raise _refusal(diagnosed(tag, host=None, packages=packages, gfx=cell.gfx))
        reported = supervisor.ask("settings").values
        in_effect = {**reported.get("variables", {}), **reported.get("switches", {})}
        setting_problems = _setting_problems(read_settings(environment), in_effect, variables)
        if cell.gfx == CPU:
            return PlainStart(tag, setting_problems=setting_problems)
        listed = devices.listed_in(supervisor.ask("devices"))

    device = listed[0] if listed else None
    return PlainStart(tag, device, _device_problem(device, cell, variables), setting_problems)


def _refusal(tag: Check) -> RocmMatrixError:
    lines = [f"tag {tag.status}: {one_line(tag.message)}"]
    lines += [f"  {label}: {text}" for label, text in wording.advice(tag)]
    error = BadWheels if tag.status == "failed" else NoVerdict
    return error("\n".join([*lines, f"The change was rolled back. {AS_IT_WAS}"]))


def _device_problem(device: Device | None, cell: CellResult, variables: Mapping[str, str]) -> str:
    if signs := emulator_signs(variables):
        return f"a plain `import torch` gets AMD's emulator, not a GPU, going by {' and '.join(signs)}."
    if device is None:
        problem = "a plain `import torch` sees no GPU."
    elif device.gfx != (cell.runs_as or cell.gfx) or _is_another_model(device, cell):
        problem = f"a plain `import torch` gets {device.name} ({device.gfx}) as device 0, not the tested {cell.gfx}."
    else:
        return ""
    own_choice = " and ".join(f"{name}={variables[name]}" for name in GPU_CHOICE if name in variables)
    if own_choice:
        return f"{problem} Your own {own_choice} wins over the environment's settings: unset it."
    return f"{problem} See `rocm-matrix doctor`."


def _is_another_model(device: Device, cell: CellResult) -> bool:
    """Under an override every GPU names the same target, so only its PCI address tells an integrated one."""
    address = (device.identity or "").partition(" ")[0]
    gpus = cell.host.gpus if cell.host and cell.runs_as else ()
    return any(gpu.pci == address and gpu.gfx != cell.gfx for gpu in gpus)


def _setting_problems(
    settings: Mapping[str, str], in_effect: Mapping[str, str], variables: Mapping[str, str]
) -> tuple[str, ...]:
    problems = []
    for name, value in settings.items():
        actual = in_effect.get(name, in_effect.get(name.upper()))
        if name == CUDNN_SWITCH:
            is_applied = (actual or "True") == str(value.lower() in ("true", "1"))
        else:
            is_applied = actual == value and (name in variables or not is_read_before_python(name))
        if is_applied or name in GPU_CHOICE:  # The GPU choice is judged by its effect.
            continue
        stored = f"{name}={recorded_value(name, value)}"
        if name in variables:
            own = f"{name}={recorded_value(name, variables[name])}"
            problems.append(f"your own {own} wins over the tested {stored}. Unset it to get what was tested.")
        else:
            problems.append(f"the setting {stored} is not in effect. Set it yourself.")
    return tuple(problems)
