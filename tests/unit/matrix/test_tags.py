"""Reading the build from a version's tag."""

import csv

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st
from packaging.utils import parse_wheel_filename

from rocm_matrix.matrix.versions import Build, build_of, imports_as, parse_release, read_tag
from support import shared

STAGES = {"nightly": "nightly", "prerelease": "rc", "rc": "rc", "dev": "dev", "stable": "release", "linux": "release"}


def test_every_real_version_is_read_correctly():
    with shared("real-versions.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 240
    for row in rows:
        name, version = parse_wheel_filename(row["value"])[:2] if row["kind"] == "wheel" else ("torch", row["value"])
        build = build_of(name, str(version))
        if row["channel"] == "not-rocm":
            assert build.platform != "rocm", row
            assert build.release is None, row
        elif "rocmsdk" in row["value"]:
            assert build.platform == "rocm", row
            assert build.release is None, row
            assert f"{build.date:%Y%m%d}" in row["value"], row
        elif "rocm" not in row["value"] or ".dev0-" in row["value"]:
            assert build == Build("unknown"), row
        else:
            assert build.platform == "rocm", row
            assert build.release == parse_release(row["rocm_release"]), row
            assert build.stage == STAGES.get(row["channel"].rpartition("-")[2], build.stage), row


@pytest.mark.parametrize(
    ("distribution", "imported", "same"),
    [
        ("2.9.1+rocm7.2.0.lw.git7e1940d4", "2.9.1+rocm7.2.0.git7e1940d4", True),
        ("2.11.0", "2.11.0+cu130", True),
        ("2.9.1+rocm7.2.0.lw.git7e1940d4", "2.9.1+rocm7.2.0.gitffffffff", False),
        ("2.9.1+rocm7.2.1", "2.9.1+cpu", False),
        ("2.9.1+rocm7.2.1", "2.9.1", False),
        ("2.9.1", "", False),
    ],
)
def test_what_a_distribution_may_import_as(distribution, imported, same):
    assert imports_as(distribution, imported) is same


@seed(1)
@given(st.data())
def test_a_cut_or_altered_tag_still_gives_a_build(data):
    tag = data.draw(
        st.sampled_from(["2.16.0a0+rocm10.3.0a20261110", "2.14.0.dev20260613+rocm7.2", "2.9+rocmsdk20251116"])
    )
    start = data.draw(st.integers(0, len(tag)))
    length = data.draw(st.integers(0, 8))
    inserted = data.draw(st.text("0123456789.+-arc\u0663", max_size=12) | st.just("9" * 5000))
    altered = tag[:start] + inserted + tag[start + length :]
    assert read_tag(altered).platform in ("rocm", "unknown")
