"""Ask the real HIP runtime for its devices. As a script, it prints their PCI buses and targets as JSON.

With `--properties`, it prints all that `get_device_properties` gives.
Its `device_count` and `get_device_properties` also serve a stand-in torch as `torch.cuda`.
"""

import ctypes
import functools
import json
import os
import re
import sys
from types import SimpleNamespace

#: More than a hipDeviceProp_t takes.
PROPERTIES_BYTES = 4096
#: Values of hipDeviceAttribute_t, by torch's names for them.
ATTRIBUTES = {"is_integrated": 16, "multi_processor_count": 63, "warp_size": 87}


@functools.cache
def runtime():
    return ctypes.CDLL(os.environ["TESTS_HIP_LIBRARY"])


def device_count():
    count = ctypes.c_int(0)
    runtime().hipGetDeviceCount(ctypes.byref(count))
    return count.value


def is_available():
    return device_count() > 0


def get_device_properties(index):
    properties = ctypes.create_string_buffer(PROPERTIES_BYTES)
    assert runtime().hipGetDevicePropertiesR0600(properties, index) == 0
    address = ctypes.create_string_buffer(64)
    assert runtime().hipDeviceGetPCIBusId(address, len(address), index) == 0
    domain, bus, device, _ = (int(part, 16) for part in re.split(rb"[:.]", address.value))
    return SimpleNamespace(
        name=properties.value.decode(),
        gcnArchName=re.search(rb"gfx[0-9a-f]+", properties.raw)[0].decode(),
        pci_domain_id=domain,
        pci_bus_id=bus,
        pci_device_id=device,
        total_memory=_total_memory(index),
        **{name: _attribute(number, index) for name, number in ATTRIBUTES.items()},
    )


def _total_memory(index):
    size = ctypes.c_size_t()
    assert runtime().hipDeviceTotalMem(ctypes.byref(size), index) == 0
    return size.value


def _attribute(number, index):
    value = ctypes.c_int()
    assert runtime().hipDeviceGetAttribute(ctypes.byref(value), number, index) == 0
    return value.value


if __name__ == "__main__":
    devices = [get_device_properties(index) for index in range(device_count())]
    if "--properties" in sys.argv:
        print(json.dumps([vars(device) for device in devices]))
    else:
        print(json.dumps([[device.pci_bus_id, device.gcnArchName] for device in devices]))
