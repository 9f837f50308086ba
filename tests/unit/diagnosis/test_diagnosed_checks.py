"""The diagnosis of a cell's checks, where the host, the packages and the check's name count too."""

import pytest

from rocm_matrix.diagnosis.causes import diagnosed
from rocm_matrix.results.host import Finding, Gpu, Host
from rocm_matrix.results.types import Check, Diagnosis

INVALID_IMAGE = "torch.AcceleratorError: HIP error: device kernel image is invalid"
NO_ROCTX = "import torch: ImportError: libroctx64.so.4: cannot open shared object file: No such file or directory"
SOUND_HOST = Host(name="pc", os="linux", kfd="ok", gpus=(Gpu(gfx="gfx1100"),))


def checked(message, name="gemm", *, status="failed", host=None, packages=None, gfx="gfx1100", **fields):
    check = Check(name=name, status=status, message=message, **fields)
    return diagnosed(check, host=host, packages=packages or {}, gfx=gfx)


def host_with(kind, **fields):
    return Host(name="pc", os="linux", findings=(Finding(kind=kind, message="Seen here.", fix="Do this.", **fields),))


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
        ("resolve", "no complete set: torchvision has no cp314 wheel", "no-matching-wheel"),
        ("resolve", "no complete set: amd-torch-device-gfx1100 is not listed", "device-package-missing"),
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
    assert checked(message, f"{stage}[variant]").diagnosis.kind == kind


@pytest.mark.parametrize(
    ("name", "message", "advice"),
    [
        ("model[unet]", "wrong values: convolution(float16[1, 4, 64, 64]) differs", "cudnn.enabled = False"),
        ("shadow[addmm]", "wrong values: addmm(bfloat16[8, 8]) differs", "TORCH_BLAS_PREFER_HIPBLASLT"),
        ("model[llama]", "wrong values: _scaled_dot_product_flash_attention(float16[1])", "SDPBackend.MATH"),
        ("ops[reductions]", "wrong values: cumsum(float32[5]) differs", "bug-report"),
        ("limits[index]", "wrong values: arange(int32[4294967296]) is wrong", "Split such work"),
    ],
)
def test_wrong_values_get_the_advice_for_their_operator(name, message, advice):
    diagnosis = checked(message, name).diagnosis
    assert diagnosis.kind == "wrong-result"
    assert advice in diagnosis.fix


@pytest.mark.parametrize(
    ("name", "advice"),
    [("cliff[gemm-float32]", "TUNABLEOP"), ("cliff[conv3d,gpu1]", "MIOPEN_FIND_MODE"), ("cliff[new]", "tune")],
)
def test_a_slow_check_is_a_cliff_whatever_it_says(name, advice):
    diagnosis = checked("any words", name, status="warning", warning_reason="slow").diagnosis
    assert diagnosis.kind == "perf-cliff"
    assert advice in diagnosis.fix


@pytest.mark.parametrize(
    ("message", "packages", "gfx", "kind"),
    [
        (INVALID_IMAGE, {"rocm-sdk-device-gfx1100": "7.14.0"}, "gfx1100", "device-package-missing"),
        ("invalid device function", {"rocm_sdk_libraries_gfx1151": "7.11.0"}, "gfx1150", "device-package-missing"),
        ("invalid device function", {"rocm_sdk_libraries_gfx1151": "7.11.0"}, "gfx1151", "arch-not-in-build"),
        ("torch sees no GPU", {"torch": "2.9.1+cu128"}, "gfx1100", "wrong-torch-build"),
        ("torch 2.9.1+cpu", {"torch": "2.9.1+cpu"}, "cpu", "unknown"),
    ],
)
def test_packages_decide_between_causes(message, packages, gfx, kind):
    assert checked(message, packages={"torch": "2.12.0+rocm7.14.0"} | packages, gfx=gfx).diagnosis.kind == kind


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (INVALID_IMAGE, "igpu-selected"),
        ("No HIP GPUs are available", "gpu-access-denied"),
        ("No HIP GPUs are available", "visibility-conflict"),
        ("SIGSEGV: Segmentation fault", "gfx-override"),
    ],
)
def test_the_hosts_findings_decide_between_causes(message, kind):
    assert checked(message, host=SOUND_HOST).diagnosis.kind != kind
    diagnosis = checked(message, host=host_with(kind)).diagnosis
    assert diagnosis.kind == kind
    assert diagnosis.cause.endswith("Seen here.")
    assert diagnosis.fix.startswith("Do this.")


def test_a_known_fault_of_the_host_is_named_with_the_failure_that_it_explains():
    diagnosis = checked("Memory access fault by GPU", host=host_with("bad-firmware", explains="gpu-fault")).diagnosis
    assert diagnosis.cause.endswith("Seen here.")


@pytest.mark.parametrize(
    ("message", "host", "status"),
    [
        (NO_ROCTX, host_with("system-rocm", explains="missing-library"), "error"),
        (NO_ROCTX, SOUND_HOST, "failed"),
        ("crashed with SIGABRT: Conflicting visibility of agent-2", SOUND_HOST, "error"),
        ("OSError: [WinError 4551] Eine Richtlinie hat die Datei blockiert", None, "error"),
        ("crashed with SIGSEGV", host_with("gfx-override"), "failed"),
    ],
)
def test_an_import_that_the_host_breaks_is_an_error(message, host, status):
    assert checked(message, "tag", host=host).status == status


def test_only_checks_that_need_a_diagnosis_get_one():
    assert checked(INVALID_IMAGE, status="passed").diagnosis is None
    assert checked(INVALID_IMAGE, status="skipped").diagnosis is None
    assert checked("nothing was compared", status="warning").diagnosis is None
    assert checked(INVALID_IMAGE, status="warning").alternatives[0].kind == "igpu-selected"
    assert checked(INVALID_IMAGE, status="error").alternatives[0].kind == "igpu-selected"


def test_a_checks_own_diagnosis_is_kept():
    own = Diagnosis(kind="own", cause="a", fix="b")
    check = checked(INVALID_IMAGE, diagnosis=own)
    assert check.diagnosis == own
    assert check.alternatives == ()


@pytest.mark.parametrize("without_miopen", [False, True])
def test_miopen_is_not_blamed_for_a_convolution_that_is_wrong_without_it(without_miopen):
    check = Check(name="model[speech-float32]", status="failed", message="wrong values: convolution(input=float32[2])")
    found = diagnosed(check, host=None, packages={}, gfx="gfx1100", without_miopen=without_miopen).diagnosis
    assert found.kind == "wrong-result"
    assert ("MIOpen" in found.cause) == ("cudnn.enabled" in found.fix) == (not without_miopen)
