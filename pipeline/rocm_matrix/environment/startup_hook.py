"""Applies an environment's settings file whenever its Python starts, whether or not the environment is activated.

`rocm-matrix use` copies this file into site-packages, beside the start-up files that call `apply`. It therefore imports
nothing of rocm-matrix, and as little as it can of the standard library.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow down every start of Python.
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

#: Both files are in the environment's top folder.
SETTINGS_FILE = "rocm-settings.env"
CONSTRAINTS_FILE = "rocm-constraints.txt"
#: A variable that lists the settings to leave out, with commas, or is `all`.
SKIP = "ROCM_MATRIX_SKIP_SETTINGS"
#: The one setting that is no variable. Its value is `True` or `False`.
CUDNN_SWITCH = "torch.backends.cudnn.enabled"
#: These choose the GPU together, so one that the user sets overrules all that the file sets.
GPU_CHOICE = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


_PLAIN_FLAGS = "bBdEhiIOPqRsSuvVx"
#: Python reads a venv's .pth files twice.
_APPLIED: set[str] = set()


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
        if equals and can_be_applied(name, value):
            settings[name] = value
        else:
            bad_lines.append(number)
    return settings, bad_lines


def _without_quotes_or_comment(value: str) -> str:
    """Take a value out of its quotes, which close at the first one that only a comment, or nothing, follows."""
    if value.startswith(("'", '"')):
        for end in range(1, len(value)):
            rest = value[end + 1 :]
            if value[end] == value[0] and (not rest or (rest[0].isspace() and rest.lstrip().startswith("#"))):
                return value[1:end]
    return value.replace("\t#", " #").partition(" #")[0].strip()


def can_be_applied(name: str, value: str) -> bool:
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


def apply(way_to_top: str, watch_torch: Callable[..., None]) -> None:
    """Apply the settings and pins. `way_to_top` is relative to this file, so that the environment can be moved."""
    top = os.path.normpath(os.path.join(os.path.dirname(__file__), way_to_top))  # noqa: PTH118, PTH120
    if top in _APPLIED:
        return
    _APPLIED.add(top)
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
    if gpu_choice:
        watch_torch(before=lambda _: _let_the_program_choose_the_gpu(gpu_choice))
    if cudnn:
        watch_torch(after=lambda torch: setattr(torch.backends.cudnn, "enabled", cudnn.lower() in ("true", "1")))


def _let_the_program_choose_the_gpu(gpu_choice: Mapping[str, str]) -> None:
    """Withdraw the file's GPU choice if the program made its own. HIP may abort where two lists differ."""
    current = {name: os.environ[name] for name in GPU_CHOICE if name in os.environ}
    if current != gpu_choice:
        for name, value in gpu_choice.items():
            if current.get(name) == value:
                del os.environ[name]


def program_name(arguments: list[str]) -> str:
    """Find the module or script that Python was started with, among the words that follow the interpreter."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return os.path.basename(word).removesuffix(".exe").rstrip("0123456789.")  # noqa: PTH119
        if word == "--check-hash-based-pycs":
            next(words, "")
        # Letters can be joined, as in `-Impip`. Of those that take a value, the first ends the word.
        with_value = "" if word.startswith("--") else word[1:].lstrip(_PLAIN_FLAGS)
        if with_value:
            value = with_value[1:] or next(words, "")
            if with_value[0] == "m":
                return value.removesuffix(".__main__")
            if with_value[0] == "c":
                return ""
    return ""


def _hold_pins(top: str) -> None:
    """Give the pins to `python -m uv`, and to pip where it would not take them from the environment's pip.conf."""
    arguments = getattr(sys, "orig_argv", [])[1:]
    program = program_name(arguments)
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
