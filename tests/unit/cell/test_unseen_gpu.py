"""The evidence that decides whether an unseen GPU is the wheels' fault."""

import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_matrix.cell import unseen_gpu
from rocm_matrix.cell.unseen_gpu import record_seen
from rocm_matrix.results.host import Finding, Gpu, Host
from rocm_matrix.results.types import CellResult, Check, Device, Results

CACHE = Path("cache")
HOST = Host(name="pc", os="linux", kernel="6.18.7", kfd="ok", gpus=(Gpu(gfx="gfx1100", source="kfd"),))
DEVICE = Device(gfx="gfx1100", name="GPU")


def result(torch, run="today", host=HOST, **more):
    point = {"id": torch, "rocm": "7.14", "channel": "nightly", "gfx": "gfx1100", "os": "linux", "python": "3.12"}
    return CellResult(**point, status="error", packages={"torch": torch}, host=host, run=run, **more)


def sees(torch, **more):
    record_seen(result(torch, device=DEVICE, **more), CACHE)


def misses(torch, **more):
    return unseen_gpu.describe(result(torch, **more), [], CACHE)


def test_without_evidence_it_is_an_error():
    assert misses("new").status == "error"


@pytest.mark.parametrize("run", ["today", "an hour ago"])
def test_another_set_that_sees_the_gpu_is_evidence(run):
    sees("other", run=run)
    check = misses("new")
    assert check.status == "failed"
    assert "torch other sees this GPU" in check.diagnosis.cause


@pytest.mark.parametrize("change", [{"name": "another"}, {"kernel": "6.19.0"}, {"env": {"LD_LIBRARY_PATH": "/x"}}])
def test_a_sighting_on_another_or_a_changed_host_is_no_evidence(change):
    sees("other", host=replace(HOST, **change))
    assert misses("new").status == "error"


def test_last_nights_sighting_is_no_evidence(monkeypatch):
    sees("other", run="last night")
    a_day_later = time.time() + 24 * 3600
    monkeypatch.setattr(time, "time", lambda: a_day_later)
    assert misses("new").status == "error"


def test_the_same_wheels_having_seen_it_outweighs_another_set():
    sees("same", run="last night")
    sees("other")
    assert misses("same").status == "error"


def test_a_set_that_left_the_gpu_dead_is_no_evidence():
    sees("sound")
    sees("other", checks=(Check(name="device[recovery]", status="error"),))
    assert misses("new").status == "error"


def test_blame_is_withdrawn_when_the_witness_then_misses_the_gpu_too():
    sees("other", run="an hour ago")
    blamed = replace(result("new", checks=(misses("new"),)), status="failed")
    misses("other")
    (settled,) = unseen_gpu.settled(Results(schema=1, cells=(blamed,)), Path("out"), CACHE).cells
    assert blamed.checks[0].status == "failed"
    assert settled.status == "error"


def test_a_damaged_sighting_is_no_evidence():
    sees("other")
    (path,) = CACHE.rglob("*.json")
    path.write_text("{", "utf-8")
    assert misses("new").status == "error"


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"env": {"HIP_VISIBLE_DEVICES": "1"}}, "Set HIP_VISIBLE_DEVICES=0."),
        ({"env": {"ROCR_VISIBLE_DEVICES": "GPU-1234"}}, "Unset the variables."),
        ({"wsl": True}, "librocdxg"),
        ({"findings": (Finding(kind="windows-driver", message="Old.", fix="Install 26.1.1."),)}, "Install 26.1.1."),
    ],
)
def test_what_the_host_explains_is_never_the_wheels_fault(change, advice):
    host = replace(HOST, **change)
    sees("other", host=host)
    check = misses("new", host=host)
    assert check.status == "error"
    assert advice in check.diagnosis.fix
