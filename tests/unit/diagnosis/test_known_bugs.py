"""Publicly reported bugs of builds: which builds have them, and how they reach a failed check."""

import pytest
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from rocm_matrix.diagnosis.causes import diagnosed
from rocm_matrix.diagnosis.known_bugs import BuildFacts, bugs_of, is_known_bad, load_known_bugs, with_known_bug
from rocm_matrix.diagnosis.signatures import load_kinds
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.report.wording import advice
from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.types import Check

REFUSED = "attention-launch-refused"
RDNA4 = BuildFacts("gfx1201", "windows", torch="2.12.0+rocm7.14.1")


def recorded(name, message, build=RDNA4, status="failed"):
    check = diagnosed(Check(name=name, status=status, message=message), host=None, packages={}, gfx=build.gfx)
    return with_known_bug(check, build)


def test_every_entry_is_well_formed():
    for bug in load_known_bugs():
        assert set(bug.kinds) <= {"harmful-setting", *load_kinds()}, bug.id
        assert set(bug.targets) <= {"*", *load_catalog().targets}, bug.id
        assert bug.sources
        assert all(source.startswith("https://") for source in bug.sources)
        for builds in bug.builds:
            assert len(SpecifierSet(builds.releases)) or builds.nightlies, bug.id
            assert len(SpecifierSet(builds.torch)) or not builds.torch


@pytest.mark.parametrize(
    ("build", "has_it"),
    [
        (RDNA4, True),
        (BuildFacts("gfx1200", "windows", release="10.0"), True),
        (BuildFacts("gfx1200", "windows", release="latest", torch="2.12.0+rocm10.0.0"), True),
        (RDNA4._replace(torch="2.12.0+rocm7.14.0"), False),
        (RDNA4._replace(torch="2.11.0+rocm7.14.1"), False),
        (RDNA4._replace(os="linux"), False),
        (RDNA4._replace(gfx="gfx1030"), False),
        (RDNA4._replace(torch="not a version"), False),
        (RDNA4._replace(torch=None), False),
    ],
)
def test_a_bug_is_of_its_version_target_and_os(build, has_it):
    assert (REFUSED in [bug.id for bug in bugs_of(build)]) == has_it


@pytest.mark.parametrize(("day", "is_bad"), [("0608", False), ("0609", True), ("0612", True), ("0613", False)])
def test_nightlies_count_by_their_day(day, is_bad):
    assert is_known_bad(BuildFacts("gfx1151", "linux", torch=f"2.13.0a0+rocm7.14.0a2026{day}")) == is_bad


def test_bugs_of_extremes_do_not_make_a_build_bad():
    build = BuildFacts("gfx1201", "linux", release="7.14")
    assert bugs_of(build)
    assert not is_known_bad(build)


@pytest.mark.parametrize("gfx", ["cpu", "cuda"])
def test_other_devices_have_no_bugs(gfx):
    assert bugs_of(BuildFacts(gfx, "linux", release="7.2")) == []


def test_a_failed_check_links_its_bug_and_still_fails():
    check = recorded("attention[default,gpu1]", "AcceleratorError: CUDA error: invalid argument")
    assert check.status == "failed"
    assert check.diagnosis.known_bug.id == REFUSED
    assert check.diagnosis.fix.startswith("Go back to 7.14.0.")
    assert dict(advice(check))["known bug"].endswith("https://github.com/ROCm/TheRock/issues/7992")


@pytest.mark.parametrize(
    ("name", "message", "status", "bug"),
    [
        ("limits[linalg-float64]", "wrong values: solve", "failed", "batched-solve-wrong"),
        ("limits[products-float32]", "wrong values: mm(", "failed", "tall-product-wrong"),
        ("limits[products-float16]", "wrong values: mm(", "failed", None),
        ("limits[linalg-float64]", "no answer within 600 s", "failed", None),
        ("attention[default]", "CUDA error: invalid argument", "error", None),
    ],
)
def test_only_the_same_check_failing_in_the_same_way_is_linked(name, message, status, bug):
    link = recorded(name, message, status=status).diagnosis.known_bug
    assert (link and link.id) == bug


def test_every_check_pattern_matches_a_real_check():
    unmatched = [
        (bug.id, pattern)
        for bug in load_known_bugs()
        for pattern in bug.checks
        if not any(map(replace(bug, checks=(pattern,)).affects, [*CHECKS, *STAGES]))
    ]
    assert unmatched == []
