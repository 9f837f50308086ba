"""`audit` accepts what `lock` accepts: both judge markers and pins by the same rules."""

import pytest

from support import PYTHON, checks, cli, only_cell, standins

OTHER_PYTHON = "3.12" if PYTHON == "3.11" else "3.11"
TORCH = "2.9.1+rocm7.2.0.git7e1940d4"
VISION = "0.24.0+rocm7.2.0.gitb919bd0c"
ANY = "py3-none-any"

CASES = {
    "a marker for this host's Python": [f'torch==2.8.0; python_version == "{PYTHON}"'],
    "a pin with .lw": ["torch==2.9.1+rocm7.2.0.lw.git7e1940d4"],
}


@pytest.mark.parametrize("case", CASES)
def test_audit_agrees_with_lock(replica, case):
    vision = standins.wheel("torchvision", VISION, requires=CASES[case], tag=ANY)
    standins.write("dist", [standins.torch(TORCH, tag=ANY), vision])
    selection = ["--wheels", "dist", "--gfx", "gfx1151", "--python", OTHER_PYTHON]
    locked = cli("lock", *selection)
    assert locked.returncode == 0, locked.stdout
    audited = cli("audit", *selection)
    assert audited.returncode == 0, audited.stdout
    assert checks(only_cell())["set"]["status"] == "passed"
