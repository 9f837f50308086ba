"""The list of checks is filled by importing them. A command that runs no check must find it full too."""

import subprocess
import sys

import pytest

from support import child_env


@pytest.mark.parametrize("module", ["results.changes", "cell.suite"])
def test_a_fresh_process_knows_the_checks(module):
    code = f"from rocm_matrix.{module} import CHECKS; print('triton' in CHECKS)"
    assert subprocess.check_output([sys.executable, "-c", code], env=child_env({}), text=True).strip() == "True"
