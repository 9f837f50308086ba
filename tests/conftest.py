import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock
import pytest

from support import PYTHON, cli, hosts, imperfect, only_cell, standins, virtual_gpus
from support.replica import USER_INDEX, Replica
from support.rocm_like import Build


def pytest_configure():
    """What the tests' hundreds of child processes inherit."""
    # A background job starts with Ctrl-C ignored, and then no command could be interrupted.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):  # So does a job under nohup with the signal of a closed terminal.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # Without bytecode, most of each command's time goes to compiling.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if "PYTEST_XDIST_WORKER" in os.environ:  # Every core is busy, and torch's threads would spin while they wait.
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test gets an empty folder, an empty cache, a host without GPUs, and no way to AMD's hosts."""
    # Nox points uv at the venv that runs the tests, which a test's `uv sync` would then empty.
    installers = ("UV_PYTHON", "UV_PROJECT_ENVIRONMENT", "UV_SYSTEM_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX")
    ours = ("ROCM_", "_ROCM_", "HSA_", "GITHUB_", "NOX")
    for name in list(os.environ):
        if name in installers or name.startswith(ours) or name.endswith(("_VISIBLE_DEVICES", "_DEVICE_ORDINAL")):
            monkeypatch.delenv(name)
    for name, value in _isolation(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", None)  # It would remember an earlier test's TMPDIR.
    monkeypatch.chdir(tmp_path)


def _isolation(folder):
    for name in ("sysroot", "tmp"):
        (folder / name).mkdir(exist_ok=True)
    return {
        "ROCM_MATRIX_SYSROOT": str(folder / "sysroot"),
        "ROCM_MATRIX_CACHE": str(folder / "cache"),
        "ROCM_MATRIX_MIRROR": (folder / "no-mirror").as_uri(),
        "TMPDIR": str(folder / "tmp"),  # The GPU locks lie there.
        "UV_PYTHON_DOWNLOADS": "never",
    }


def _once(tmp_path_factory, name, make):
    """A folder that is filled once, however many processes run the tests."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with filelock.FileLock(f"{folder}.lock"):
        if not (folder / "done").exists():
            folder.mkdir(exist_ok=True)
            make(folder)
            (folder / "done").touch()
    return folder


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """The folder of one real run of the reference cell, with its cache and its venv."""

    def run(folder):
        options = ["--channel", "reference", "--suite", "smoke", "--keep-venvs"]
        ended = cli("run", *options, env=_isolation(folder), cwd=folder)
        assert ended.returncode == 0, ended.stdout + ended.stderr

    return _once(tmp_path_factory, "reference", run)


@pytest.fixture(scope="session")
def torch_env(request):
    """The Python of a venv with real torch, compiled as far as the checks import it.

    TESTS_TORCH_PYTHON names one that is already there, which saves installing torch for each run of the tests.
    """
    if "TESTS_TORCH_PYTHON" in os.environ:
        return Path(os.environ["TESTS_TORCH_PYTHON"])
    reference_run = request.getfixturevalue("reference_run")
    venv = Path(only_cell(reference_run / "reports")["notes"][-1].removeprefix("The venv is kept at "))
    python = venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    subprocess.run([python, "-c", "import torch._dynamo, numpy"], check=True)
    return python


@pytest.fixture(scope="session")
def tool_wheels(tmp_path_factory):
    """Real wheels from the default index: setuptools builds the `rocm` sdist, and projects are tested with pytest."""

    def download(folder):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", folder]
        subprocess.run([*pip, "setuptools>=70.2", "pytest"], check=True, capture_output=True)

    return [(path.name, path.read_bytes) for path in _once(tmp_path_factory, "tools", download).glob("*.whl")]


@pytest.fixture
def replica(monkeypatch, tool_wheels):
    """Empty indexes of AMD's, and a user's index whose decoys outrank every ROCm build."""
    server = Replica()
    decoys = [standins.wheel(name, "99.0") for name in ("torchvision", "torchaudio", "triton", "rocm", "rocm-sdk-core")]
    ordinary = [standins.wheel("numpy", "2.0"), standins.wheel("numpy", "1.26"), standins.wheel("filelock", "3.0")]
    server.publish(USER_INDEX, [*tool_wheels, *ordinary, *decoys, standins.torch("99.0", hip=None, tag="py3-none-any")])
    for name in list(os.environ):
        if re.match(r"(PIP|UV)_(.*INDEX|FIND_LINKS|CONSTRAINT)", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/{USER_INDEX}")
    monkeypatch.setenv("ROCM_MATRIX_MIRROR", server.url)
    monkeypatch.setenv("ROCM_MATRIX_PYTHON", PYTHON)
    monkeypatch.setenv("ROCM_MATRIX_DATA", "generated")
    yield server
    server.close()


@pytest.fixture
def imperfect_nights(request, tmp_path_factory):
    """The folder that `support.imperfect` fills, once for all tests. They must not change it."""

    def play(folder):
        imperfect.play(folder, request.getfixturevalue("replica"))

    return _once(tmp_path_factory, "imperfect", play)


@pytest.fixture(scope="session")
def hip_runtime(tmp_path_factory):
    """The variables under which the real HIP runtime lists the GPUs of the folder that FAKE_KFD names."""
    return virtual_gpus.build_driver(tmp_path_factory.mktemp("fake-kfd"))


@pytest.fixture(scope="session")
def rocm_like(tmp_path_factory, torch_env):
    """The ROCm-like torch. TESTS_ROCM_LIKE_FOLDER names a folder that keeps its compiled parts between runs."""
    if sys.platform != "linux" or not shutil.which("c++"):
        pytest.skip("needs Linux and a C++ compiler")
    folder = os.environ.get("TESTS_ROCM_LIKE_FOLDER") or _once(tmp_path_factory, "rocm-like", lambda _: None)
    return Build(folder, torch_env)


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Give the host these GPUs, and let the stand-in torch see them."""

    def install(*targets):
        hosts.sysroot(tmp_path / "sysroot", *targets)
        monkeypatch.setenv("STANDIN_GPUS", ",".join(filter(None, targets)))

    return install


@pytest.fixture
def one_gpu(gpus):
    gpus("gfx1151")
