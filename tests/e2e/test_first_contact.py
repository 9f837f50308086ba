"""An owner's first `setup`, on the ROCm-like torch with the reported faults of four kinds of host."""

import dataclasses
import json
import re
import subprocess
from pathlib import Path

import pytest

from support import cells, cli, statuses
from support.replica import MULTI_ARCH
from support.rocm_like import GFX1151, GFX1151_NIGHTLY, HERE, NO_HEADERS, RDNA2, RDNA4

pytestmark = pytest.mark.slow
RELEASES = ("7.14.1", "7.14.0")
#: The checks size their work by the memory too, and the CPU has to do that work.
MEMORY = 512 << 20


@pytest.fixture
def set_up(rocm_like, replica, monkeypatch):
    """Run `setup` on a host whose faults are in every release, and return what it said."""

    def run(host, *options, releases=RELEASES, exit_code=0):
        for name, value in dataclasses.replace(host, memory=MEMORY).write("sysroot").items():
            monkeypatch.setenv(name, value)
        for release in releases:
            replica.publish(MULTI_ARCH, rocm_like.wheel_set(release, host))
        sets = ["--rocm", ",".join(releases), "--channel", "multi-arch"]
        ended = cli("setup", "--env", "env", *sets, "--yes", *options, timeout=1800)
        print(ended.stdout)
        assert ended.returncode == exit_code, ended.stderr
        return " ".join(ended.stdout.split())

    return run


def downloads():
    return len(list(Path("cache").rglob("torch-*.whl")))


def fitness_for_images(said):
    """Read the last screen's verdict. Whether the CPU's kernels seem slow depends on the host's load."""
    return re.search(r"Ready: .*Uses: (\w+): image\.", said)[1].replace("slow", "works")


def make_image():
    """Run a small diffusion model as the owner would, see that it is right, and say whether MIOpen was on."""
    made = json.loads(subprocess.check_output(["env/bin/python", "-I", HERE / "diffusion.py"]))
    assert made["error"] < 0.01
    return made["miopen"]


@pytest.mark.parametrize(
    ("host", "fitness", "limit"),
    [
        pytest.param(RDNA2, "works", "int8 matrix products", id="rdna2"),
        pytest.param(NO_HEADERS, "limited", "model[mobile-float32]", id="no-headers"),
    ],
)
def test_one_download_ends_in_right_images_and_says_what_is_limited(set_up, host, fitness, limit):
    said = set_up(host, "--for", "image")
    last_screen = said.partition("Ready: ")[2]
    assert downloads() == 1
    assert make_image()
    assert ("C++ headers" in said.partition("Trying torch")[0]) == (not host.has_headers)
    assert fitness_for_images(said) == fitness
    assert limit in last_screen
    assert "MIOpen is off" not in last_screen
    assert ("convolution in float16" in said) == (host is RDNA2)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("host", "cured"), [(GFX1151, "attention in bfloat16"), (RDNA4, "mm in float32 with rows over")]
)
def test_a_limit_that_a_workaround_lifts_is_gone(set_up, host, cured):
    said = set_up(host, "--for", "image")
    assert downloads() == 1
    assert make_image()
    assert cured in said
    assert fitness_for_images(said) == "works"


@pytest.mark.exhaustive
@pytest.mark.parametrize("host", [RDNA4, GFX1151, RDNA2, NO_HEADERS], ids=lambda host: host.gfx)
def test_with_no_use_named_one_download_serves_every_use(set_up, host):
    last_screen = set_up(host).partition("Ready: ")[2]
    uses = last_screen.partition("Uses: ")[2].partition(".")[0]
    assert downloads() == 1
    make_image()
    assert "broken" not in uses
    assert "not tested" not in uses
    assert ("slow" in uses) == ("Slow for" in last_screen)
    assert "Avoid:" not in last_screen  # Each of their limits has a workaround.


def test_missing_headers_are_the_hosts_fault_and_a_torch_that_is_there_gets_miopen_turned_off(set_up, rocm_like):
    rocm_like.make_venv("env", NO_HEADERS)
    assert "MIOpen is off" in set_up(NO_HEADERS, "--checks", "batchnorm", releases=RELEASES[1:])
    (with_miopen,) = Path("reports/before/earlier-runs").iterdir()
    assert [statuses(cell)["batchnorm"] for cell in cells(with_miopen).values()] == ["error"]
    assert downloads() == 0
    assert not make_image()


def test_a_new_venv_without_the_headers_gets_miopen_off_where_the_work_needs_them(set_up):
    assert "MIOpen is off" in set_up(NO_HEADERS, "--checks", "batchnorm")
    assert [cell["status"] for cell in cells().values() if cell["device"]] == ["error", "passed"]
    assert downloads() == 1
    assert not make_image()


def test_a_build_whose_image_decoder_is_wrong_is_installed_with_a_workaround_in_one_change(set_up):
    said = set_up(GFX1151_NIGHTLY, "--checks", "model[diffusion-float16]", releases=RELEASES[:1])
    assert "model[diffusion-float16] failed" in said
    assert "scaled_dot_product_attention in float16 with head size over 256" in said
    assert make_image()
    assert cli("use", "--undo", "--env", "env", "--yes").returncode == 0
    assert not list(Path("env").rglob("*workarounds*"))


@pytest.mark.parametrize("has_torch", [False, True])
def test_miopen_is_turned_off_where_no_workaround_cures_it(set_up, rocm_like, has_torch):
    host = dataclasses.replace(RDNA2, has_old_torch=True)
    if has_torch:
        rocm_like.make_venv("env", host)
    said = set_up(host, "--checks", "conv2d[float16]", releases=RELEASES[1:])
    assert "no workaround was found for conv2d[float16]" in said
    assert "MIOpen is off" in said
    assert not make_image()
