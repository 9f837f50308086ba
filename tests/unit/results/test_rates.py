import pytest
from msgspec.structs import replace

from rocm_matrix.results.rates import rate_change, same_hardware, slowdown
from rocm_matrix.results.types import Device
from support.results import cell, rate


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (rate(100), rate(75), "slower"),
        (rate(100), rate(91), "same"),
        (rate(100), rate(90), "same"),
        (rate(100), rate(200), "faster"),
        (rate(100, 0.3), rate(75, 0.3), "noisy"),
        (rate(100), rate(50, work="other"), "other-work"),
        (replace(rate(100), drift=0.7), rate(45), "noisy"),
        (replace(rate(100), drift=0.7), rate(20), "slower"),
        (replace(rate(100, 0.15), drift=0.7), rate(23, 0.23), "noisy"),
        (replace(rate(100, 0.15), drift=0.7), rate(10, 0.23), "slower"),
        (rate(0), rate(0), "other-work"),
    ],
)
def test_rate_change(old, new, expected):
    assert rate_change(old, new) == expected


def test_a_slowdown_is_given_in_percent_of_the_old_rate():
    assert slowdown(rate(100), rate(75), 10) == 25


def test_the_same_gpu_model_compares_across_hosts():
    assert same_hardware(cell(), cell(host="beta"))


def test_another_model_does_not_compare():
    assert not same_hardware(cell(), cell(device=Device(gfx="gfx1151", name="Another")))


def test_cpus_compare_only_on_one_host():
    assert same_hardware(cell(gfx="cpu"), cell(gfx="cpu"))
    assert not same_hardware(cell(gfx="cpu"), cell(gfx="cpu", host="beta"))
