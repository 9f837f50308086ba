"""The ROCm-like torch itself: it must choose kernels as a ROCm build does, and compute them right."""

import json
import os
import subprocess

import pytest

from support.rocm_like import HERE, Host

pytestmark = pytest.mark.slow


def test_it_computes_what_the_cpu_does_through_miopens_operators_on_the_chosen_gpu(rocm_like):
    host = Host("gfx1201", compute_units=8, memory=3 << 30)
    python = rocm_like.make_venv("env", host)
    printed = subprocess.check_output([python, "-I", HERE / "tour.py"], env=os.environ | host.write("sysroot"))
    seen = json.loads(printed)
    of_miopen = {f"miopen_{name}" for name in ("batch_norm", "batch_norm_backward", "rnn", "rnn_backward", "ctc_loss")}
    assert of_miopen | {"_scaled_dot_product_flash_attention", "native_batch_norm"} <= set(seen["operators"])
    assert seen["torch"].endswith("+rocm7.14.0")
    # On RDNA, HIP counts pairs of compute units.
    gpu = seen["gpu"]
    assert (gpu["gcnArchName"], gpu["multi_processor_count"], gpu["total_memory"]) == ("gfx1201", 4, 3 << 30)
