"""What the tests share: outside data, stand-in wheels, a replica of the indexes, and the command line."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def shared(name):
    """A path under the outside test data, which is read in place. The test skips where that is absent."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the outside test data {name} in ../shared/data")
    return path


def child_env(env=None):
    return {**os.environ, "PYTHONPATH": str(ROOT / "pipeline"), **{k: str(v) for k, v in (env or {}).items()}}


def command(*arguments):
    return [sys.executable, "-m", "rocm_matrix", *map(str, arguments)]


def cli(*arguments, env=None, **options):
    """Run the command line as a user would. No input may ever end in a traceback of ours."""
    ended = subprocess.run(
        command(*arguments),
        env=child_env(env),
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        check=False,
        **options,
    )
    assert "rocm_matrix/__main__.py" not in ended.stderr.replace("\\", "/"), ended.stderr
    return ended
