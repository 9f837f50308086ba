"""The rule for targets that only emulate bfloat16."""

import pytest

from rocm_matrix.cell import bfloat16
from rocm_matrix.cell.suite import CHECKS
from rocm_matrix.cell.supervise.replies import Reply, as_check


@pytest.mark.parametrize("gfx", ["gfx803", "gfx900", "gfx906", "gfx90c", "gfx1010", "gfx1030", "gfx1036"])
def test_targets_without_bfloat16(gfx):
    assert not bfloat16.is_native(gfx)


@pytest.mark.parametrize("gfx", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "cuda", "cpu"])
def test_targets_with_bfloat16(gfx):
    assert bfloat16.is_native(gfx)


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
    assert as_check(name, bfloat16.excuse(reply, CHECKS[name], gfx)).status == status
