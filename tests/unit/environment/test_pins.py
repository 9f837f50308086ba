import shutil
import subprocess
from pathlib import Path

import pytest

from rocm_matrix.environment.find import read_environment
from rocm_matrix.environment.pins import pin_files
from support import on_linux
from support.environments import make_venv
from support.hosts import put

pytestmark = on_linux


@pytest.fixture
def environment():
    return read_environment(make_venv("it's a $venv"))


def write(files):
    for path, content in files.items():
        path.write_bytes(content)


def test_writing_them_again_changes_nothing(environment):
    write(pin_files(environment, {"torch": "1"}, set()))
    assert all(path.read_bytes() == content for path, content in pin_files(environment, {"torch": "1"}, set()).items())


def test_the_users_pins_stay_and_one_that_the_set_contradicts_becomes_a_comment(environment):
    path = put(environment.top, "rocm-constraints.txt", "torch==1\ngone==1\nnumpy<2  # mine\ntriton<3\nRocm>=1\n")
    write(pin_files(environment, {"torch": "2", "triton": "3", "rocm": "7"}, {"torch==1", "gone==1"}))
    assert path.read_text(encoding="utf-8").splitlines() == [
        "torch==2",
        "numpy<2  # mine",
        "# Replaced by rocm-matrix: triton<3",
        "triton==3",
        "Rocm>=1",
        "rocm==7",
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# why\n[install]\nconstraint = mine.txt URL\n", "# why\n[install]\nconstraint = mine.txt\n"),
        ("[install]\nconstraint = URL\nuser = no\n", "[install]\nuser = no\n"),
        ("[install]\nconstraint =\n  URL\n  mine.txt\n", "[install]\nconstraint =\n  mine.txt\n"),
        ("# mine\n[global]\ntimeout: 5", "# mine\n[global]\ntimeout: 5"),
    ],
)
def test_pips_configuration_loses_only_the_address_of_the_pins(environment, before, after):
    config = put(environment.top, "pip.conf", before.replace("URL", "file:///old/rocm-constraints.txt"))
    write(pin_files(environment, {}, set()))
    assert config.read_text(encoding="utf-8") == after


@pytest.mark.parametrize(
    "entry",
    [
        "/team/my-rocm-constraints.txt",
        "{team}/rocm-constraints.txt",
        "file://{team}/rocm-constraints.txt",
        "https://example.invalid/rocm-constraints.txt",
    ],
)
def test_pips_configuration_keeps_the_users_own_file_of_a_like_name(environment, entry):
    team = put("team", "rocm-constraints.txt").absolute().parent
    before = f"[install]\nconstraint = {entry.format(team=team)}\n"
    config = put(environment.top, "pip.conf", before)
    write(pin_files(environment, {}, set()))
    assert config.read_text(encoding="utf-8") == before


def test_a_signed_script_is_left_alone(environment):
    script = Path(environment.scheme["scripts"], "activate.ps1")
    script.write_bytes(script.read_bytes() + b"# SIG # Begin signature block\n")
    assert script not in pin_files(environment, {}, set())


@pytest.mark.parametrize("shell", ["sh", "pwsh"])
def test_activation_sets_uvs_variable_until_deactivation_and_the_users_own_wins(environment, shell):
    if not shutil.which(shell):
        pytest.skip("needs PowerShell")
    write(pin_files(environment, {"torch": "1"}, set()))
    if shell == "sh":
        activate, show, set_own = ". ./activate", 'echo "[$UV_CONSTRAINT]"', "export UV_CONSTRAINT=mine"
    else:
        activate, show, set_own = ". ./activate.ps1", '"[$env:UV_CONSTRAINT]"', "$env:UV_CONSTRAINT = 'mine'"
    script = "; ".join([activate, show, "deactivate", show, set_own, activate, show, "deactivate", show])
    output = subprocess.check_output([shell, "-c", script], cwd=environment.scheme["scripts"], encoding="utf-8")
    url = Path(environment.scheme["data"], "rocm-constraints.txt").as_uri()
    assert output.split() == [f"[{url}]", "[]", "[mine]", "[mine]"]
