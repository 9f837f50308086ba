import os
from pathlib import Path
from unittest import mock

from planted import Fault


def no_reduction():
    return mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1] / "in_ranks"))


FAULTS = [Fault("all-reduce", no_reduction, says="the sum on rank 0", slow=True)]
