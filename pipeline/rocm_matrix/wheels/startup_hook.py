"""Applies an environment's settings file whenever its Python starts, whether or not the environment is activated.

`rocm-matrix use` copies this file into site-packages, beside a .pth file that calls `apply`. It therefore imports
nothing of rocm-matrix, and as little as it can of the standard library.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow down every start of Python.
if TYPE_CHECKING:
    from collections.abc import Mapping
    from importlib.machinery import ModuleSpec
    from types import ModuleType

#: Both files are in the environment's top folder.
SETTINGS_FILE = "rocm-settings.env"
CONSTRAINTS_FILE = "rocm-constraints.txt"
#: A variable that lists the settings to leave out, with commas, or is `all`.
SKIP = "ROCM_MATRIX_SKIP_SETTINGS"
#: The one setting that is no variable. Its value is `True` or `False`.
CUDNN_SWITCH = "torch.backends.cudnn.enabled"
#: These choose the GPU together, so one that the user sets overrules all that the file sets.
GPU_CHOICE = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


def parse(content: bytes) -> tuple[dict[str, str], list[int]]:
    """Read NAME=VALUE lines. Return the settings, and the numbers of the lines that are not settings."""
    # Windows PowerShell saves text as UTF-16.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    settings = {}
    bad_lines = []
    for number, raw_line in enumerate(content.decode(encoding, "replace").splitlines(), 1):
        line = raw_line.strip().removeprefix("export ")
        if not line or line.startswith("#"):
            continue
        name, equals, value = line.partition("=")
        name = name.strip()
        value = _without_quotes_or_comment(value.strip())
        if equals and is_setting(name, value):
            settings[name] = value
        else:
            bad_lines.append(number)
    return settings, bad_lines


def _without_quotes_or_comment(value: str) -> str:
    if value.startswith(("'", '"')) and value.count(value[0]) > 1:
        return value[1 : value.rindex(value[0])]
    return value.partition(" #")[0].strip()


def is_setting(name: str, value: str) -> bool:
    """Say whether a name and a value can be applied."""
    if name == CUDNN_SWITCH:
        return value.lower() in ("true", "false", "1", "0")
    return name.isascii() and name.isidentifier() and value.isprintable()


def in_effect(settings: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Select the settings that apply to a process that starts with `environ`. The user's own variables win."""
    overruled = {*environ, *environ.get(SKIP, "").split(",")}
    if environ.get(SKIP) == "all":
        return {}
    if any(name in environ for name in GPU_CHOICE):
        overruled.update(GPU_CHOICE)
    return {name: value for name, value in settings.items() if name not in overruled}


def apply(way_to_top: str) -> None:
    """Apply the settings and pins. `way_to_top` is relative to this file, so that the environment can be moved."""
    top = os.path.normpath(os.path.join(os.path.dirname(__file__), way_to_top))  # noqa: PTH118, PTH120
    if any(isinstance(finder, _TorchImport) for finder in sys.meta_path):
        return  # Python reads a venv's .pth files twice.
    _hold_pins(top)
    path = os.path.join(top, SETTINGS_FILE)  # noqa: PTH118
    try:
        with open(path, "rb") as stream:  # noqa: PTH123
            settings, bad_lines = parse(stream.read())
    except FileNotFoundError:
        return
    for number in bad_lines:
        print(f"{path}: line {number} is ignored. Write it as NAME=VALUE.", file=sys.stderr)
    variables = in_effect(settings, os.environ)
    cudnn = variables.pop(CUDNN_SWITCH, None)
    os.environ.update(variables)
    gpu_choice = {name: value for name, value in variables.items() if name in GPU_CHOICE}
    if gpu_choice or cudnn:
        sys.meta_path.insert(0, _TorchImport(gpu_choice, cudnn))


def switch_cudnn_on_import(value: str) -> None:
    """Have the cuDNN switch set once torch is imported, as the settings file would."""
    sys.meta_path.insert(0, _TorchImport({}, value))


def _hold_pins(top: str) -> None:
    """Give the pins to `python -m uv`, and to pip where it would not take them from the environment's pip.conf."""
    arguments = getattr(sys, "orig_argv", [])[1:]
    program = next((word for word in arguments if not word.startswith("-")), "")
    program = os.path.basename(program).removesuffix(".exe").rstrip("0123456789.")  # noqa: PTH119
    if program not in ("pip", "uv"):
        return
    from pathlib import Path

    variable = f"{program.upper()}_CONSTRAINT"
    constraints = Path(top, CONSTRAINTS_FILE)
    given = os.environ.get(variable, "").split()
    is_for_another_python = any(word.startswith("--python") for word in arguments)
    if is_for_another_python or not constraints.is_file() or constraints.as_uri() in given:
        return
    reads_config = Path(top, "pyvenv.cfg").exists() and os.environ.get("PIP_CONFIG_FILE") != os.devnull
    if program == "uv" or given or not reads_config:
        others = [entry for entry in given if not entry.endswith(CONSTRAINTS_FILE)]
        os.environ[variable] = " ".join([*others, constraints.as_uri()])


class _TorchImport:
    """An import hook that does what has to wait until the program imports torch."""

    def __init__(self, gpu_choice: dict[str, str], cudnn: str | None) -> None:
        self._gpu_choice = gpu_choice
        self._cudnn = cudnn

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "torch":
            self._let_the_program_choose_the_gpu()
        if name == "torch" and self._cudnn:
            return self._spec_with_switch(self._cudnn.lower() in ("true", "1"))
        return None

    def _let_the_program_choose_the_gpu(self) -> None:
        """Withdraw the file's GPU choice if the program made its own. HIP may abort where two lists differ."""
        current = {name: os.environ[name] for name in GPU_CHOICE if name in os.environ}
        if current != self._gpu_choice:
            for name, value in self._gpu_choice.items():
                if current.get(name) == value:
                    del os.environ[name]
            self._gpu_choice = {}

    def _spec_with_switch(self, enabled: bool) -> ModuleSpec | None:
        """Find torch as usual, and have the switch set once it has been imported."""
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec("torch")
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_switch(module: ModuleType) -> None:
            execute(module)
            module.backends.cudnn.enabled = enabled

        spec.loader.exec_module = execute_and_switch  # type: ignore[method-assign]
        return spec
