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
#: Its one stored line is also that of a failed attention kernel.
NEEDS_ITS_TRACEBACK = "conv-1x1-invalid-argument"
FALLBACK = "Warning: Attempting to use hipBLASLt on an unsupported architecture! Overriding blas backend to hipblas"
NO_TRITON = "WARNING [ops.py:12] Using the slow path, since ModuleNotFoundError: No module named 'triton'"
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
    every = reports("failures.jsonl") + reports("failures-2.jsonl") + reports("failures-3.jsonl")
    with_output = [report for report in every if report["output"] and report["kind"] != "healthy"]
    telling = [report for report in with_output if not report["output"].strip().startswith(NO_SIGN)]
    return [report for report in telling if report["id"] != NEEDS_ITS_TRACEBACK]


def boxed(text):
    return "\n".join(f"\u2502 \x1b[1;31m{line}\x1b[0m \u2502" for line in textwrap.wrap(text, 40))


def cut(text):
    return "\r\n".join(text[start : start + 17] for start in range(0, len(text), 17))


@pytest.mark.parametrize("shape", [str, boxed, cut])
def test_public_reports_get_their_kind_among_the_first_three(shape):
    missed = [report["id"] for report in telling_reports() if report["kind"] not in kinds(shape(report["output"]))[:3]]
    assert missed == []


def test_public_healthy_logs_raise_no_alarm():
    every = reports("failures-2.jsonl") + reports("failures-3.jsonl")
    assert [kinds(report["output"]) for report in every if report["kind"] == "healthy"] == [[]] * 6


def test_public_reports_get_the_fix_that_solved_their_thread():
    solved_by = {
        "hip-illegal-state-on-old-wheels": "another release",
        "launcher-points-rocblas-at-missing-folder": "Unset ROCBLAS_TENSILE_LIBPATH and HIPBLASLT_TENSILE_LIBPATH",
        "clip-invalid-argument-on-nightly": "go back to the last stable release",
        "triton-cannot-see-torchs-memory": "Upgrade triton-windows",
        "vae-attention-invalid-argument-7-14-1": "Go back to 7.14.0",
        "flash-attn-needs-distributed": "Upgrade flash-attn",
        "bad-alloc-from-other-torchaudio": "torchaudio",
        "page-fault-in-lora-backward": "PYTORCH_NO_HIP_MEMORY_CACHING=1",
        "hipblaslt-not-supported": "TORCH_BLAS_PREFER_HIPBLASLT=0",
        "sageattention-pipeliner-crash": "num_stages=1",
        "container-has-cuda-torch": "ROCm image",
        NEEDS_ITS_TRACEBACK: ".contiguous()",
        "installer-took-neighbouring-device-package": "confirms that target",
    }
    outputs = {report["id"]: report["output"] for report in reports("failures-3.jsonl")}
    assert [name for name, words in solved_by.items() if words not in diagnose(outputs[name])[0].fix] == []


@pytest.mark.parametrize(
    ("shown", "is_linked", "leads"),
    [
        ("pytorch version: 2.12.0+rocm7.14.1\nAMD arch: gfx1200", True, True),
        ("Using torch 2.12.0+rocm10.0.0.", True, True),
        ("ROCm 7.14.1 on an AMD Radeon RX 9070 XT", True, True),
        ("", True, False),
        ("pytorch version: 2.12.0+rocm7.14.0", False, False),
        ("pytorch version: 2.12.0+rocm7.14.1\nDevice: AMD Radeon RX 6600", False, False),
        ("pytorch version: 2.12.0+rocm7.14.1\nbuilt for gfx1030", False, False),
    ],
)
def test_a_known_bug_leads_only_where_the_log_shows_its_build(shown, is_linked, leads):
    cause = diagnose(f"{shown}\ntorch.AcceleratorError: CUDA error: invalid argument")[0]
    assert bool(cause.known_bug) == is_linked
    assert cause.fix.startswith("Go back to 7.14.0.") == leads


def test_a_bare_crash_gets_a_known_bug_only_with_both_build_and_target():
    crash = "torch==2.13.0a0+rocm7.14.0a20260612\nSegmentation fault (core dumped)"
    assert diagnose(crash)[0].known_bug is None
    assert "7.14.0a20260608" in diagnose(f"gfx1151\n{crash}")[0].fix


@pytest.mark.parametrize(("release", "is_own"), [("7.1", True), ("7.2", False)])
def test_a_fix_can_be_for_one_release_and_target(release, is_own):
    log = f"pytorch version: 2.9.1+rocm{release}\nAMD arch: gfx1201\nMemory access fault by GPU node-1 (core dumped)"
    assert diagnose(log)[0].fix.startswith("Move on to ROCm 7.2") == is_own


@pytest.mark.parametrize(
    ("log", "first"),
    [
        (NO_TRITON, "triton-failure"),
        (f"{NO_TRITON}\nINFO Loading weights", None),
        (f"{NO_TRITON}\nPrompt executed in 3.2 seconds", None),
        (f"{NO_TRITON}\nSegmentation fault", "runtime-crash"),
        (f"{NO_TRITON}\nKeyError: 3\nINFO Shutting down", "triton-failure"),
        ("[INFO] ModuleNotFoundError: No module named 'triton'\n[INFO] Done", "triton-failure"),
        ("WARNING /site-packages/vllm/_C.so: undefined symbol: _ZN3c10\nINFO Loading weights", "version-mismatch"),
        ("INFO step 7 loss: nan\nINFO saved", "wrong-result"),
        ("WARNING worker received SIGSEGV\nINFO restarting", "runtime-crash"),
        ("INFO the program ended with exit code 1", "unknown"),
    ],
)
def test_a_warning_counts_by_what_follows_it(log, first):
    assert next(iter(kinds(log)), None) == first


def test_the_manual_gives_the_counts_and_every_kind():
    figures = (ROOT / "docs/performance.md").read_text("utf-8")
    manual = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    telling = telling_reports()
    first = sum(kinds(report["output"])[0] == report["kind"] for report in telling)
    assert f"all {len(telling)} get their kind among the first three, and {first} get it first" in figures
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
        ("line 543, in _conv_forward\nRuntimeError: HIP error: invalid argument", "miopen-compile"),
        ("AttributeError: '_OpNamespace' '_c10d_functional' object has no attribute 'wait'", "distributed-failure"),
        ("HSA_OVERRIDE_GFX_VERSION=11.0.0 python main.py\nSegmentation fault", "gfx-override"),
        ("ring0 page1 timeout", "gpu-fault"),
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
