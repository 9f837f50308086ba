"""The diagnosis of a log from anywhere."""

import json
import re
import textwrap

import pytest

from rocm_matrix.diagnosis.causes import diagnose
from rocm_matrix.diagnosis.signatures import load_addons, load_kinds, load_signatures
from support import ROOT, shared

#: Reports whose output is a plain measurement or a download line, which a working setup prints too.
NO_SIGN = ("Built rocm==", "Percentage of zeros", "3.1 TFLOPS")
FALLBACK = "Warning: Attempting to use hipBLASLt on an unsupported architecture! Overriding blas backend to hipblas"
CUDA_ADDON = """Traceback (most recent call last):
  File "/venv/lib/python3.12/site-packages/nunchaku/__init__.py", line 1, in <module>
  File "/venv/lib/python3.12/site-packages/torch/_ops.py", line 1350, in load_library
  File "/usr/lib/python3.12/ctypes/__init__.py", line 374, in __init__
OSError: libcudart.so.12: cannot open shared object file: No such file or directory"""


def kinds(text):
    return [cause.kind for cause in diagnose(text)]


def reports(name):
    return [json.loads(line) for line in shared(name).read_text("utf-8").splitlines()]


def telling_reports():
    every = reports("failures.jsonl") + reports("failures-2.jsonl")
    with_output = [report for report in every if report["output"] and report["kind"] != "healthy"]
    return [report for report in with_output if not report["output"].strip().startswith(NO_SIGN)]


def boxed(text):
    return "\n".join(f"\u2502 \x1b[1;31m{line}\x1b[0m \u2502" for line in textwrap.wrap(text, 40))


def cut(text):
    return "\r\n".join(text[start : start + 17] for start in range(0, len(text), 17))


@pytest.mark.parametrize("shape", [str, boxed, cut])
def test_public_reports_get_their_kind_among_the_first_three(shape):
    missed = [report["id"] for report in telling_reports() if report["kind"] not in kinds(shape(report["output"]))[:3]]
    assert missed == []


def test_public_healthy_logs_raise_no_alarm():
    healthy = [report["output"] for report in reports("failures-2.jsonl") if report["kind"] == "healthy"]
    assert [kinds(log) for log in healthy] == [[], [], []]


def test_the_manual_gives_the_counts_and_every_kind():
    manual = " ".join((ROOT / "docs/troubleshooting.md").read_text("utf-8").split())
    telling = telling_reports()
    first = sum(kinds(report["output"])[0] == report["kind"] for report in telling)
    assert f"all {len(telling)} get their kind among the first three, and {first} get it first" in manual
    assert [kind for kind in load_kinds() if f"`{kind}`" not in manual] == []


def test_every_kind_has_a_signature():
    named = {kind for signature in load_signatures().signatures for kind in signature.kinds}
    assert named == set(load_kinds()) - {"unknown"}


def test_signatures_name_known_addons_and_causes_that_can_be_told_apart():
    for signature in load_signatures().signatures:
        assert signature.phrases or signature.slow
        assert signature.addon in (None, *load_addons())
        if len(signature.kinds) > 1:
            assert all(load_kinds()[kind].tell for kind in signature.kinds)


def test_no_placeholder_reaches_the_reader():
    for signature in load_signatures().signatures:
        text = " ".join([*signature.phrases[:1], *signature.needs[:1]])
        spelled = re.sub(r"\{([^|}]*)[^}]*\}", r"\1", text).replace("#", "1")
        for cause in diagnose(spelled):
            assert not re.search(r"\$[a-z]", cause.cause + cause.fix)


