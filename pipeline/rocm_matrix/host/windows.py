"""What Windows says before ROCm is there: its display adapters, from CIM and the registry, and its policy."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rocm_matrix.host import programs
from rocm_matrix.host.catalog import identified
from rocm_matrix.host.programs import field
from rocm_matrix.results.host import Gpu
from rocm_matrix.util.text import first_group, printable

#: An adapter's values, under the names that the registry gives them.
Adapter = Mapping[str, object]

_DISPLAY_CLASS_KEY = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_CODE_INTEGRITY_KEY = r"SYSTEM\CurrentControlSet\Control\CI\Policy"
_MEMORY = "HardwareInformation.qwMemorySize"
_VALUES = ("DriverDesc", "MatchingDeviceId", "DriverVersion", "ReleaseVersion", "RadeonSoftwareVersion", _MEMORY)
_MOST_ADAPTERS = 64
_CIM_QUERY = "Get-CimInstance Win32_VideoController | Format-List Name,PNPDeviceID,VideoProcessor,DriverVersion"
_DEVICE_ID = re.compile(r"(?:dev_|\(0x)([0-9a-f]{4})")
_DOTTED_NUMBER = re.compile(r"^([0-9]{1,6}(?:\.[0-9]{1,6}){1,4})")
_FROM_ADAPTER = ("memory_bytes", "device_id", "driver_store", "driver_package", "driver_release")


def adapter_gpus() -> list[Gpu] | None:
    """List AMD's adapters. None means that Windows lists no adapter at all.

    CIM lists only what is plugged in, but may be denied over SSH. The registry has all three driver numbers.
    """
    registered = registry_adapters()
    present = cim_adapters()
    if present:
        gpus = amd_gpus(present)
        return merged(gpus, amd_gpus(registered))[: len(gpus)]  # The registry also remembers cards that are gone.
    if registered:
        return amd_gpus(registered)
    return None


def smart_app_control_is_on() -> bool:
    """Say whether Smart App Control blocks unsigned programs. The value 2 means that it only watches."""
    return registry_value(_CODE_INTEGRITY_KEY, "VerifiedAndReputablePolicyState") == 1


def registry_value(key: str, name: str) -> object:
    """Read a value under HKEY_LOCAL_MACHINE. It is None where it is missing, and on other systems."""
    if sys.platform != "win32":
        return None
    import winreg

    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
            return winreg.QueryValueEx(opened, name)[0]
    except OSError:
        return None


def registry_adapters() -> list[Adapter]:
    """List the adapters that the registry knows."""
    adapters: list[Adapter] = []
    for number in range(_MOST_ADAPTERS):
        key = rf"{_DISPLAY_CLASS_KEY}\{number:04}"
        if registry_value(key, "DriverDesc"):
            adapters.append({name: registry_value(key, name) for name in _VALUES})
    return adapters


@functools.cache  # PowerShell takes a second to start.
def cim_adapters() -> list[Adapter]:
    """List the adapters that are plugged in. This also works inside WSL, which can start Windows' programs."""
    return read_cim(programs.ask("powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _CIM_QUERY))


def read_cim(text: str) -> list[Adapter]:
    """Read Win32_VideoController, as PowerShell's Format-List prints it."""
    blocks = re.split(r"^(?=Name[ \t]*:)", text, flags=re.MULTILINE)[1:]
    return [_cim_adapter(block) for block in blocks]


def amd_gpus(adapters: Sequence[Adapter]) -> list[Gpu]:
    """Pick AMD's GPUs from a list that may also hold virtual adapters and those of other makers."""
    gpus = []
    for adapter in adapters:
        name = _single_spaced(printable(str(adapter.get("DriverDesc") or "")))
        hardware_id = str(adapter.get("MatchingDeviceId") or "").lower()
        has_only_a_name = "\\" not in hardware_id
        if "ven_1002" in hardware_id or (has_only_a_name and re.search(r"\b(?:AMD|Radeon)\b", name)):
            gpus.append(identified(_adapter_gpu(adapter, name, hardware_id)))
    return gpus


def merged(listed: Sequence[Gpu], adapters: Sequence[Gpu]) -> list[Gpu]:
    """Give the listed GPUs, in order and with what their adapters add, and then the adapters that were not listed."""
    unmatched = list(adapters)
    gpus = []
    for gpu in listed:
        adapter = _adapter_of(gpu, unmatched)
        if adapter is None:
            gpus.append(gpu)
            continue
        unmatched.remove(adapter)
        filled = {name: getattr(gpu, name) or getattr(adapter, name) for name in _FROM_ADAPTER}
        gpus.append(replace(gpu, **filled))
    return gpus + unmatched


def _cim_adapter(block: str) -> Adapter:
    return {
        "DriverDesc": field(block, "Name"),
        "MatchingDeviceId": f"{field(block, 'PNPDeviceID')} {field(block, 'VideoProcessor')}",
        "DriverVersion": field(block, "DriverVersion"),
    }


def _adapter_gpu(adapter: Adapter, name: str, hardware_id: str) -> Gpu:
    memory = adapter.get(_MEMORY)
    return Gpu(
        gfx=None,
        name=name or None,
        memory_bytes=memory if isinstance(memory, int) and memory > 0 else None,
        source="adapter",
        device_id=first_group(_DEVICE_ID, hardware_id),
        driver_store=first_group(_DOTTED_NUMBER, str(adapter.get("DriverVersion"))),
        driver_package=first_group(_DOTTED_NUMBER, str(adapter.get("ReleaseVersion"))),
        driver_release=first_group(_DOTTED_NUMBER, str(adapter.get("RadeonSoftwareVersion"))),
    )


def _adapter_of(gpu: Gpu, adapters: Sequence[Gpu]) -> Gpu | None:
    """Find the adapter of the same name, or else one of the same target."""
    name = _single_spaced(gpu.name or "")
    same_name = [adapter for adapter in adapters if adapter.name == name]
    same_target = [adapter for adapter in adapters if gpu.gfx and adapter.gfx == gpu.gfx]
    return next(iter(same_name + same_target), None)


def _single_spaced(text: str) -> str:
    return " ".join(text.split())
