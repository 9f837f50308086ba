"""`--waivers`: a waived failure is shown as known in every report, and fails neither `run` nor Nox."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rocm_matrix.cli.main import main
from support import PYTHON, child_env, hosts, on_linux, scenario
from support.fleet import WRONG, host_variables, on_host

pytestmark = [on_linux, pytest.mark.slow]

MATRIX = f"""
[matrix]
rocm = "7.14"
channel = "multi-arch"
gfx = "gfx1151"
python = "{PYTHON}"

[run]
checks = ["batchnorm", "train"]

[[policy.waive]]
check = "batchnorm"
reason = "A planted fault."
link = "ticket-7"
expires = 2999-01-01
"""
WAIVER = "waived until 2999-01-01: A planted fault. ticket-7"


@pytest.fixture(autouse=True)
def matrix_file(replica):
    scenario.publish(replica)
    hosts.put(".", "m.toml", MATRIX)


def test_a_known_failure_passes_only_with_the_option_and_while_its_waiver_holds():
    ended = on_host(".", "run", "--matrix", "m.toml", "--waivers", faults={"batchnorm": WRONG})
    assert ended.returncode == 0, ended.stdout
    assert "KNOWN batchnorm" in ended.stdout
    assert WAIVER in ended.stdout
    for name in ("summary.md", "index.html", "junit.xml"):
        assert WAIVER in Path("reports", name).read_text(encoding="utf-8"), name
    assert ElementTree.parse("reports/junit.xml").getroot().get("failures") == "0"

    assert main(["report", "reports", "--out", "plain"]) == 1
    assert main(["report", "reports", "--out", "waived", "--matrix", "m.toml", "--waivers"]) == 0
    hosts.put(".", "m.toml", MATRIX.replace("2999", "2001"))
    assert main(["report", "reports", "--out", "expired", "--matrix", "m.toml", "--waivers"]) == 1


@pytest.mark.parametrize(("faults", "exit_code"), [(["batchnorm"], 0), (["batchnorm", "train"], 1)])
def test_nox_fails_only_on_what_is_not_waived(faults, exit_code):
    hosts.put(".", "noxfile.py", "import rocm_matrix\nrocm_matrix.register_sessions('m.toml')\n")
    env = child_env(host_variables(".", ["gfx1151"], faults=dict.fromkeys(faults, WRONG)))
    command = [sys.executable, "-m", "nox", "-s", "matrix", "--", "--waivers"]
    ended = subprocess.run(command, env=env, capture_output=True, encoding="utf-8", check=False)
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
