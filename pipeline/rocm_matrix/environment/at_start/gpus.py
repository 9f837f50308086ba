"""Giving a process the tested GPUs wherever they now stand in the host's list, unless somebody else chooses."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow down every start of Python.
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

#: These choose the GPU together, so one that the user sets overrules all that the file sets.
GPU_CHOICE = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
#: Tells child processes which of the variables that they inherit are the hook's doing, and not a launcher's.
_MARK = "_ROCM_MATRIX_GPU_CHOICE"
_NODES = "sys/class/kfd/kfd/topology/nodes"
_PRINT_TARGETS = (
    "import torch; print(); "
    "print(*(torch.cuda.get_device_properties(n).gcnArchName.split(':')[0] for n in range(torch.cuda.device_count())))"
)


def choose(choice: Mapping[str, str]) -> None:
    """Set these variables, until the program or a launcher sets one of its own."""
    withdraw()
    if not choice:
        return
    os.environ.update(choice)
    os.environ[_MARK] = ";".join(f"{name}={value}" for name, value in choice.items())

    class YieldingEnviron(type(os.environ)):  # type: ignore[misc]
        """Withdraws the hook's choice for the program's. HIP would prefer the former, or abort where they differ."""

        def __setitem__(self, name: str, value: str) -> None:
            if name in GPU_CHOICE and not _says_the_same(name, value):
                withdraw()
            super().__setitem__(name, value)

    os.environ.__class__ = YieldingEnviron


def withdraw() -> None:
    """Remove the variables that a hook has set, in this process or in one that started it."""
    for name, value in _chosen().items():
        if os.environ.get(name) == value:
            del os.environ[name]
    os.environ.pop(_MARK, None)


def is_left_to_us() -> bool:
    """Say whether neither the user nor the program has chosen GPUs."""
    chosen = _chosen()
    return all(os.environ.get(name) == chosen.get(name) for name in GPU_CHOICE)


def _chosen() -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in os.environ.get(_MARK, "").split(";") if word)


def _says_the_same(name: str, value: str) -> bool:
    """Say whether a variable only repeats the hook's choice, as when a library copies HIP's list to CUDA's."""
    chosen = _chosen()
    return chosen.get(name) == value or (name == "CUDA_VISIBLE_DEVICES" and chosen == {"HIP_VISIBLE_DEVICES": value})


def find_again(chosen: Sequence[str], then: Sequence[str], now: Sequence[str]) -> dict[str, str] | None:
    """Return the variables that pick the `chosen` GPUs from today's list. None if they are all gone.

    A GPU is given by its target and, where they are known, its serial number and its address, with spaces between.
    """
    indexes: list[int] = []
    for gpu in chosen:
        free = [index for index, other in enumerate(now) if index not in indexes and _target(other) == _target(gpu)]
        if free:
            likeness = {index: _likeness(gpu, now[index]) for index in free}
            indexes.append(max(free, key=likeness.__getitem__))
    targets = set(map(_target, chosen))
    if sum(_target(gpu) in targets for gpu in then) <= len(chosen):  # None of their kind was hidden.
        indexes += [index for index, gpu in enumerate(now) if _target(gpu) in targets and index not in indexes]
    if not indexes:
        return None
    if indexes == list(range(len(now))):
        return {}
    return {"HIP_VISIBLE_DEVICES": ",".join(map(str, indexes))}


def _target(gpu: str) -> str:
    return gpu.partition(" ")[0]


def _likeness(one: str, other: str) -> list[bool]:
    return [mine == theirs != "0" for mine, theirs in zip(one.split(), other.split())]  # noqa: B905


def kfd_gpus(root: str) -> list[str]:
    """List the GPUs that Linux lets this process use, in the runtime's order."""
    try:
        nodes = sorted(filter(str.isdecimal, os.listdir(f"{root}/{_NODES}")), key=int)  # noqa: PTH208
    except OSError:
        return []
    gpus = []
    for number in nodes:
        try:
            with open(f"{root}/{_NODES}/{number}/properties", "rb") as stream:  # noqa: PTH123
                words = stream.read().decode("latin-1").split()
        except OSError:  # A job or a container was not given this GPU.
            continue
        node = dict(zip(words[::2], words[1::2]))  # noqa: B905
        opens = os.access(f"{root}/dev/dri/renderD{node.get('drm_render_minor')}", os.R_OK | os.W_OK)
        if opens and node.get("simd_count") != "0":
            address = f"{node.get('domain', 0)}:{node.get('location_id', 0)}"
            gpus.append(f"{node.get('gfx_target_version')} {node.get('unique_id', 0)} {address}")
    return gpus


def windows_adapters() -> list[str]:
    """List AMD's display adapters that are turned on. This is quick, but it does not tell HIP's order."""
    adapters: list[str] = []
    if sys.platform == "win32":
        import ctypes

        class DisplayDevice(ctypes.Structure):
            _fields_ = (
                ("size", ctypes.c_uint32),
                ("name", ctypes.c_wchar * 32),
                ("description", ctypes.c_wchar * 128),
                ("state", ctypes.c_uint32),
                ("id", ctypes.c_wchar * 128),
                ("key", ctypes.c_wchar * 128),
            )

        device = DisplayDevice(size=ctypes.sizeof(DisplayDevice))
        while ctypes.windll.user32.EnumDisplayDevicesW(None, len(adapters), ctypes.byref(device), 0):
            adapters.append(device.id)
    return [adapter for adapter in dict.fromkeys(adapters) if "VEN_1002" in adapter.upper()]


def ask_torch(variables: Mapping[str, str]) -> list[str]:
    """List the targets of all GPUs in HIP's order. Another process must ask, since HIP reads its variables once."""
    import subprocess

    env = {name: value for name, value in os.environ.items() if name not in GPU_CHOICE}
    command = [sys.executable, "-c", _PRINT_TARGETS]
    ended = subprocess.run(command, env={**env, **variables}, capture_output=True, timeout=300, check=True)
    return ended.stdout.decode("latin-1").splitlines()[-1].split()
