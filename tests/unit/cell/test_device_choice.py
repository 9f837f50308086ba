"""Picking a cell's devices among those that torch lists, and the variables that show them."""

import pytest

from rocm_matrix.cell.supervise import devices
from rocm_matrix.cell.supervise.devices import gpu_choice, showing_only
from rocm_matrix.results.host import Gpu, Host
from rocm_matrix.results.types import Device
from support import on_linux

HIP = "HIP_VISIBLE_DEVICES"
CUDA = "CUDA_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
GPUS = (
    Gpu(gfx="gfx1036", integrated=True, source="kfd", pci="00:01:00"),
    Gpu(gfx="gfx1030", integrated=False, source="kfd", pci="00:02:00"),
)


def device(index, gfx="gfx1030", identity=None):
    return Device(gfx=gfx, name=f"GPU {index}", index=index, identity=identity)


@pytest.mark.parametrize(
    ("env", "index", "entry"),
    [({}, 1, "1"), ({HIP: "1,1,2"}, 1, "2"), ({HIP: "2,0", CUDA: "0,2"}, 0, "2"), ({ROCR: "0,2"}, 1, "1")],
)
def test_narrowing_counts_within_the_list_that_hip_goes_by(env, index, entry):
    assert showing_only([device(index)], env) == env | {HIP: entry, CUDA: entry}


@pytest.mark.parametrize(
    ("env", "indexes", "gpus", "expected"),
    [
        ({}, [1], GPUS, {HIP: "1"}),
        ({}, [1, 2], (*GPUS, GPUS[1]), {HIP: "1,2"}),
        ({}, [0], GPUS[::-1], {}),
        ({HIP: "1"}, [0], GPUS, {HIP: "1"}),
        ({ROCR: "1"}, [0], GPUS, {ROCR: "1"}),
        ({CUDA: "0,1"}, [1], GPUS, {CUDA: "1"}),
        ({HIP: "1"}, [0], (GPUS[1], GPUS[1]), {}),
    ],
)
def test_the_choice_is_what_a_fresh_shell_needs(env, indexes, gpus, expected):
    assert gpu_choice([device(index) for index in indexes], env, gpus, "gfx1030") == expected


@on_linux
@pytest.mark.parametrize("identities", [("00:01:00", "00:02:00 uuid"), (None, None)])
@pytest.mark.parametrize("gfx", ["gfx1030", devices.ANY])
def test_an_integrated_gpu_that_poses_as_the_target_is_not_taken_for_it(identities, gfx):
    host = Host(name="pc", os="linux", gpus=GPUS, env={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})
    listed = [device(index, identity=identity) for index, identity in enumerate(identities)]
    assert devices.matching(listed, gfx, None, host) == listed[1:]
