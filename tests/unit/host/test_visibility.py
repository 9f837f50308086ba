"""Which GPUs a process gets. Each case is checked on this project's rules, and on the real HIP runtime."""

import pytest

from rocm_matrix.environment import startup_hook
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.host.visibility import VISIBILITY, override_target, visible_gpus
from rocm_matrix.results.settings import chooses_device
from support import on_linux, virtual_gpus
from support.virtual_gpus import uuid

pytestmark = on_linux

HIP = "HIP_VISIBLE_DEVICES"
CUDA = "CUDA_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
#: The host's GPUs, each as its PCI bus and its target.
A, B, C = (1, "gfx1036"), (2, "gfx1100"), (3, "gfx1031")

WITH_ALL_RENDER_NODES = [
    ({}, [A, B, C]),
    ({HIP: "2,0"}, [C, A]),
    ({HIP: "1,1,2"}, [B, C]),
    ({HIP: "1, 2"}, [B]),
    ({HIP: "1,7,2"}, [B]),
    ({HIP: "01"}, []),
    ({HIP: "-1"}, []),
    ({HIP: f"{uuid(3)},1"}, [C, B]),
    ({HIP: uuid(2).upper()}, []),
    ({HIP: "", CUDA: "1"}, []),
    ({HIP: "2", CUDA: "1"}, [C]),
    ({CUDA: "2"}, [C]),
    ({CUDA: ""}, []),
    ({"GPU_DEVICE_ORDINAL": "1"}, [A, B, C]),
    ({ROCR: "1,1,2"}, [B]),
    ({ROCR: "1, 02,"}, [B, C]),
    ({ROCR: "1,,2"}, []),
    ({ROCR: ""}, []),
    ({ROCR: uuid(2).upper()[:9]}, [B]),
    ({ROCR: "GPU-abc"}, []),
    ({ROCR: "2,1", HIP: "1"}, [B]),
    ({ROCR: "1", HIP: "1"}, []),
    ({OVERRIDE: " 10.3.0"}, [(1, "gfx1030"), (2, "gfx1030"), (3, "gfx1030")]),
    ({OVERRIDE: "9.0.10", HIP: "1"}, [(2, "gfx90a")]),
    *[({OVERRIDE: value}, []) for value in ("", "gfx1030", "11.0", "9.0.a", "11.0.9", "10.3.0 ")],
    ({f"{OVERRIDE}_3": "10.3.0"}, [A, B, (3, "gfx1030")]),
    ({f"{OVERRIDE}_3": "10.3.0", OVERRIDE: "11.0.1"}, [(1, "gfx1101"), (2, "gfx1101"), (3, "gfx1030")]),
    ({f"{OVERRIDE}_3": "ten", ROCR: "1"}, []),
    ({f"{OVERRIDE}_1": "11.0.9", HIP: "1"}, [C]),
    ({f"{OVERRIDE}_0": "ten"}, [A, B, C]),
]
WITHOUT_THE_FIRST_RENDER_NODE = [
    ({}, [B, C]),
    ({ROCR: "0"}, [B]),
    ({HIP: "1"}, [C]),
    ({f"{OVERRIDE}_2": "10.3.0"}, [B, (3, "gfx1030")]),
]
CASES = [
    *[pytest.param(env, True, expected, id=str(env)) for env, expected in WITH_ALL_RENDER_NODES],
    *[pytest.param(env, False, expected, id=f"container {env}") for env, expected in WITHOUT_THE_FIRST_RENDER_NODE],
]


def test_the_lists_that_cannot_import_this_one_agree_with_it():
    assert set(startup_hook.GPU_CHOICE) == set(VISIBILITY)  # That file runs alone in the user's environment.
    assert all(map(chooses_device, VISIBILITY))


def make_host(root, has_all_render_nodes):
    virtual_gpus.make_host(root, "gfx1036", "gfx1100", "gfx1031")
    if not has_all_render_nodes:
        (root / "dev/dri/renderD128").unlink()


@pytest.mark.parametrize(("env", "has_all_render_nodes", "expected"), CASES)
def test_our_rules(root, env, has_all_render_nodes, expected):
    make_host(root, has_all_render_nodes)
    visible = visible_gpus(detect_gpus(), env)
    buses = [int(gpu.pci.split(":")[1]) for gpu in visible]
    targets = [override_target(env, gpu) or gpu.gfx for gpu in visible]
    assert list(zip(buses, targets, strict=True)) == expected


@pytest.mark.parametrize(("env", "has_all_render_nodes", "expected"), CASES)
def test_the_real_runtime(hip_runtime, root, env, has_all_render_nodes, expected):
    make_host(root, has_all_render_nodes)
    assert virtual_gpus.hip_devices(hip_runtime | {"FAKE_KFD": str(root)} | env) == expected
