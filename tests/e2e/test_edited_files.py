"""What the commands say of settings and pins that the user has edited."""

from pathlib import Path

import pytest

from support import on_linux, standins
from support.environments import InProcess, make_venv, site_packages
from support.hosts import put

pytestmark = [on_linux, pytest.mark.usefixtures("one_gpu")]


@pytest.mark.slow
def test_setup_does_not_promise_a_pin_that_the_user_deleted():
    make_venv("env", [standins.torch("2.12.0+rocm7.2")])
    setup = ("setup", "--env", "env", "--checks", "train", "--yes")
    assert "pip always keeps this set. " in InProcess(*setup).text
    Path("env/rocm-constraints.txt").write_text("# torch==2.12.0+rocm7.2\n", encoding="utf-8")
    (site_packages() / "_rocm_matrix_settings.pth").unlink()
    assert "apart from torch, which you unpinned" in InProcess(*setup).text


def test_check_names_a_bad_setting_as_bad_input_and_not_as_a_fault_of_the_host():
    make_venv("env", [standins.torch("2.12.0+rocm7.2")])
    put("env", "rocm-settings.env", "A=1\nset B=2\n")
    ended = InProcess("check", "--env", "env", "--checks", "train")
    assert ended.code == 2
    assert "line 2 is not a setting" in ended.text
    assert "unknown" not in ended.text