@pytest.mark.parametrize(
    ("log", "wanted", "unwanted"),
    [
        ("Fedora 43\nImportError: libnuma.so.1: cannot open shared object file", "dnf install numactl-libs", "apt"),
        ("C:\\venv\\Lib\\site-packages\\torch\nHIP error: unspecified launch failure", "driver", "dmesg"),
        ("/venv/site-packages/torch\nmiopenStatusUnknownError", "~/.cache/miopen", "Visual Studio"),
        ("6.6.87-microsoft-standard-WSL2\nNo HIP GPUs are available", "HSA_ENABLE_DXG_DETECTION=1", "modprobe"),
        ("AMD arch: gfx1151\nhipErrorInvalidImage", "torch[device-gfx1151]", "gfxNNNN"),
        ("agent.cpp:1093] Found 0 rocprofiler agents and 2 HSA agents.", "ROCPROFILER_REGISTER_ENABLED=0", "driver"),
        (CUDA_ADDON, "ROCm build of nunchaku", "torchvision"),
        ("ImportError: /site-packages/flash_attn_2_cuda.so: undefined symbol: _ZN3c10", "flash-attn", "torchvision"),
    ],
)
def test_the_fix_is_for_the_logs_own_system_and_package(log, wanted, unwanted):
    fix = diagnose(log)[0].fix
    assert wanted in fix
    assert unwanted not in fix


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('OSError: [WinError 126] Modul nicht gefunden. Error loading "c10_hip.dll"', "missing-library"),
        ("ImportError: libstdc++.so.6: version `GLIBCXX_3.4.32' not found", "missing-library"),
        ("OSError: libtorchaudio.so: undefined symbol: _ZN2at4_ops", "version-mismatch"),
        ("OSError: libc10_cuda.so: cannot open shared object file", "wrong-torch-build"),
        ("AssertionError: Torch not compiled with CUDA enabled", "wrong-torch-build"),
        ("warning: The package `torch` does not have an extra named `device-gfx1151`", "device-package-missing"),
        ('rocblaslt error: Could not load "TensileLibrary_lazy_gfx1101.dat"', "hipblaslt-failure"),
        ("MIOpen Error: sqlite_db.cpp:1: Internal error while accessing SQLite database", "miopen-compile"),
        ("HW Exception by GPU node-2 (Agent handle: 0x1) reason :GPU Hang\nAborted (core dumped)", "gpu-fault"),
        ("error: Failed to unzip wheel: torch.whl", "download-failed"),
        ("step 7 loss: nan", "wrong-result"),
        ("Out of memory: Killed process 77 (python)", "killed"),
        ("RuntimeError: \"addmm_cuda\" not implemented for 'Float8_e4m3fn'", "op-unavailable"),
        ("Calling torch.geqrf on a CPU tensor requires compiling PyTorch with LAPACK.", "op-unavailable"),
        ("MIOpen Error: hipoc_kernel.cpp:106: Failed to launch kernel: invalid configuration argument", "launch-limit"),
        ("OutOfResources: out of resource: shared memory, Required: 81920, Hardware limit: 65536.", "launch-limit"),
        ("ValueError: Unsupported CUDA architecture: sm110", "addon-mismatch"),
        ("RuntimeError: Could not load libtorchcodec. Likely causes:", "addon-mismatch"),
        (
            "DLL load failed while importing _C: An Application Control policy has blocked this file.",
            "blocked-by-windows-policy",
        ),
        ("comfyui.service: Main process exited, code=dumped, status=11/SEGV", "runtime-crash"),
        ("comfyui.service: Main process exited, code=killed, status=9/KILL", "killed"),
        ("Python process exited with code 3221226356 and signal null", "runtime-crash"),
        ("Traceback (most recent call last):\n  File 'a.py'\nKeyError: 3", "unknown"),
        ("ERROR the widget broke", "unknown"),
        ("error: the widget broke", "unknown"),
    ],
)
def test_other_wordings(text, kind):
    assert kinds(text)[0] == kind


@pytest.mark.parametrize(
    "text",
    [
        "",
        FALLBACK,
        "/opt/amdgpu/share/libdrm/amdgpu.ids: No such file or directory",
        "UserWarning: Flash attention on current AMD GPU is still experimental.",
        "Successfully installed torch-2.9.1+rocm7.2.0 torchvision-0.24.0+rocm7.2.0 numpy-2.2.6",
        "PyTorch version: 2.9.1+rocm7.2.0\nCUDA used to build PyTorch: N/A\nIs CUDA available: True",
        "GPU available: True (cuda), used: True\nTPU available: False\nloss: 0.404 at step 403",
        "reference-cpu-linux-py3_12 passed with torch 2.9.1+cpu",
        "NCCL INFO NET/Plugin: librccl-net.so: cannot open shared object file: No such file or directory",
        "max error: 1e-6\nMax abs Error: 0.01\nerror: 0.0\n12 passed, 0 failed\nFAILED: 0\nLOG_LEVEL=ERROR",
        "Debug build: no\nPython 3.12.3\nCross build: no\nC compiler: gcc\nSlurm job 12 started",
        "Found comfy_kitchen backend triton: {'unavailable_reason': \"ImportError: No module named 'triton'\"}",
        "comfy-aimdo failed to load: Could not find module 'aimdo.dll' (or one of its dependencies).",
        "WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions.\nPrompt executed in 3.2 seconds",
        "WSL environment detected.\nName: gfx1201\nHSA_ENABLE_DXG_DETECTION=1",
        "Tiling is on, to avoid running out of memory. The worker ended with exit status 0.",
    ],
)
def test_healthy_text_gets_no_diagnosis(text):
    assert kinds(text) == []


def test_what_real_hosts_print():
    for path in shared("hosts").rglob("*.*"):
        if path.suffix != ".md" and path.is_file():
            found = kinds(path.read_text("utf-8"))
            assert bool(found) == path.name.startswith("error-"), path.name
            assert "unknown" not in found


def test_a_harmless_line_hides_no_real_one():
    assert kinds(f"{FALLBACK}\nRuntimeError: Attempting to use hipBLASLt on a unsupported architecture!") == [
        "hipblaslt-failure"
    ]
