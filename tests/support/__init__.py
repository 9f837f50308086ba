"""What the tests share: outside data, stand-in wheels, a replica of the indexes, and the command line."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]


def shared(name):
    """A path under the outside test data, which is read in place. The test skips where that is absent."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the outside test data {name} in ../shared/data")
    return path


def child_env(env=None):
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "pipeline")}
    if sys.platform == "win32":  # There, Python would write to a pipe in the system's code page.
        variables["PYTHONIOENCODING"] = "utf-8"
    return variables | {name: str(value) for name, value in (env or {}).items()}


def command(*arguments):
    return [sys.executable, "-m", "rocm_matrix", *map(str, arguments)]


def cli(*arguments, env=None, timeout=600, **options):
    """Run the command line as a user would. No input may ever end in a traceback of ours."""
    ended = subprocess.run(
        command(*arguments),
        env=child_env(env),
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
        **options,
    )
    assert "rocm_matrix/__main__.py" not in ended.stderr.replace("\\", "/"), ended.stderr
    return ended


def cells(out="reports"):
    return {cell["id"]: cell for cell in json.loads(Path(out, "results.json").read_text(encoding="utf-8"))["cells"]}


def only_cell(out="reports"):
    (cell,) = cells(out).values()
    return cell


def checks(cell):
    return {check["name"]: check for check in cell["checks"]}


def statuses(cell):
    return {check["name"]: check["status"] for check in cell["checks"]}


def start(arguments, env=None, **options):
    """For tests that interrupt the command."""
    return subprocess.Popen(
        arguments, env=child_env(env), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.02)
    return value


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PY = f"py{PYTHON.replace('.', '_')}"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux: its stand-in wheels, KFD or signals")


def leaves(value, path=()):
    """Return each plain value of some JSON data, with the keys that lead to it."""
    if not isinstance(value, (dict, list, tuple)):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, (*path, key))}
