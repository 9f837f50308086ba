"""Fixtures for using the wheels package in this process, against the replica."""

import itertools

import pytest

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.util import redaction
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net import download
from rocm_matrix.wheels.net import http as retries


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    """As many tries as in real use, with next to no pause between them."""
    for module in (retries, download):
        monkeypatch.setattr(module, "BACKOFF_SECONDS", (0.01,) * len(retries.BACKOFF_SECONDS))


@pytest.fixture(autouse=True)
def secrets_are_forgotten():
    yield
    redaction._known.cache_clear()


@pytest.fixture
def new_run(replica, tmp_path):
    """Make the clients of a new run. All runs of a test share one cache."""
    numbers = itertools.count()

    def clients(catalog=None, cache=tmp_path / "cache"):
        return Clients(catalog or load_catalog(), cache, tmp_path / f"scratch-{next(numbers)}")

    return clients
