import json
import random
import textwrap

import pytest

from rocm_matrix.diagnosis.causes import diagnose, diagnose_pieces, diagnosed, load_signatures
from rocm_matrix.diagnosis.search import Search
from rocm_matrix.records.host import Finding, Gpu, Host
from rocm_matrix.records.results import Check, Diagnosis
from support import ROOT, shared

#: Reports whose output is a plain measurement or a download line, which a working setup prints too.
NO_SIGN = ("Built rocm==", "Percentage of zeros", "3.1 TFLOPS")
INVALID_IMAGE = "torch.AcceleratorError: HIP error: device kernel image is invalid"
FALLBACK = "Warning: Attempting to use hipBLASLt on an unsupported architecture! Overriding blas backend to hipblas"
SET = {"torch": "2.12.0+rocm7.14.0", "rocm-sdk-libraries": "7.14.0", "rocm-sdk-device-gfx1100": "7.14.0"}


def kinds(text, **context):
    return [each.kind for each in diagnose(text, **context)]


def reports():
    return [json.loads(line) for line in shared("failures.jsonl").read_text("utf-8").splitlines()]


def telling():
    return [each for each in reports() if each["output"] and not each["output"].strip().startswith(NO_SIGN)]


def boxed(text):
    return "\n".join(f"\u2502 \x1b[1;31m{line}\x1b[0m \u2502" for line in textwrap.wrap(text, 40))


def cut(text):
    return "\r\n".join(text[start : start + 17] for start in range(0, len(text), 17))


@pytest.mark.parametrize("shape", [str, boxed, cut])
def test_public_reports_get_their_kind_among_the_first_three(shape):
    assert [each["id"] for each in telling() if each["kind"] not in kinds(shape(each["output"]))[:3]] == []


def test_the_manual_gives_the_counts_and_every_kind():
    manual = " ".join((ROOT / "docs/troubleshooting.md").read_text("utf-8").split())
    first = sum(kinds(each["output"])[0] == each["kind"] for each in telling())
    assert f"all {len(telling())} get their kind among the first three, and {first} get it first" in manual
    assert {each["kind"] for each in reports()} <= set(load_signatures().kinds)
    assert [kind for kind in load_signatures().kinds if f"`{kind}`" not in manual] == []


def test_every_kind_has_a_signature_and_ambiguous_ones_tell_themselves_apart():
    known = load_signatures()
    assert {kind for each in known.signatures for kind in each.kinds} == set(known.kinds) - {"unknown"}
    assert {
        kind for each in known.signatures if len(each.kinds) > 1 for kind in each.kinds if not known.kinds[kind].tell
    } == set()


@pytest.mark.parametrize(
    ("stage", "message", "kind"),
    [
        ("gemm", "wrong values: 256 of 4096 differ", "wrong-result"),
        ("train", "did not learn: the loss went from 2.3 to 2.3", "wrong-result"),
        ("gemm", "crashed with SIGSEGV", "runtime-crash"),
        ("gemm", "crashed with SIGFPE", "runtime-crash"),
        ("gemm", "crashed with 0xC0000005", "runtime-crash"),
        ("gemm", "crashed with SIGKILL", "killed"),
        ("gemm", "crashed with SIGABRT\nrocBLAS error: Cannot read TensileLibrary.dat", "rocblas-missing-arch"),
        ("gemm", "ended with exit status 7", "runtime-crash"),
        ("conv2d", "no answer within 600 s", "hang"),
        ("exit", "no answer within 30 s", "exit-hang"),
        ("exit", "crashed with SIGABRT", "exit-crash"),
        ("exit", "ended with exit status 1", "exit-crash"),
        ("attention", "crashed with SIGSEGV", "sdpa-failure"),
        ("attention", "out of memory", "out-of-memory"),
        ("attention", f"{INVALID_IMAGE}\nhipErrorInvalidKernelFile", "device-package-missing"),
        ("triton", "no answer within 600 s", "triton-failure"),
        ("compile", "RuntimeError: something new", "triton-failure"),
        ("compile", "InductorError: RuntimeError: Failed to find C compiler.", "compiler-missing"),
        ("triton", "no C compiler", "compiler-missing"),
        ("all-reduce", "no answer within 600 s", "distributed-failure"),
        ("tag", "torch 2.9.1 is not a ROCm build", "wrong-torch-build"),
        ("tag", "torch 2.9.1+rocm7.2.0 differs from the lock", "lock-mismatch"),
        ("tag", "torchvision 0.24.0 is of another build than torch 2.9.1+rocm7.2.0", "version-mismatch"),
        ("gemm", "killed from outside, probably because the host is out of memory", "killed"),
        ("device", "torch sees no GPU", "gpu-not-found"),
        ("device", "torch sees no gfx1100, only gfx1036", "gpu-not-found"),
        ("gemm", "the GPU stopped answering", "gpu-fault"),
        ("resolve", "no whole set: torchvision has no cp314 wheel", "no-matching-wheel"),
        ("resolve", "no whole set: amd-torch-device-gfx1100 is not listed", "device-package-missing"),
        ("resolve", "the index cannot be reached: HTTP 503", "index-down"),
        ("install", "torch.whl: the download was cut", "index-down"),
        ("install", "torch.whl does not match its sha256", "download-failed"),
        ("install", "Failed to extract archive: No space left on device", "disk-full"),
        ("install", "no Python 3.12", "python-missing"),
        ("project", "installing it would replace the set's torch", "project-conflict"),
        ("project", "command failed: ended with exit status 1\nValueError: bad shape", "command-failed"),
        ("project", "command failed\nHIP error: invalid device function", "arch-not-in-build"),
        ("project", "command failed: crashed with SIGSEGV", "runtime-crash"),
        ("resolve", "the build command failed", "build-failed"),
        ("job", "Slurm job 12 left no result", "job-failed"),
        ("gemm", "something that nobody has seen", "unknown"),
    ],
)
def test_the_runners_messages(stage, message, kind):
    check = Check(name=f"{stage}[variant]", status="failed", message=message)
    assert diagnosed(check, host=None, packages={}, gfx="gfx1100").diagnosis.kind == kind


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


