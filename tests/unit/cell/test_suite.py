"""Which checks a suite or a name selects."""

from rocm_matrix.cell.suite import select_checks
from rocm_matrix.probe.registry import CHECKS


def names(suite, *chosen, uses=()):
    return {spec.name for spec in select_checks(suite, chosen, uses=uses)}


def test_smoke_has_products_a_convolution_and_training():
    assert {name.partition("[")[0] for name in names("smoke")} == {"gemm", "conv2d", "train"}


def test_the_checks_that_can_reset_a_display_are_only_in_full():
    risky = {"gemm[float32-tall]", "conv2d[vae]", "attention[flash-512]", "allocator[expandable-segments-full]"}
    assert risky <= names("full") - names("default")
    assert names("smoke", "attention") < names("default")


def test_a_whole_name_reaches_a_check_of_full():
    assert names("smoke", "conv2d[vae]") == {"conv2d[vae]"}


def test_the_ways_to_exit_come_last():
    assert list(CHECKS)[-3:] == ["exit", "exit[pinned-loader]", "exit[unsynchronized]"]


def test_a_use_selects_the_basic_checks_and_its_own():
    science = names("default", uses=("science",))
    assert {"gemm[float32]", "copy[pageable]", "exit"} <= science
    assert science.isdisjoint({"gemm[float16]", "conv2d[float32]", "attention[default]", "train"})
