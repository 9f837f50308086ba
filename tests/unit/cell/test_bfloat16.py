"""The rule for targets that only emulate bfloat16."""

import pytest

from rocm_matrix.cell.device_run import has_native_bfloat16
from rocm_matrix.cell.stages.checks import _excuse_bfloat16
from rocm_matrix.cell.supervise.worker import Reply, as_check
from rocm_matrix.probe.registry import CHECKS


@pytest.mark.parametrize("gfx", ["gfx803", "gfx900", "gfx906", "gfx90c", "gfx1010", "gfx1030", "gfx1036"])
def test_targets_without_bfloat16(gfx):
    assert not has_native_bfloat16(gfx)


@pytest.mark.parametrize("gfx", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "cuda", "cpu"])
def test_targets_with_bfloat16(gfx):
    assert has_native_bfloat16(gfx)


@pytest.mark.parametrize(
    ("name", "reply", "gfx", "status"),
    [
        ("gemm[bfloat16]", Reply("raised"), "gfx1030", "warning"),
        ("gemm[bfloat16]", Reply("crashed"), "gfx906", "warning"),
        ("gemm[bfloat16]", Reply("hung"), "gfx1030", "warning"),
        ("gemm[bfloat16]", Reply("wrong", dtype="bfloat16"), "gfx1030", "failed"),
        ("gemm[bfloat16]", Reply("memory"), "gfx1030", "error"),
        ("gemm[bfloat16]", Reply("raised"), "gfx1100", "failed"),
        ("gemm[float16]", Reply("raised"), "gfx1030", "failed"),
        ("attention[default]", Reply("crashed", dtype="bfloat16"), "gfx1030", "warning"),
        ("attention[default]", Reply("crashed", dtype="float16"), "gfx1030", "failed"),
    ],
)
def test_only_failing_to_run_emulated_bfloat16_is_excused(name, reply, gfx, status):
    assert as_check(name, _excuse_bfloat16(reply, CHECKS[name], gfx)).status == status
