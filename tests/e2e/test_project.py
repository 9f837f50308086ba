"""The user's own project in a cell."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import checks, child_env, cli, hosts, on_linux, only_cell, statuses
from support.scenario import publish

pytestmark = pytest.mark.slow

TESTS = """
import pytest, tiny, torch
def test_double(): assert tiny.double(torch.ones(2)).tolist() == [2, 2]
@pytest.mark.skip(reason="later")
def test_later(): pass
"""


def project(matrix, dependency="torch", tests=TESTS):
    backend = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
    metadata = f'[project]\nname = "tiny"\nversion = "1"\ndependencies = ["{dependency}"]\n'
    hosts.put("tiny", "pyproject.toml", f'{backend}{metadata}[project.optional-dependencies]\ntest = ["pytest"]\n')
    hosts.put("tiny", "src/tiny.py", "def double(tensor):\n    return tensor * 2\n")
    hosts.put("tiny", "tests/test_tiny.py", tests)
    hosts.put("tiny", "rocm.toml", matrix)
    hosts.put("tiny", "noxfile.py", 'import rocm_matrix\n\nrocm_matrix.register_sessions("rocm.toml")\n')


def settings(cells, requirements='".[test]"', commands='["pytest", "-q"]'):
    table = f"[project]\nrequirements = [{requirements}]\ncommands = [{commands}]\n"
    return f'[matrix]\n{cells}\n[run]\nchecks = "numpy"\n{table}'


@pytest.mark.exhaustive
def test_a_projects_tests_run_on_real_torch_from_its_own_noxfile(reference_run):
    def nox():
        env = child_env({"ROCM_MATRIX_CACHE": reference_run / "cache", "ROCM_MATRIX_KEEP_VENVS": 0})
        # Another id than the shared run's, whose venv the other tests use.
        env["ROCM_MATRIX_TORCH"] = ".".join(only_cell(reference_run / "reports")["packages"]["torch"].split(".")[:2])
        ended = subprocess.run([sys.executable, "-m", "nox", "-s", "matrix"], cwd="tiny", env=env, check=False)
        return ended.returncode, only_cell("tiny/reports")

    project(settings('channel = "reference"'))
    exit_code, cell = nox()
    assert exit_code == 0
    assert statuses(cell)["tag[project]"] == "passed"
    assert statuses(cell)["project[pytest:tests.test_tiny.test_double]"] == "passed"
    assert statuses(cell)["project[pytest:tests.test_tiny.test_later]"] == "skipped"
    assert "test_double" in Path("tiny/reports/junit.xml").read_text(encoding="utf-8")

    project(settings('channel = "reference"'), dependency="torch==2.6.0")
    exit_code, cell = nox()
    assert exit_code == 1
    assert "would replace torch" in cell["reason"]
    assert statuses(cell)["project[pytest]"] == "skipped"


@on_linux
@pytest.mark.parametrize(
    ("options", "check", "status", "said"),
    [
        ({"dependency": "torch>=99"}, "project[install]", "failed", "would replace torch 2.12.0+rocm7.14.0"),
        ({"tests": "def test_it(): assert 1 == 2"}, "project[pytest:tests.test_tiny.test_it]", "failed", "1 == 2"),
        ({"requirements": '"."'}, "project[pytest]", "error", "requirements"),
        ({"commands": '["python", "-c", "import time; time.sleep(600)"]'}, "project[python]", "failed", "within 5 s"),
        ({"commands": '["python", "-c", "print(1)", "{gfx}; $(x)"]'}, "project[python]", "passed", "'gfx1151; $(x)'"),
    ],
)
def test_what_becomes_of_requirements_and_commands(replica, gpus, options, check, status, said):
    gpus("gfx1151")
    publish(replica)
    files = {key: options.pop(key) for key in ("dependency", "tests") if key in options}
    project(settings("rocm = 7.14", **options), **files)
    cli("run", "--matrix", "tiny/rocm.toml", "--timeout", "5" if "within" in said else "60")
    made = checks(only_cell())[check]
    assert made["status"] == status, made
    assert said in made["message"]
    assert only_cell()["status"] == status


@on_linux
def test_commands_see_only_the_cells_gpu_and_a_set_that_was_changed_fails_the_tag(replica, gpus):
    gpus("gfx1036", "gfx1151")
    publish(replica)
    sees = '["python", "-c", "import torch; assert [gfx for _, gfx in torch._visible()] == [\'gfx1151\']"]'
    project(settings('rocm = 7.14\ngfx = "gfx1151"', '"."', sees))
    assert cli("run", "--matrix", "tiny/rocm.toml").returncode == 0
    hosts.put("tiny", "src/torch/__init__.py", "__version__ = '2.12.0+cpu'")
    assert cli("run", "--matrix", "tiny/rocm.toml").returncode == 1
    after = statuses(only_cell())
    assert after["tag"] == "passed"
    assert after["tag[project]"] == "failed"
    assert after["project[python]"] == "skipped"


@on_linux
def test_a_command_that_reaches_another_torch_is_no_evidence_and_uv_run_stays_inside(replica, gpus):
    gpus("gfx1151")
    publish(replica)
    hosts.put("elsewhere", "torch.py")
    outside = f'["sh", "-c", "cd ../elsewhere && {sys.executable} -c \'import torch\'"]'
    inside = f'["{find_uv_bin()}", "run", "pytest"]'
    skipping = "import pytest, torch\ndef test_it(): pytest.skip()"
    project(settings("rocm = 7.14", commands=f"{outside}, {inside}"), tests=skipping)
    assert cli("run", "--matrix", "tiny/rocm.toml").returncode == 3
    made = checks(only_cell())
    assert made["project[sh]"]["status"] == "error"
    assert "elsewhere/torch.py" in made["project[sh]"]["message"]
    assert made["project[uv]"]["diagnosis"]["kind"] == "tests-skipped"
    assert not Path("tiny/.venv").exists()


@on_linux
@pytest.mark.parametrize("variable", ["UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT_ENVIRONMENT"])
def test_uv_in_a_command_sees_the_cells_venv_whatever_the_shell_says(replica, gpus, variable):
    gpus("gfx1151")
    publish(replica)
    project(settings("rocm = 7.14", "", f'["{find_uv_bin()}", "pip", "show", "rocm-sdk-core"]'))
    ended = cli("run", "--matrix", "tiny/rocm.toml", env={variable: "1" if "SYSTEM" in variable else sys.prefix})
    assert ended.returncode == 0
    assert statuses(only_cell())["project[uv]"] == "passed"


@on_linux
def test_a_report_folder_that_setuptools_takes_for_a_package_is_explained(replica, gpus):
    gpus("gfx1151")
    publish(replica)
    project(settings("rocm = 7.14"))
    Path("tiny/src").rename("tiny/mylib")
    cli("run", "--matrix", "rocm.toml", cwd="tiny")
    assert "build/reports" in checks(only_cell("tiny/reports"))["project[install]"]["diagnosis"]["fix"]
