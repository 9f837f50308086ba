import shutil
import subprocess
from pathlib import Path

import pytest

from rocm_matrix.environment.find import read_environment
from rocm_matrix.environment.pins import pin_files
from rocm_matrix.util.errors import UsageError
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


def test_writing_them_again_changes_nothing_and_the_users_constraints_stay(environment):
    config = put(environment.scheme["data"], "pip.conf", "\ufeff[global]\r\nconstraint = mine.txt\r\n")
    files = pin_files(environment, ["torch==1"])
    write(files)
    assert "constraint = mine.txt file://" in config.read_text(encoding="utf-8")
    assert pin_files(environment, ["torch==1"]) == files


def test_a_damaged_pip_configuration_is_named(environment):
    put(environment.scheme["data"], "pip.conf", "timeout = 5")
    with pytest.raises(UsageError, match=r"pip\.conf is no pip configuration"):
        pin_files(environment, [])


def test_a_signed_script_is_left_alone(environment):
    script = Path(environment.scheme["scripts"], "activate.ps1")
    script.write_bytes(script.read_bytes() + b"# SIG # Begin signature block\n")
    assert script not in pin_files(environment, [])


@pytest.mark.parametrize("shell", ["sh", "pwsh"])
def test_activation_sets_uvs_variable_until_deactivation_and_the_users_own_wins(environment, shell):
    if not shutil.which(shell):
        pytest.skip("needs PowerShell")
    write(pin_files(environment, ["torch==1"]))
    if shell == "sh":
        activate, show, set_own = ". ./activate", 'echo "[$UV_CONSTRAINT]"', "export UV_CONSTRAINT=mine"
    else:
        activate, show, set_own = ". ./activate.ps1", '"[$env:UV_CONSTRAINT]"', "$env:UV_CONSTRAINT = 'mine'"
    script = "; ".join([activate, show, "deactivate", show, set_own, activate, show, "deactivate", show])
    output = subprocess.check_output([shell, "-c", script], cwd=environment.scheme["scripts"], encoding="utf-8")
    url = Path(environment.scheme["data"], "rocm-constraints.txt").as_uri()
    assert output.split() == [f"[{url}]", "[]", "[mine]", "[mine]"]
