"""What `check --env` says of the add-ons in an environment."""

import venv
import zipfile
from pathlib import Path

from support import PYTHON, checks, cli, on_linux, only_cell, standins
from support.binaries import fat_library

pytestmark = on_linux
TORCH = "2.9.1+rocm7.2.0"
SILENT_FALLBACK = "import logging; logging.error('bitsandbytes library load error: Configured ROCm binary not found')"


def environment(*wheels):
    venv.create("env")
    for path in standins.write("wheels", [standins.torch(TORCH), *wheels]).iterdir():
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(Path("env/lib", f"python{PYTHON}", "site-packages"))
            record = "".join(f"{name},,\n" for name in wheel.namelist())
            folder = next(name for name in wheel.namelist() if name.endswith("/METADATA")).rpartition("/")[0]
        Path("env/lib", f"python{PYTHON}", "site-packages", folder, "RECORD").write_text(record, "utf-8")


def test_each_addon_is_judged_and_only_warns(gpus):
    gpus("gfx1151")
    cuda_build = {"xformers/ops.py": "", "xformers/_C.so": fat_library() + b"libcudart.so.12"}
    other_gpu = {"flash_attn/__init__.py": "import os; os.abort()", "flash_attn_2_cuda.so": fat_library("gfx942")}
    fitting = {"torchcodec/decoders.py": "", "torchcodec/core.so": fat_library("gfx11-generic")}
    environment(
        standins.wheel("bitsandbytes", "0.49.2", {"bitsandbytes/__init__.py": SILENT_FALLBACK}),
        standins.wheel("xformers", "0.0.30", cuda_build, requires=["torch==2.7.0"]),
        standins.wheel("flash-attn", "2.8.3+rocmtorch2.8", other_gpu),
        standins.wheel("sageattention", "2.2.0", {"sageattention/__init__.py": "import _qattn_sm80"}),
        standins.wheel("torchcodec", "0.9.0", fitting, requires=["torch==2.9.1"]),
    )
    ended = cli("check", "--env", "env", "--suite", "smoke", "--data", "generated")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    recorded = checks(only_cell())
    assert recorded["addon[torchcodec]"]["status"] == "passed"
    expected = {
        "bitsandbytes": ["GPU code did not load"],
        "xformers": ["needs torch==2.7.0", "is built for CUDA"],
        "flash-attn": ["built with torch 2.8", "no code for gfx1151, only for gfx942", "crashed with SIGABRT"],
        "sageattention": ["does not import"],
    }
    for name, problems in expected.items():
        check = recorded[f"addon[{name}]"]
        assert check["status"] == "warning"
        assert [problem for problem in problems if problem not in check["message"]] == []
    assert "-DBNB_ROCM_ARCH=gfx1151" in recorded["addon[bitsandbytes]"]["diagnosis"]["fix"]


def with_kernels(ending):
    """Return the text of a module whose kernels end like this. tests/planted runs real ones."""
    return f"""
import os, sys
from rocm_matrix_probe.outcomes import TooSlow, Wrong

def run(context):
    assert context.device == "cuda"
    {ending}

worker = sys.modules["rocm_matrix_probe.worker"]
worker._STEPS["addon"] = lambda name, context: run(worker.CheckContext(**context))
"""


def test_kernels_that_are_wrong_slow_or_crash_warn_and_do_not_affect_the_next_addon(gpus):
    gpus("gfx1151")
    endings = {
        ("bitsandbytes", "bitsandbytes/__init__.py"): "raise Wrong('wrong values: Linear4bit')",
        ("xformers", "xformers/ops.py"): "os.abort()",
        ("flash-attn", "flash_attn/__init__.py"): "raise TooSlow('slow: its backward pass')",
        ("sageattention", "sageattention/__init__.py"): "return {}",
    }
    environment(
        *[standins.wheel(name, "1.0", {file: with_kernels(ending)}) for (name, file), ending in endings.items()]
    )
    ended = cli("check", "--env", "env", "--suite", "smoke", "--data", "generated")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    wrong, crashed, slow, right = (checks(only_cell())[f"addon[{name}]"] for name, _ in endings)
    assert (wrong["status"], wrong["message"]) == ("warning", "bitsandbytes 1.0: wrong values: Linear4bit")
    assert "Upgrade bitsandbytes" in wrong["diagnosis"]["fix"]
    assert crashed["status"] == "warning"
    assert "SIGABRT" in crashed["message"]
    assert slow["warning_reason"] == "slow"
    assert right["status"] == "passed"
    assert "give the right values" in right["message"]
