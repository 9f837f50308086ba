"""The edit that makes a uv project name a wheel set."""

import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from packaging.markers import Marker
from uv import find_uv_bin

from rocm_matrix.environment import uv_project
from rocm_matrix.results.lock import Lock, LockedFile
from rocm_matrix.util.errors import UsageError
from support import PYTHON, standins
from support.hosts import put

WITH_CUDA = f"""\
[project]
name = "mine"
version = "1"
requires-python = "=={PYTHON}.*"
dependencies = ["torch>=2.7"]

[tool.uv]
package = false  # only scripts

[tool.uv.sources]
torch = {{ index = "cuda" }}

[[tool.uv.index]]
name = "cuda"
url = "cuda"
format = "flat"
explicit = true
"""


def lock_of(*urls):
    names = [url.rpartition("/")[2] for url in urls]
    files = [
        LockedFile(name=name.partition("-")[0], version="1", filename=name, url=url)
        for name, url in zip(names, urls, strict=True)
    ]
    return Lock(cell="cell", files=tuple(files))


def edit(path, lock):
    path.write_bytes(uv_project.with_wheel_set(path, lock, PYTHON))
    return path.read_text(encoding="utf-8")


def test_the_users_own_source_stays_for_other_hosts_and_uv_accepts_both():
    standins.write("cuda", [standins.wheel("torch", "2.8")])
    ours = next(standins.write("ours", [standins.wheel("torch", "2.12+rocm")]).iterdir())
    path = put(".", "pyproject.toml", WITH_CUDA)
    text = edit(path, lock_of(ours.absolute().as_uri()))
    assert "package = false  # only scripts" in text
    sources = tomli.loads(text)["tool"]["uv"]["sources"]["torch"]
    assert [("index" in source, Marker(source["marker"]).evaluate()) for source in sources] == [
        (False, True),
        (True, False),
    ]
    assert edit(path, lock_of(ours.absolute().as_uri())) == text

    subprocess.run([find_uv_bin(), "lock", "--offline", "--no-cache", "--python", sys.executable], check=True)
    assert not uv_project.would_replace(Path(".venv").absolute(), "2.12+rocm")
    assert uv_project.would_replace(Path(".venv").absolute(), "2.13+rocm")


def test_a_package_of_the_earlier_set_goes():
    path = put(".", "pyproject.toml", WITH_CUDA)
    edit(path, lock_of("https://a.invalid/torch-1.whl", "https://a.invalid/triton-1.whl"))
    text = edit(path, lock_of("https://a.invalid/torch-2.whl"))
    assert "triton" not in text
    assert "torch-1" not in text


def test_a_secret_address_or_a_damaged_file_is_refused():
    with pytest.raises(UsageError, match="holds a secret"):
        edit(put(".", "pyproject.toml", WITH_CUDA), lock_of("https://me:word@a.invalid/torch-1.whl"))
    with pytest.raises(UsageError, match="not valid TOML"):
        edit(put(".", "pyproject.toml", "[project"), lock_of())


def test_only_the_environment_of_a_project_of_uvs_counts():
    pyproject = put(Path.cwd(), "pyproject.toml", '[project]\nname = "mine"\n')
    venv = Path(".venv").absolute()
    assert uv_project.find_project(venv) is None
    put(".", ".python-version", "# 3.9 was too old\ncpython@3.13.1\n")
    assert uv_project.find_project(venv) == pyproject
    assert uv_project.pinned_python(venv) == ("3.13",)
    assert uv_project.find_project(venv.with_name("other")) is None
