import pytest

from rocm_matrix.results.settings import setting_changes, settings_in
from rocm_matrix.util.redaction import HIDDEN
from support.results import cell


@pytest.mark.parametrize(
    "name",
    [
        "TORCH_BLAS_PREFER_HIPBLASLT",
        "PYTORCH_TUNABLEOP_ENABLED",
        "MIOPEN_FIND_MODE",
        "ROCBLAS_USE_HIPBLASLT",
        "HIPBLASLT_TENSILE_LIBPATH",
        "HSA_OVERRIDE_GFX_VERSION_1",
        "GPU_MAX_HW_QUEUES",
        "AMD_SERIALIZE_KERNEL",
        "NCCL_PROTO",
        "CUDA_LAUNCH_BLOCKING",
        "TORCHDYNAMO_DISABLE",
        "LD_PRELOAD",
        "ROCPROFILER_REGISTER_ENABLED",
        "OPTIMIZE_EPILOGUE",
        "CXX",
    ],
)
def test_a_variable_of_torch_or_rocm_is_recorded(name):
    assert settings_in({name: "1"}) == {name: "1"}


@pytest.mark.parametrize("name", ["HOME", "PATH", "ROCM_MATRIX_GFX", "HF_TOKEN", "CUDA_VERSION"])
def test_other_variables_are_not(name):
    assert settings_in({name: "1"}) == {}


@pytest.mark.parametrize("name", ["HF_TOKEN", "wandb_api_key", "TORCH_HUB_PASSWORD", "AWS_SECRET_ACCESS_KEY"])
def test_a_secret_is_recorded_without_its_value(name):
    assert settings_in({name: "hunter2"}, named=[name]) == {name: HIDDEN}


def test_a_url_is_recorded_without_its_password():
    recorded = settings_in({"DATA": "https://me:hunter2@data.invalid/"}, named=["DATA"])
    assert "hunter2" not in recorded["DATA"]


def test_differences_name_both_values_and_leave_out_the_choice_of_gpu():
    old = {"MIOPEN_FIND_MODE": "2", "HIP_VISIBLE_DEVICES": "1"}
    new = {"NCCL_PROTO": "Simple"}
    assert setting_changes(cell(settings=old), cell(settings=new)) == [
        ("MIOPEN_FIND_MODE", "2", None),
        ("NCCL_PROTO", None, "Simple"),
    ]


def test_a_result_from_before_settings_were_recorded_differs_from_none():
    assert setting_changes(cell(settings=None), cell(settings={"NCCL_PROTO": "Simple"})) == []
