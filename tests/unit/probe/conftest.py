import contextlib

import pytest

from support.workers import Workers


@pytest.fixture(scope="session")
def workers(torch_env, tmp_path_factory):
    with contextlib.closing(Workers(torch_env, tmp_path_factory.mktemp("workers"))) as shared_workers:
        yield shared_workers
