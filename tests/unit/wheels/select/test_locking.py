"""From a cell to its lock, with real uv for the dependencies."""

import os
import re
from pathlib import Path

import pytest

from rocm_matrix.util.errors import BadWheels, NoVerdict
from rocm_matrix.wheels.select.locking import contradicted_pins, lock_cell
from support import on_linux
from support import replica as at
from support import standins as make
from support.channels import SET_72, TORCH_72, cell

pytestmark = on_linux


@pytest.fixture
def locked(new_run):
    return lambda *axes, **more: lock_cell(cell(*axes, **more), new_run(), print)


def test_only_the_edges_of_a_large_wheel_are_read(replica, locked):
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72, files={"torch/ballast": os.urandom(3_000_000)}))
    assert locked("7.2", "stable").files[0].size > 3_000_000
    assert replica.sent[replica.path_of("/torch-2")] < 150_000


def test_without_ranges_the_sdk_is_still_left_alone(replica, locked):
    replica.ranges = False
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    assert "rocm-sdk-device-gfx1151" in locked("7.14", "multi-arch").packages
    assert list(Path("cache/store").glob("*/rocm_sdk*")) == []


def test_a_nightly_says_its_age_and_what_was_passed_over(replica, locked):
    index = at.FAMILY_NIGHTLY.format("gfx1151")
    replica.publish(index, make.family_set("7.13.0a20260410", "2.12.0", "0.27.0"))
    replica.publish(index, make.family_set("7.13.0a20260416"))
    replica.publish(index, make.family_set("7.13.0a20260416", "2.13.0a0", "0.28.0a0"))
    replica.publish(index, make.family_set("7.13.0a20260417", vision=None))
    lock = locked("7.13", "nightly")
    assert lock.packages["torch"] == "2.11.0+rocm7.13.0a20260416"
    assert lock.date == "2026-04-16"
    assert re.search(r"built on 2026-04-16, \d+ days ago", lock.notes[0])
    assert "Passed over: 2026-04-17 (no torchvision" in lock.notes[1]


def test_a_broken_wheel_is_at_fault_only_if_its_hash_proves_that_it_was_published_so(replica, locked):
    tagged = [f"{base}+rocm7.2" for base in ("2.10.0", "0.25.0", "2.10.0")]
    replica.publish(at.PYTORCH.format("rocm7.2"), make.plain_set(*tagged))
    replica.publish(at.PYTORCH.format("rocm7.2"), [(make.torch(tagged[0])[0], b"not a zip")])
    replica.fail(r"\.metadata$", 404)
    with pytest.raises(BadWheels, match="invalid zip file"):
        locked("7.2", "pytorch")

    replica.publish(at.RADEON.format("7.2"), [*make.plain_set(*SET_72), (make.torch(TORCH_72)[0], b"not a zip")])
    with pytest.raises(NoVerdict, match="cut short or damaged"):
        locked("7.2", "stable")


def test_numpy_is_wanted_but_only_a_declared_dependency_is_required(replica, locked):
    tagged = [f"{base}+rocm7.2.0" for base in ("2.9.1", "0.24.0", "2.9.0")]
    vision_without_numpy = make.wheel("torchvision", tagged[1], tag=make.native())
    replica.publish(at.RADEON.format("7.2"), [*make.plain_set(*tagged), vision_without_numpy])
    del replica.pages[f"/{at.USER_INDEX}/numpy/"]
    assert "cannot be had" in locked("7.2", "stable").notes[0]
    del replica.pages[f"/{at.USER_INDEX}/filelock/"]
    with pytest.raises(NoVerdict, match="filelock"):
        locked("7.2", "stable")


@pytest.mark.parametrize("package", ["numpy", "filelock"])
def test_a_sign_in_page_from_the_users_index_is_not_taken_for_a_missing_package(replica, locked, package):
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72))
    replica.fail(f"/{package}/", at.PORTAL)
    with pytest.raises(NoVerdict, match="a sign-in or block page"):
        locked("7.2", "stable")


def test_an_index_without_hashes_serves_dependencies(replica, locked, monkeypatch):
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72))
    replica.publish("plain/simple", [make.wheel(name, "3.0") for name in ("numpy", "filelock", "setuptools")])
    monkeypatch.setenv("PIP_INDEX_URL", f"{replica.url}/plain/simple")
    assert locked("7.2", "stable").packages["numpy"] == "3.0"


def test_a_projects_index_keeps_its_ignore_error_codes(replica, locked, monkeypatch):
    """AMD's index answers 403 for what it lacks, at which uv stops unless it is told to go on."""
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72))
    monkeypatch.delenv("UV_NO_CONFIG")
    indexes = f"""
        [[tool.uv.index]]
        url = "{replica.url}/{at.USER_INDEX}"
        default = true
        [[tool.uv.index]]
        name = "amd"
        url = "{replica.url}/{at.MULTI_ARCH}"
    """
    Path("pyproject.toml").write_text(indexes, encoding="utf-8")
    with pytest.raises(NoVerdict, match="403"):
        locked("7.2", "stable")
    Path("pyproject.toml").write_text(indexes + "ignore-error-codes = [403]", encoding="utf-8")
    assert locked("7.2", "stable").packages["filelock"] == "3.0"


def test_the_reference_prefers_a_wheel_folder_then_the_cpu_index_then_the_users_index(replica, locked, monkeypatch):
    def packages():
        return locked("none", "reference", "cpu").packages

    assert packages()["torch"] == "99.0"
    replica.publish(at.PYTORCH.format("cpu"), make.plain_set("2.12.0+cpu", "0.27.0+cpu", None, hip=None))
    assert packages()["torchvision"] == "0.27.0+cpu"
    unfit = [make.torch("2.11.0+cpu", tag=make.native("windows")), make.torch("2.9.1+rocm7.2.0")]
    monkeypatch.setenv("UV_FIND_LINKS", str(make.write("unfit", unfit)))
    assert packages()["torch"] == "2.12.0+cpu"
    monkeypatch.setenv("PIP_FIND_LINKS", str(make.write("my #1: wheels", [make.torch("2.10.0+cpu", hip=None)])))
    assert packages()["torch"] == "2.10.0+cpu"


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ({"torch": "2.9.1", "NumPy": "2.*"}, []),
        ({"torch": "2.10.0"}, [f"it has torch {TORCH_72}, which is pinned to 2.10.0"]),
        ({"scipy": "1.0"}, ["it has no scipy, which is pinned to 1.0"]),
    ],
)
def test_a_lock_is_held_against_the_pins(replica, locked, pins, expected):
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72))
    assert contradicted_pins(cell("7.2", "stable", pins=pins), locked("7.2", "stable")) == expected