def test_packages_decide_between_causes():
    missing = diagnose(INVALID_IMAGE, packages=SET, gfx="gfx1100")[0]
    assert (missing.kind, "amd-torch-device-gfx1100" in missing.cause) == ("device-package-missing", True)
    other_family = {"torch": "2.9.1+rocm7.11.0", "rocm_sdk_libraries_gfx1151": "7.11.0"}
    assert kinds("invalid device function", packages=other_family, gfx="gfx1150")[0] == "device-package-missing"
    assert kinds("invalid device function", packages=other_family, gfx="gfx1151")[0] == "arch-not-in-build"
    assert kinds("torch sees no GPU", packages={"torch": "2.9.1+cu128"}, gfx="gfx1100")[0] == "wrong-torch-build"
    assert kinds("torch 2.9.1+cpu", packages={"torch": "2.9.1+cpu"}, gfx="cpu") == []


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (INVALID_IMAGE, "igpu-selected"),
        ("No HIP GPUs are available", "gpu-access-denied"),
        ("SIGSEGV: Segmentation fault", "gfx-override"),
    ],
)
def test_the_hosts_findings_decide_between_causes(text, kind):
    finding = Finding(kind=kind, severity="warning", message="Seen here.", fix="Mend it.")
    plain = Host(name="pc", os="linux", kfd="ok", gpus=(Gpu(gfx="gfx1100"),))
    assert kind not in kinds(text, host=plain)[:2]
    first = diagnose(text, host=Host(name="pc", os="linux", findings=(finding,)))[0]
    assert (first.kind, first.cause.endswith("Seen here.")) == (kind, True)


def test_only_checks_that_need_a_diagnosis_get_one():
    def after(**fields):
        return diagnosed(Check(name="gemm", output=INVALID_IMAGE, **fields), host=None, packages={}, gfx="gfx1100")

    own = Diagnosis(kind="own", cause="a", fix="b")
    assert after(status="passed").diagnosis is after(status="skipped").diagnosis is None
    assert (after(status="failed", diagnosis=own).diagnosis, after(status="failed", diagnosis=own).alternatives) == (
        own,
        (),
    )
    assert after(status="warning").alternatives[0].kind == after(status="error").alternatives[0].kind == "igpu-selected"


@pytest.mark.parametrize(
    ("line", "expected"),
    [(FALLBACK, []), (boxed("KeyError: 3"), ["unknown"]), (boxed(INVALID_IMAGE), kinds(INVALID_IMAGE))],
)
def test_a_log_may_be_cut_into_pieces_anywhere(line, expected):
    noise = "step done\n" * 300
    log = noise + line + "\n" + noise
    for place in range(len(noise) - 9, len(log), 7):
        assert [each.kind for each in diagnose_pieces([log[:place], log[place:]])] == expected


def test_the_shortcut_misses_no_phrase():
    chance = random.Random(4)
    for _ in range(200):
        text = "".join(chance.choices("ab", k=3000))
        phrases = ["".join(chance.choices("ab", k=chance.randint(1, 16))) for _ in range(10)]
        found = Search(phrases, [], []).run(text[start : start + 701] for start in range(0, 3000, 701))
        assert found.phrases == {phrase for phrase in phrases if phrase in text}
