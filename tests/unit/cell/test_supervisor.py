"""What the supervisor makes of a worker that cannot be killed, and of the dtype in which a check ended."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from rocm_matrix.cell.supervise.supervisor import GpuLost, Supervisor
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.probe.registry import CHECKS
from rocm_matrix.util import process
from support import ROOT
from support.real_torch import planted


@pytest.fixture
def supervisor(tmp_path):
    """A supervisor of the stand-in torch, whose device stops answering once the file `dead` exists."""
    shutil.copy(ROOT / "tests/support/standin_torch.py", tmp_path / "torch.py")
    faults = {"device": "assert not os.path.exists('dead')"}
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "STANDIN_FAULTS": json.dumps(faults)}
    with contextlib.closing(Supervisor(Path(sys.executable), env, tmp_path, 60)) as made:
        yield made


@pytest.fixture
def unkillable(monkeypatch):
    kill = process.Child.kill

    def report_a_survivor(child):
        kill(child)
        return False

    monkeypatch.setattr(process.Child, "kill", report_a_survivor)


def test_a_worker_that_cannot_be_killed_does_not_cost_a_gpu_that_still_answers(supervisor, unkillable):
    supervisor.require_device()
    supervisor.release_device()
    assert supervisor.unkillable_workers > 0
    assert supervisor.run(CHECKS["numpy"]).outcome == "passed"


def test_after_such_a_worker_the_gpu_is_asked_in_a_new_process(supervisor, unkillable):
    supervisor.require_device()
    Path("dead").touch()
    with pytest.raises(GpuLost, match="in a new process"):
        supervisor.release_device()


def test_the_same_holds_for_a_worker_with_settings_of_its_own(supervisor, unkillable):
    def use_own_worker():
        with supervisor.with_own_worker({"SWITCH": "1"}) as own:
            own.require_device()
            Path("dead").touch()

    with pytest.raises(GpuLost, match="in a new process"):
        use_own_worker()


def test_a_worker_that_was_started_early_confirms_the_device_before_its_first_check(supervisor):
    Path("dead").touch()
    supervisor.start("torch", "no_such_module")
    assert supervisor.run(CHECKS["numpy"]).outcome == "raised"


@pytest.mark.slow
def test_a_crash_is_traced_to_the_dtype_that_a_mixed_check_was_using(torch_env, tmp_path):
    crash = "lambda result: os.abort() if result.dtype == torch.bfloat16 else result"
    env = {**os.environ, **planted(f"spoil('attention[default]', F, 'scaled_dot_product_attention', {crash})")}
    with contextlib.closing(Supervisor(torch_env, env, tmp_path, 120)) as supervisor:
        supervisor.configure(CheckContext("cpu", native_bfloat16=False), env)
        reply = supervisor.run(CHECKS["attention[default]"])
    assert reply.outcome == "crashed"
    assert reply.dtype == "bfloat16"
