"""Which kinds of work a check counts for, and whether its failure breaks them or only limits them."""

import pytest

from rocm_matrix.probe.checks import CHECKS


def can_break(use):
    """Return the checks whose failure breaks a use."""
    return [spec.name for spec in CHECKS.values() if not spec.avoid and (use in spec.uses or not spec.uses)]


def test_only_these_are_basic():
    basic = {spec.base_name for spec in CHECKS.values() if not spec.uses}
    assert basic == {"device", "copy", "gemm", "reduce", "numpy", "random", "dirty-memory", "bench", "exit", "idle"}
    assert not [name for name, spec in CHECKS.items() if not spec.uses and ("16" in name or spec.avoid)]


def test_an_extreme_size_or_a_rare_feature_says_what_to_avoid():
    rare = ("limits", "grouped", "int8", "float8", "graph", "triton", "compile", "sparse", "ops")
    assert [spec.name for spec in CHECKS.values() if spec.base_name in rare and not spec.avoid] == []


@pytest.mark.parametrize(
    ("use", "unneeded"),
    [
        ("text", ("conv", "batchnorm", "backward", "rnn", "tall")),
        ("image", ("batchnorm", "mobile", "backward", "rnn", "tall")),
        ("science", ("conv", "attention", "float16")),
    ],
)
def test_a_use_is_not_broken_by_what_it_does_not_need(use, unneeded):
    assert [name for name in can_break(use) if any(word in name for word in unneeded)] == []


def test_a_wrong_gradient_counts_only_against_training():
    assert CHECKS["attention[default]"].uses == ("training",)
    assert CHECKS["attention[default-inference]"].uses == ("text", "image", "video", "audio")
