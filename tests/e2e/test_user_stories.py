"""A ComfyUI-like folder and a uv project, each through setup, an add-on, a move, an upgrade and an undo."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from rocm_matrix.matrix.platforms import host_os
from support import PYTHON, hosts, standins
from support.environments import InProcess, append, installed
from support.replica import MULTI_ARCH, USER_INDEX

#: Under Wine, only the quick tests run.
pytestmark = [] if sys.platform == "win32" else [pytest.mark.slow]
SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"
FIRST, NEWER, FROM_THE_INDEX = "2.12.0+rocm7.14.0", "2.12.0+rocm7.14.1", "99.0"
SHOW_TORCH = "import torch; print(torch.__version__)"
PYPROJECT = f"""\
# My project.
[project]
name = "mine"
version = "1"
requires-python = "=={PYTHON}.*"
dependencies = [
    "torch",  # the big one
]

[tool.ruff]
line-length   = 100
"""


@pytest.fixture(autouse=True)
def host(replica, gpus, tmp_path, monkeypatch):
    gpus("gfx1151")
    if sys.platform == "win32":
        hosts.program(
            tmp_path / "programs", "hipInfo", "print('device#  0\\nName:  Stand-in 0\\ngcnArchName:  gfx1151')"
        )
        monkeypatch.delenv("ROCM_MATRIX_SYSROOT")
        monkeypatch.setenv("PATH", str(tmp_path / "programs"), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(Path(find_uv_bin()).parent), prepend=os.pathsep)
    monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.delenv("PIP_NO_INDEX", raising=False)
    for release in ("7.14.0", "7.14.1"):
        replica.publish(MULTI_ARCH, standins.multi_arch_set(release, os=host_os()))
    addons = [standins.wheel("addon", "1", requires=["torch"]), standins.wheel("addon", "2", requires=["torch>=99"])]
    replica.publish(USER_INDEX, [*addons, standins.wheel("tool", "1")])


def rocm_matrix(*arguments):
    ended = InProcess(*arguments)
    assert ended.code == 0, ended.output
    return ended.text


def setup(env, releases, *options):
    return rocm_matrix(
        "setup", "--env", env, "--rocm", releases, "--channel", "multi-arch", "--checks", "train", "--yes", *options
    )


def run(*command, cwd=None):
    ended = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", timeout=600, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout.strip()


def activated(venv, command):
    if sys.platform == "win32":
        return run("cmd", "/c", hosts.put(".", "session.cmd", f'@call "{venv}\\Scripts\\activate.bat"\n@{command}\n'))
    return run("bash", "-c", f'. "$0/bin/activate" && {command}', venv)


def test_a_comfyui_like_folder():
    def torch_of(venv):
        return run(venv.absolute() / SCRIPTS / "python", "-c", SHOW_TORCH)

    hosts.put("ComfyUI", "pyproject.toml", '[project]\nname = "ComfyUI"\nversion = "1"\n')
    requirements = hosts.put("ComfyUI", "requirements.txt", "torch\ntorchvision\naddon\n")
    venv = Path("ComfyUI/venv")
    setup(venv, "7.14.0")
    assert torch_of(venv) == FIRST

    activated(venv, f"pip install -r {requirements}")
    append(venv / "rocm-settings.env", "COMFY_MODELS=~/models")
    assert (torch_of(venv), installed(venv)["addon"]) == (FIRST, "1")

    venv = Path("ComfyUI").rename("My AI") / "venv"
    activated(venv, "pip install --upgrade addon torch")
    activated(venv, "uv pip install --upgrade addon torch")
    assert torch_of(venv) == FIRST

    setup(venv, "7.14.0,7.14.1", "--upgrade")
    assert torch_of(venv) == NEWER

    rocm_matrix("use", "--undo", "--env", venv)
    activated(venv, "pip install --upgrade addon torch")
    assert (torch_of(venv), installed(venv)["addon"]) == (FIRST, "1")
    models = run(venv.absolute() / SCRIPTS / "python", "-c", "import os; print(os.environ['COMFY_MODELS'])")
    assert Path(models) == Path.home() / "models"


def test_a_uv_project():
    def torch_of(project):
        return run("uv", "run", "--locked", "python", "-c", SHOW_TORCH, cwd=project)

    project = hosts.put("project", "pyproject.toml", PYPROJECT).parent
    run("uv", "sync", "--python", sys.executable, cwd=project)
    assert torch_of(project) == FROM_THE_INDEX
    assert "+ [tool.uv.sources]" in setup(project / ".venv", "7.14.0").partition("checks passed")[0]
    assert torch_of(project) == FIRST
    assert (project / "pyproject.toml").read_text(encoding="utf-8").startswith(PYPROJECT)

    run("uv", "add", "addon<2", cwd=project)
    run("uv", "add", "--dev", "tool", cwd=project)
    assert torch_of(project) == FIRST

    project = project.rename("moved project")
    run("uv", "sync", cwd=project)
    assert torch_of(project) == FIRST
    assert "amd-torch-device-gfx1151" in installed(project / ".venv")

    setup(project / ".venv", "7.14.0,7.14.1", "--upgrade")
    assert torch_of(project) == NEWER

    rocm_matrix("use", "--undo", "--env", project / ".venv")
    assert torch_of(project) == FIRST
    rocm_matrix("use", "--undo", "--env", project / ".venv")
    assert torch_of(project) == FROM_THE_INDEX
    assert {"addon", "tool"} <= installed(project / ".venv").keys()
    text = (project / "pyproject.toml").read_text(encoding="utf-8")
    assert "rocm" not in text
    assert '"torch",  # the big one' in text or '"torch", # the big one' in text
