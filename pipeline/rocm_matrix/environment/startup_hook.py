"""Applies an environment's settings and pins whenever its Python starts, whether or not it is activated.

`hook_files.py` copies this file into site-packages, with the modules that it imports and the start-up files that call
`apply`. It therefore imports only such modules, and as little as it can of the standard library.
"""

from __future__ import annotations

import os
import sys

from rocm_matrix.environment.at_start import gpus, installers, syntax
from rocm_matrix.probe import torch_import

TYPE_CHECKING = False  # Importing `typing` would slow down every start of Python.
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from importlib.machinery import ModuleSpec
    from typing import Any

#: Both files are in the environment's top folder.
SETTINGS_FILE = "rocm-settings.env"
CONSTRAINTS_FILE = installers.CONSTRAINTS_FILE
#: A variable that lists the settings to leave out, with commas, or is `all`.
SKIP = "ROCM_MATRIX_SKIP_SETTINGS"
WORKAROUNDS_FILE = "rocm-workarounds.json"
#: Stands for all workarounds in that list.
WORKAROUNDS = "workarounds"
CUDNN_SWITCH = syntax.CUDNN_SWITCH
GPU_CHOICE = gpus.GPU_CHOICE
#: Python reads a venv's .pth files twice.
_APPLIED: set[str] = set()


def apply(way_to_top: str, record: Mapping[str, Any]) -> None:
    """Apply the settings and pins. `way_to_top` is relative to this file, so that the environment can be moved.

    `record` has the fields of `hook_files.Record`.
    """
    top = os.path.normpath(os.path.join(os.path.dirname(__file__), way_to_top))  # noqa: PTH118, PTH120
    if top in _APPLIED:
        return
    _APPLIED.add(top)
    for step in (_hold_pins, _apply_settings, _apply_workarounds):
        harmless(step)(top, record)


def harmless(step: Callable[..., object]) -> Callable[..., None]:
    """Wrap a step, so that its failure costs one line of output and never stops the program."""

    def run(*arguments: object) -> None:
        try:
            step(*arguments)
        except Exception as error:  # noqa: BLE001
            _say(f"a part of this environment's settings was not applied: {error!r}")

    return run


def _say(text: str) -> None:
    if sys.stderr:  # pythonw has none.
        print(f"rocm-matrix: {text}", file=sys.stderr)


def in_effect(settings: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Select the settings that apply to a process that starts with `environ`. The user's own variables win."""
    overruled = {*environ, *environ.get(SKIP, "").split(",")}
    if environ.get(SKIP) == "all":
        return {}
    if any(name in environ for name in GPU_CHOICE):
        overruled.update(GPU_CHOICE)
    return {name: value for name, value in settings.items() if name not in overruled}


def gpu_choice_in(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if name in GPU_CHOICE}


def _apply_settings(top: str, record: Mapping[str, Any]) -> None:
    gpus.withdraw()
    path = os.path.join(top, SETTINGS_FILE)  # noqa: PTH118
    try:
        with open(path, "rb") as stream:  # noqa: PTH123
            settings, bad_lines = syntax.parse(stream.read())
    except FileNotFoundError:
        return
    for number in bad_lines:
        _say(f"{path}: line {number} is ignored. Write it as NAME=VALUE, in UTF-8.")

    may_choose = len(in_effect(dict.fromkeys(GPU_CHOICE, ""), os.environ)) == len(GPU_CHOICE)
    variables = in_effect(settings, os.environ)
    cudnn = variables.pop(CUDNN_SWITCH, None)
    if cudnn:
        is_on = cudnn.lower() in ("true", "1")
        torch_import.watch_torch(after=harmless(lambda torch: setattr(torch.backends.cudnn, "enabled", is_on)))
    os.environ.update({name: value for name, value in variables.items() if name not in GPU_CHOICE})
    gpus.choose(gpu_choice_in(variables))
    tested = record.get("gpus")
    if tested and may_choose and gpu_choice_in(settings) == tested["choice"]:  # An edited choice is the user's own.
        _follow_the_gpus(top, tested)


def _apply_workarounds(top: str, record: Mapping[str, Any]) -> None:
    path = os.path.join(top, WORKAROUNDS_FILE)  # noqa: PTH118

    def install(torch: object) -> None:
        # This is asked only now, since a repro script turns them off before it imports torch.
        if {"all", WORKAROUNDS}.isdisjoint(os.environ.get(SKIP, "").split(",")):
            __import__("_rocm_matrix_workarounds").start(torch, path)

    if os.path.exists(path):  # noqa: PTH110
        torch_import.watch_torch(after=harmless(install))


def _follow_the_gpus(top: str, tested: Mapping[str, Any]) -> None:
    """Choose anew if the host's GPUs are no longer those that the file's indexes count."""

    def choose_from(listed: list[str], then: list[str]) -> bool:
        choice = gpus.find_again(tested["chosen"], then, listed)
        gpus.choose(choice or {})
        return choice is not None

    def tell(problem: str) -> None:
        _say(f"{problem} Run: {_command(['setup'], top)}")

    def ask_torch_on_windows(_: ModuleSpec) -> None:
        if gpus.is_left_to_us() and gpus.windows_adapters() != tested["listed"]:
            is_found = choose_from(gpus.ask_torch({SKIP: "all"}), tested["chosen"])
            tell("the GPUs have changed, which slows down `import torch`." if is_found else gone)

    gone = "the GPU that this environment was tested on is gone."
    if tested["root"] is None:
        torch_import.watch_torch(before=harmless(ask_torch_on_windows))
        return
    listed = gpus.kfd_gpus(tested["root"])
    if listed and listed != tested["listed"] and not choose_from(listed, tested["listed"]):
        torch_import.watch_torch(before=harmless(lambda _: tell(gone)))


def _hold_pins(top: str, record: Mapping[str, Any]) -> None:
    constraints = os.path.join(top, CONSTRAINTS_FILE)  # noqa: PTH118
    installers.give_to_uv(constraints)
    torch_import.once_imported(installers.PIP_PARSER, harmless(lambda pip: installers.give_to_pip(pip, constraints)))
    pinned = record.get("pins", {}).get("torch")

    def tell_of_another_torch(spec: ModuleSpec) -> None:
        site = os.path.dirname(os.path.dirname(spec.origin or ""))  # noqa: PTH120
        other = installers.unpinned_torch(site, pinned, constraints)
        if other:
            _say(f"torch {other} has replaced the tested {pinned}. To restore it: {_command(record['restore'], top)}")

    if pinned:
        torch_import.watch_torch(before=harmless(tell_of_another_torch))


def _command(words: list[str], top: str) -> str:
    import shlex
    import subprocess

    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(["rocm-matrix", *words, "--env", top])
