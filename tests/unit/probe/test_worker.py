"""The worker's own steps, and the list of checks."""

import os
import subprocess
import sys
from types import SimpleNamespace

from rocm_matrix.probe import worker
from rocm_matrix.probe.accuracy import worst
from rocm_matrix.probe.registry import CHECKS
from support import child_env


class CudaWithAmdsmi:
    """amdsmi counts three GPUs and HIP two, and torch asks amdsmi until it is initialised."""

    count = 3

    def is_available(self):
        return True

    def init(self):
        self.count = 2

    def device_count(self):
        return self.count

    def get_device_properties(self, index):
        self.init()
        assert index < self.count, "Invalid device id"
        return SimpleNamespace(name="GPU", gcnArchName="gfx1100")


def test_the_gpus_are_counted_by_hip_and_not_by_amdsmi(monkeypatch):
    torch = SimpleNamespace(cuda=CudaWithAmdsmi(), version=SimpleNamespace(hip="7.2"))
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert [device["index"] for device in worker._devices()["devices"]] == [0, 1]


def test_the_unsynchronized_exit_is_left_to_the_full_suite_on_windows_alone():
    assert CHECKS["exit[unsynchronized]"].suite == ("full" if os.name == "nt" else "default")
    code = (
        "import importlib, sys\n"
        "from rocm_matrix.probe import checks, registry\n"
        "sys.platform = 'win32'\n"
        "importlib.reload(checks.process_exit)\n"
        "print(registry.CHECKS['exit[unsynchronized]'].suite)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=child_env(), encoding="utf-8").strip() == "full"


def test_the_worst_case_is_the_one_nearest_to_its_own_limit():
    cases = [{"error": 0.009, "limit": 0.01}, {"error": 0.02, "limit": 0.06}]
    assert worst(cases) == {"error": 0.009, "limit": 0.01}
