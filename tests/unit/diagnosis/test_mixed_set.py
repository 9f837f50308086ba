"""Lists of packages, as people paste them."""

import pytest

from rocm_matrix.diagnosis.causes import diagnose

ROCM = {"torch": "2.9.1+rocm7.2.0", "torchvision": "0.24.0+rocm7.2.0", "torchaudio": "2.9.0+rocm7.2.0", "numpy": "2.2"}
NIGHTLY = "rocm7.10.0a20251015"
MULTI_ARCH = {"torch": "2.13.0+rocm10.0.0", "rocm": "10.0.0", "rocm-sdk-libraries": "10.0.0"}
FORMS = [
    "{name:<30} {version}\r\n",
    "{name}=={version}\n",
    "[pip3] {name}=={version}\n",
    "[conda] {name:<20} {version}     pypi_0    pypi\n",
    " + {name}=={version}\n",
    "Name: {name}\nVersion: {version}\n---\n",
    "Successfully installed {name}-{version}\n",
    "{name} @ https://example.invalid/rocm/{name}-{version}-cp312-cp312-linux_x86_64.whl\n",
]


def pasted(packages, form=FORMS[0]):
    return "".join(form.format(name=name, version=version) for name, version in packages.items())


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_list_is_read(form):
    assert diagnose(pasted(ROCM, form)) == ()
    (cause,) = diagnose(pasted(ROCM | {"torchvision": "0.24.0+rocm6.4"}, form))
    assert cause.kind == "version-mismatch"
    assert "torch 2.9.1+rocm7.2.0 does not belong with torchvision 0.24.0+rocm6.4." in cause.cause


@pytest.mark.parametrize(
    ("packages", "kind", "named"),
    [
        (ROCM | {"torchvision": "0.24.1"}, "version-mismatch", "torchvision 0.24.1"),
        (ROCM | {"torchvision": "0.23.0+rocm7.2.0"}, "version-mismatch", "torchvision 0.23.0"),
        (ROCM | {"torchaudio": "2.9.0+cu128"}, "version-mismatch", "torchaudio 2.9.0+cu128"),
        (ROCM | {"torch": "2.9.1", "nvidia-cublas-cu12": "12.8"}, "wrong-torch-build", "torch 2.9.1 is not"),
        (ROCM | {"torch": "2.9.1+cpu"}, "wrong-torch-build", "torch 2.9.1+cpu is not"),
        ({"torch": f"2.10.0a0+{NIGHTLY}", "rocm-sdk-core": "7.10.0a20251016"}, "version-mismatch", "rocm-sdk-core"),
        (MULTI_ARCH, "device-package-missing", "no amd-torch-device"),
    ],
)
def test_what_does_not_belong_is_named(packages, kind, named):
    cause = diagnose(pasted(packages))[0]
    assert cause.kind == kind
    assert named in cause.cause


@pytest.mark.parametrize(
    "packages",
    [
        MULTI_ARCH | {"amd-torch-device-gfx1151": "2.13.0+rocm10.0.0", "rocm-bootstrap": "0.3.0"},
        {"torch": "2.8.0.dev20250418+rocm6.4", "torchvision": "0.22.0.dev20250419+rocm6.4"},
        {"torch": "2.9.0+rocmsdk20251116", "torchvision": "0.24.0+rocmsdk20251116", "rocm": "0.1.dev0"},
        {"torch": f"2.10.0a0+{NIGHTLY}", "torchaudio": f"2.8.0a0+{NIGHTLY}", "torch_scatter": "2.1.2"},
        {"torch": "2.7.0a0+git295f2ed", "torchvision": "0.21.0+7af6987", "pytorch-triton-rocm": "3.2.0"},
        {"torch": "2.9.1", "torchvision": "0.24.1", "nvidia-cublas-cu12": "12.8"},
        ROCM | {"nvidia-ml-py": "13.0", "pytorch-triton-rocm": "3.5.1", "torchsde": "0.2.6"},
    ],
)
def test_a_whole_set_raises_no_alarm(packages):
    assert diagnose(pasted(packages)) == ()


def test_a_later_list_overrules_an_earlier_one():
    assert diagnose(pasted(ROCM | {"torchvision": "0.24.1"}) + pasted(ROCM)) == ()
