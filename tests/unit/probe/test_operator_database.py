"""Which entries of torch's operator database are left out, by the database's own markers."""

import unittest
from types import SimpleNamespace

import pytest

from rocm_matrix.probe.checks import ops


def marker(decorator, only_in_test=None, *, active=True):
    def is_active(class_name, test_name, device, dtype, parameters):
        return active and only_in_test in (None, test_name)

    return SimpleNamespace(decorators=[decorator], is_active=is_active)


def skipCUDAIfRocm(test):  # noqa: N802  (torch's name)
    return test


@pytest.mark.parametrize(
    ("decorator", "hip", "is_run"),
    [
        pytest.param(marker(unittest.skip("a regression")), "7.2", False, id="skipped"),
        pytest.param(marker(unittest.expectedFailure), "7.2", False, id="expected to fail"),
        pytest.param(marker(unittest.skip("a regression"), active=False), "7.2", True, id="skipped elsewhere"),
        pytest.param(marker(unittest.skip("flaky"), "test_out"), "7.2", True, id="skipped in one test"),
        pytest.param(marker(lambda test: test), "7.2", True, id="a tolerance"),
        pytest.param(skipCUDAIfRocm, "7.2", False, id="skipped on ROCm"),
        pytest.param(skipCUDAIfRocm, None, True, id="not ROCm"),
    ],
)
def test_an_entry_is_left_out_only_if_no_test_of_torch_runs_it(monkeypatch, decorator, hip, is_run):
    monkeypatch.setattr(ops, "torch", SimpleNamespace(version=SimpleNamespace(hip=hip)))
    dtype = SimpleNamespace(itemsize=4)
    entry = SimpleNamespace(name="linalg.ldl_solve", decorators=[decorator], supported_dtypes=lambda _: [dtype])
    assert ops.supports(entry, "cuda", dtype) == is_run
