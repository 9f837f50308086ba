"""Wheels that install, but are not the build that their names promise."""

import pytest

from support import checks, on_linux, statuses
from support import replica as at
from support import standins as make
from support.channels import SET_72, install_system_rocm, one_cell

pytestmark = on_linux


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"hip": None}, "not a ROCm build but a CPU build"),
        ({"hip": None, "cuda": "13.0"}, "not a ROCm build but a CUDA"),
        ({"imports_as": "2.9.1+rocm7.1.1.git351ff442"}, "differs from the lock"),
        ({"code": "raise ImportError('libatomic.so.1: cannot open shared object file')"}, "import torch: ImportError"),
    ],
)
def test_another_build_under_a_rocm_name_fails_the_tag(replica, gpus, fault, said):
    gpus("gfx1151")
    install_system_rocm()
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72, **fault))
    cell = one_cell("run", "7.2", "stable", exit_code=1)
    tag = checks(cell)["tag"]
    assert tag["status"] == "failed"
    assert said in tag["message"]
    assert tag["diagnosis"]["kind"] != "unknown"
    assert statuses(cell)["gemm[float16]"] == "skipped"


def test_a_torchvision_that_does_not_import_fails_the_tag(replica, gpus):
    gpus("gfx1151")
    install_system_rocm()
    body = {"torchvision/__init__.py": "raise RuntimeError('operator torchvision::nms does not exist')"}
    files = [*make.plain_set(*SET_72), make.wheel("torchvision", SET_72[1], body, tag=make.native())]
    replica.publish(at.RADEON.format("7.2"), files)
    assert checks(one_cell("run", "7.2", "stable", exit_code=1))["tag"]["diagnosis"]["kind"] == "version-mismatch"
