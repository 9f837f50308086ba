import pytest

from rocm_matrix.audit.package import Package
from rocm_matrix.audit.set_check import Platform, check_set
from rocm_matrix.matrix.catalog import load_catalog
from support.binaries import fat_library, kpack_library

TEN = "2.13.0+rocm10.0.0"
EXTRAS = tuple(f'amd-torch-device-{name}=={TEN}; extra == "device-gfx1151"' for name in ("gfx1151", "gfx115x"))
MULTI_ARCH = {
    "torch": (TEN, "rocm[libraries]==10.0.0", "triton==3.8.0+git4cff872c.rocm10.0.0", *EXTRAS),
    "torchvision": ("0.28.0+rocm10.0.0", "torch", 'amd-torchvision-device-gfx1151; extra == "device-gfx1151"'),
    "torchaudio": "2.11.0.2+rocm10.0.0",
    "triton": "3.8.0+git4cff872c.rocm10.0.0",
    "amd-torch-device-gfx1151": (TEN, f"torch=={TEN}", "rocm-sdk-device-gfx1151==10.0.0"),
    "amd-torch-device-gfx115x": TEN,
    "amd-torchvision-device-gfx1151": "0.28.0+rocm10.0.0",
    **dict.fromkeys(["rocm", "rocm-sdk-core", "rocm-sdk-libraries", "rocm-sdk-device-gfx1151"], "10.0.0"),
    "rocm-bootstrap": "0.3.0",
    "nvidia-ml-py": "12.0",
}


def judged(versions, gfx="gfx1151", empty=("rocm",)):
    """Check a set. `versions` maps a name to its version, or to that and its requirements, or to None."""
    packages = []
    for name, entry in versions.items():
        if isinstance(entry, str):
            packages.append(Package(name=name, version=entry, payload=name not in empty))
        elif entry:
            packages.append(Package(name=name, version=entry[0], requires=entry[1:], payload=name not in empty))
    return check_set(packages, Platform(gfx, "linux", "3.12"), load_catalog(), installed=False)


@pytest.mark.parametrize(
    "versions",
    [
        MULTI_ARCH,
        *load_catalog().known_sets,
        {"torch": "2.7.0a0+gitbfd8155"},
        {"torch": "2.9.0+rocmsdk20251116", "rocm": "0.1.dev0", "rocm-sdk-libraries-custom": "0.1.dev0"},
        {"torch": "2.9.0a0+rocmsdk20250909", "rocm-sdk-libraries-gfx1151": "7.0.0rc20250909"},
        {"torch": "2.14.0+rocm7.14", "rocm": "7.14.1", "rocm-sdk-core": "7.14.1", "triton-rocm": "3.8.0"},
        {"torch": "2.11.0+rocm7.13.0", "rocm-sdk-libraries-gfx115x-all": "7.13.0"},
        {"torch": ("2.9.1+rocm7.2.1", 'nvidia-cublas; sys_platform == "win32"', "not a requirement!")},
        {
            "torch": "2.14.0.dev20260613+rocm7.2",
            "torchvision": ("0.29.0.dev20260614+rocm7.2", "torch==2.14.0.dev20260613"),
        },
    ],
)
def test_sound_sets_pass(versions):
    check = judged(versions)
    assert check.status == "passed", check.message


def test_a_guessed_pairing_passes_and_says_so():
    check = judged({"torch": "2.99.0+rocm12.0.0", "torchvision": "0.1.0+rocm12.0.0"})
    assert check.status == "passed"
    assert "only an import" in check.message


