"""Whose fault it is when uv cannot install a project's requirements."""

import pytest

from rocm_matrix.cell.project.install import INSTALL, explain_failure
from rocm_matrix.results.types import Check


def status_after(cause):
    output = f"error: Failed to build `p @ file:///p`\n  cause: {cause}\n"
    return explain_failure(Check(name=INSTALL, status="passed", message=".", output=output), {}).status


@pytest.mark.parametrize(
    "cause",
    [
        "Failed to resolve requirements from `build-system.requires`",
        "Failed to install requirements from `build-system.requires`",
        "Failed to fetch: http://127.0.0.1:1/simple/setuptools/",
        "No space left on device (os error 28)",
        "error: command 'g++' failed: No such file or directory",
        "error: [Errno 2] No such file or directory: 'c++'",
        "fatal error: Python.h: No such file or directory",
    ],
)
def test_a_build_that_the_network_or_the_host_stopped_is_an_error(cause):
    assert status_after(cause) == "error"


def test_a_build_that_fails_by_itself_is_a_failure():
    assert status_after("The build backend returned an error") == "failed"


def test_a_build_that_took_the_reports_for_a_package_is_an_error():
    assert status_after("Multiple top-level packages discovered in a flat-layout: ['p', 'reports'].") == "error"
