"""Windows' display adapters, which are there before ROCm is: from CIM and the registry."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rocm_matrix.host.catalog import identified
from rocm_matrix.host.listings import field
from rocm_matrix.host.system import ask, find_program
from rocm_matrix.records.host import Gpu
from rocm_matrix.text import printable

#: An adapter's values, under the names that the registry gives them.
Adapter = Mapping[str, object]

_DISPLAY_CLASS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_MEMORY = "HardwareInformation.qwMemorySize"
_VALUES = ("DriverDesc", "MatchingDeviceId", "DriverVersion", "ReleaseVersion", "RadeonSoftwareVersion", _MEMORY)
_CIM_QUERY = "Get-CimInstance Win32_VideoController | Format-List Name,PNPDeviceID,VideoProcessor,DriverVersion"


def adapter_gpus() -> list[Gpu] | None:
    """AMD's adapters; None if Windows lists no adapter at all.

    CIM lists only what is plugged in, but may be denied over SSH. The registry has all three driver numbers.
    """
    registered, present = registry_adapters(), cim_adapters()
    if not present:
        return amd_gpus(registered) if registered else None
    live = amd_gpus(present)
    return merged(live, amd_gpus(registered))[: len(live)]  # The registry also remembers cards that were taken out.


def registry_adapters() -> list[Adapter]:
    found: list[Adapter] = []
    if sys.platform == "win32":
        import winreg

        def value(number: int, name: str) -> object:
            path = rf"{_DISPLAY_CLASS}\{number:04}"
            with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                return winreg.QueryValueEx(key, name)[0]
            return None

        found = [{name: value(n, name) for name in _VALUES} for n in range(64) if value(n, "DriverDesc")]
    return found


@functools.cache  # PowerShell takes a second to start.
def cim_adapters() -> list[Adapter]:
    """Also works from inside WSL, which can start Windows' programs."""
    return read_cim(ask(find_program("powershell.exe"), "-NoProfile", "-NonInteractive", "-Command", _CIM_QUERY))


def read_cim(text: str) -> list[Adapter]:
    """Win32_VideoController, as PowerShell lists or tabulates it."""
    lines = text.splitlines()
    rule = next((n for n, line in enumerate(lines) if n and line.startswith("--") and not line.strip("- ")), None)
    if rule is None:
        blocks = re.split(r"^(?=Name[ \t]*:)", text, flags=re.MULTILINE)[1:]
    else:
        starts = [found.start() for found in re.finditer(r"-+", lines[rule])][:16]
        columns = [slice(*ends) for ends in zip(starts, [*starts[1:], None], strict=True)]
        rows = [line for line in lines[rule + 1 :] if line.strip()]
        blocks = ["\n".join(f"{lines[rule - 1][column]}: {row[column]}" for column in columns) for row in rows]
    return [
        {
            "DriverDesc": field(block, "Name"),
            "MatchingDeviceId": f"{field(block, 'PNPDeviceID')} {field(block, 'VideoProcessor')}",
            "DriverVersion": field(block, "DriverVersion"),
        }
        for block in blocks
    ]


def amd_gpus(adapters: Sequence[Adapter]) -> list[Gpu]:
    """The list may also hold virtual adapters and those of other vendors."""
    gpus = []
    for adapter in adapters:
        name = " ".join(printable(str(adapter.get("DriverDesc") or "")).split())
        hardware = str(adapter.get("MatchingDeviceId") or "").lower()
        by_name = "\\" not in hardware and re.search(r"\b(?:AMD|Radeon)\b", name)
        if not ("ven_1002" in hardware or by_name):
            continue
        device = re.search(r"(?:dev_|\(0x)([0-9a-f]{4})", hardware)
        memory = adapter.get(_MEMORY)
        gpus.append(
            Gpu(
                gfx=None,
                name=name or None,
                memory_bytes=memory if isinstance(memory, int) and memory > 0 else None,
                source="adapter",
                device_id=device[1] if device else None,
                driver_store=_number(adapter.get("DriverVersion")),
                driver_package=_number(adapter.get("ReleaseVersion")),
                driver_release=_number(adapter.get("RadeonSoftwareVersion")),
            )
        )
    return [identified(gpu) for gpu in gpus]


def _number(value: object) -> str | None:
    found = re.match(r"[0-9]{1,6}(?:\.[0-9]{1,6}){1,4}", str(value))
    return found[0] if found else None


def merged(listed: Sequence[Gpu], adapters: Sequence[Gpu]) -> list[Gpu]:
    """The listed GPUs, in order and with what their adapters add; then the adapters that were not listed."""
    rest = list(adapters)
    gpus = []
    for gpu in listed:
        name = " ".join((gpu.name or "").split())
        twins = [each for each in rest if each.name == name] or [
            each for each in rest if gpu.gfx and each.gfx == gpu.gfx
        ]
        if not twins:
            gpus.append(gpu)
            continue
        rest.remove(twins[0])
        kept = ("memory_bytes", "device_id", "driver_store", "driver_package", "driver_release")
        gpus.append(replace(gpu, **{key: getattr(gpu, key) or getattr(twins[0], key) for key in kept}))
    return gpus + rest