@pytest.mark.parametrize(
    ("change", "status", "kind"),
    [
        ({"torch": None}, "failed", "no-matching-wheel"),
        ({"torchvision": "0.27.0+rocm10.0.0", "amd-torchvision-device-gfx1151": None}, "failed", "version-mismatch"),
        ({"torchaudio": "2.11.0.2+rocm10.1.0"}, "failed", "version-mismatch"),
        ({"torchaudio": "2.11.0.2+cu130"}, "failed", "version-mismatch"),
        ({"torchaudio": "2.11.0"}, "warning", "wrong-torch-build"),
        ({"torchaudio": "2.12.0a0+abc1234"}, "warning", "version-mismatch"),
        ({"torchaudio": ("2.11.0.2+rocm10.0.0", "torch==2.12.0")}, "failed", "version-mismatch"),
        ({"torchaudio": "not a version"}, "warning", "audit-unknown"),
        ({"rocm-sdk-core": "10.0.0a20260801"}, "failed", "version-mismatch"),
        ({"triton": "3.8.0"}, "warning", "version-mismatch"),
        ({"amd-torch-device-gfx115x": "2.12.0+rocm10.0.0"}, "failed", "version-mismatch"),
        ({"amd-torch-device-gfx1151": None}, "failed", "device-package-missing"),
        ({"amd-torchvision-device-gfx1151": None}, "failed", "device-package-missing"),
        ({"rocm-sdk-device-gfx1151": None}, "failed", "device-package-missing"),
        ({"amd-torch-device-gfx115x": None}, "warning", "device-package-missing"),
        ({"rocm-sdk-libraries": None}, "warning", "missing-library"),
        ({"nvidia-cublas-cu12": "12.1"}, "failed", "wrong-torch-build"),
        ({"rocm": "0.1.0"}, "failed", "wrong-torch-build"),
    ],
)
def test_each_fault_in_a_sound_set_is_caught(change, status, kind):
    check = judged(MULTI_ARCH | change)
    assert check.status == status
    assert check.diagnosis.kind == kind
    assert next(iter(change)) in check.message


@pytest.mark.parametrize(
    ("versions", "status", "said"),
    [
        ({"torch": "2.9.1+cpu"}, "failed", "CPU build"),
        ({"torch": ("2.9.1", 'nvidia-cublas-cu12; platform_system == "Linux"')}, "failed", "CUDA build"),
        ({"torch": "2.11.0+rocm7.13.0", "rocm-sdk-libraries-gfx110x-all": "7.13.0"}, "failed", "for gfx110x-all"),
        ({"torch": "2.11.0+rocm7.13.0a20260416", "torchaudio": "2.11.0+rocm7.13.0a20260415"}, "failed", "build"),
        ({"torch": "2.14.0.dev20260613+rocm7.2", "torchvision": "0.29.0.dev20260601+rocm7.2"}, "failed", "build"),
        ({"torch": "2.9.0+rocmsdk20251116", "torchvision": "0.24.1+rocmsdk20260116"}, "failed", "build"),
        ({"torch": "2.15.0+rocm10.2.0", "torchvision": "0.29.0+rocm10.2.0"}, "warning", "goes with"),
        (
            {
                "torch": "2.9.1+rocm7.2.0.lw.git7e1940d4",
                "torchvision": ("0.25.0+rocm7.2.0.gitaa35ca19", "torch==2.9.1"),
            },
            "failed",
            "goes with torchvision==0.24.*",
        ),
    ],
)
def test_other_faults(versions, status, said):
    check = judged(versions)
    assert check.status == status, check.message
    assert said in check.message


def test_an_empty_device_wheel_is_a_placeholder():
    assert "placeholder" in judged(MULTI_ARCH, empty=("rocm", "amd-torch-device-gfx1151")).message


def test_a_target_that_the_build_has_no_extra_for_lacks_its_device_wheel():
    assert "amd-torch-device-gfx942 is missing" in judged(MULTI_ARCH, gfx="gfx942").message


def test_pairing_holds_on_the_cpu_and_the_rocm_rules_do_not():
    versions = {"torch": ("2.9.1", "nvidia-cublas-cu12"), "nvidia-cublas-cu12": "12.1"}
    assert judged(versions, gfx="cuda").status == "passed"
    assert judged(versions | {"torchvision": "0.25.0"}, gfx="cpu").status == "failed"


def test_the_rules_apply_to_real_files_and_device_code_still_runs(wheel, audit, tmp_path):
    torch = wheel("torch", TEN, {"torch/lib/libtorch_hip.so": fat_library("gfx1151")}, requires=["rocm==10.0.0"])
    checks = audit(torch, tmp_path / "rocm-10.1.0.tar.gz", wheel("rocm-sdk-core", "0.0.1", {"x/__init__.py": ""}))
    assert "rocm 10.1.0 is not from the build" in checks["set"].message
    assert "rocm-sdk-core 0.0.1 is a placeholder" in checks["set"].message
    assert checks["device-code"].status == "passed"
    split = wheel("torch", "2.12.0+rocm10.0.0", {"torch/lib/libtorch_hip.so": kpack_library()})
    assert audit(split)["set"].message == "amd-torch-device-gfx1151 is missing"
    assert "torch is there as" in audit(split, torch)["set"].message
