"""The rule for pins, and the marker environment of a cell."""

import pytest
from packaging.specifiers import SpecifierSet

from rocm_matrix.matrix.platforms import applicable_requirements, marker_environment
from rocm_matrix.matrix.versions import matches_pin, pins_exactly, satisfies

MARKED = "2.9.1+rocm7.2.0.lw.git7e1940d4"
UNMARKED = "2.9.1+rocm7.2.0.git7e1940d4"


@pytest.mark.parametrize("version", [MARKED, UNMARKED])
@pytest.mark.parametrize("pin", [MARKED, UNMARKED, "2.9.1", "2.9.*"])
def test_the_lightweight_mark_is_ignored_on_both_sides(version, pin):
    assert matches_pin(version, pin)


@pytest.mark.parametrize(
    ("version", "pin"),
    [
        (MARKED, "2.9.1+rocm7.1.1.git7e1940d4"),
        (MARKED, "2.9"),
        ("2.9.1", UNMARKED),
        ("not a version", "2.9.1"),
        ("2.9.1", "not a pin"),
    ],
)
def test_another_version_does_not_match(version, pin):
    assert not matches_pin(version, pin)


def test_every_clause_of_a_specifier_counts():
    assert not satisfies(MARKED, f"=={UNMARKED},<2.9")


def test_prereleases_count():
    assert satisfies("2.12.0a0+rocm7.13.0a20260401", ">=2.11")


def test_a_range_is_not_an_exact_pin():
    assert pins_exactly(SpecifierSet("==2.9.1"), MARKED)
    assert not pins_exactly(SpecifierSet("==2.9.*"), MARKED)
    assert not pins_exactly(SpecifierSet(">=2.9.1"), MARKED)


@pytest.mark.parametrize(
    ("os", "python", "extra", "expected"),
    [
        ("linux", "3.10", "", ["always", "old"]),
        ("windows", "3.12", "", ["always", "windows"]),
        ("linux", "3.12.4", "device-gfx942", ["always", "device"]),
    ],
)
def test_markers_are_judged_for_the_cell(os, python, extra, expected):
    lines = [
        "always",
        "old; python_version < '3.12'",
        "windows; sys_platform == 'win32' and platform_machine == 'AMD64'",
        "device; extra == 'device-gfx942'",
        "not a requirement",
    ]
    found = applicable_requirements(lines, marker_environment(os, python), extra)
    assert [requirement.name for requirement in found] == expected
