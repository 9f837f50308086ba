import os
import sys

import pytest

from rocm_matrix import process
from rocm_matrix.cell.suite import select_checks
from rocm_matrix.cell.supervise.supervisor import GpuLost, Supervisor
from rocm_matrix.probe.registry import CHECKS


@pytest.mark.parametrize(
    ("status", "said"),
    [(-11, "SIGSEGV"), (-1073741819, "0xC0000005"), (3221225477, "0xC0000005"), (3, "status 3"), (None, "within 5 s")],
)
def test_how_a_process_ended(status, said):
    assert said in process.describe_end(status, 5)


def test_a_flood_keeps_its_start_and_its_end():
    code = "print('first'); print('x' * 20_000_000); print('last')"
    words = process.run([sys.executable, "-c", code], os.environ, timeout=60).output.split()
    assert (words[0], words[-1], sum(map(len, words)) < 100_000) == ("first", "last", True)


def test_a_worker_that_cannot_be_killed_loses_the_gpu(tmp_path, monkeypatch):
    kill = process.Child.kill
    monkeypatch.setattr(process.Child, "kill", lambda self: kill(self) and False)
    supervisor = Supervisor(sys.executable, os.environ, tmp_path, 60)
    assert supervisor.ask("import", name="json").outcome == "passed"
    with pytest.raises(GpuLost, match="cannot be killed"):
        supervisor.close()


def test_the_checks_that_can_reset_a_display_are_only_in_full():
    def names(suite, *chosen):
        return {spec.name for spec in select_checks(suite, chosen)}

    assert {name.partition("[")[0] for name in names("smoke")} == {"gemm", "conv2d", "train"}
    assert all(any(mark in name for mark in ("tall", "vae", "512")) for name in names("full") - names("default"))
    assert names("smoke", "attention") < names("default")
    assert names("smoke", "conv2d[vae]") == {"conv2d[vae]"}
    assert list(CHECKS)[-3:] == ["exit", "exit[pinned-loader]", "exit[unsynchronized]"]
