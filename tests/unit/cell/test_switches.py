"""Whether a cell has a check's switch on, and what a fault means if it has not."""

import pytest

from rocm_matrix.cell.stages.checks import settings_not_in_effect, under_unused_settings
from rocm_matrix.results.types import Check

EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


@pytest.mark.parametrize(
    "env",
    [
        EXPANDABLE,
        {"PYTORCH_HIP_ALLOC_CONF": "expandable_segments:True"},
        {"PYTORCH_ALLOC_CONF": "max_split_size_mb:128, expandable_segments:True"},
    ],
)
def test_each_spelling_of_the_allocators_option_counts(env):
    assert settings_not_in_effect(EXPANDABLE, env) == {}


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"},
        {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:128", "PYTORCH_ALLOC_CONF": "expandable_segments:True"},
    ],
)
def test_an_option_that_torch_would_not_read_does_not_count(env):
    assert settings_not_in_effect(EXPANDABLE, env) == EXPANDABLE


def test_too_little_memory_is_not_held_against_the_setting():
    check = under_unused_settings(Check(name="allocator", status="error", message="out of memory"), EXPANDABLE)
    assert check.status == "warning"
    assert check.warning_reason == "host-fault"
    assert "avoid" not in check.message
