"""The user's own project in a cell."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import checks, child_env, cli, hosts, on_linux, only_cell, standins, statuses
from support.replica import USER_INDEX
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
def test_a_report_folder_is_not_taken_for_a_package_except_in_an_editable_install_which_is_explained(replica, gpus):
    gpus("gfx1151")
    publish(replica)
    project(settings("rocm = 7.14", '"."', ""))
    Path("tiny/src").rename("tiny/mylib")
    assert cli("run", "--matrix", "rocm.toml", cwd="tiny").returncode == 0
    hosts.put("tiny", "rocm.toml", settings("rocm = 7.14", '"-e ."', ""))
    cli("run", "--matrix", "rocm.toml", cwd="tiny")
    assert "build/reports" in checks(only_cell("tiny/reports"))["project[install]"]["diagnosis"]["fix"]


@on_linux
def test_a_kept_venv_loses_a_dependency_and_a_module_that_the_project_has_dropped(replica, one_gpu):
    publish(replica)
    replica.publish(USER_INDEX, [standins.wheel("helper", "1.0")])
    matrix = settings("rocm = 7.14", '"."', '["python", "-c", "import helper"], ["python", "-c", "import old"]')
    project(matrix, dependency="helper")
    hosts.put("tiny", "src/old.py")
    assert cli("run", "--matrix", "tiny/rocm.toml", "-r").returncode == 0
    project(matrix)
    Path("tiny/src/old.py").unlink()
    cli("run", "--matrix", "tiny/rocm.toml", "-r")
    assert statuses(only_cell())["project[python]"] == statuses(only_cell())["project[python-2]"] == "failed"


@on_linux
@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("os.abort()", "failed", "SIGABRT"),
        ("os.kill(os.getpid(), 9)", "error", "killed from outside"),
        pytest.param("os._exit(0)", "failed", "exited while", marks=pytest.mark.exhaustive),
        pytest.param("time.sleep(600)", "failed", "within 30 s", marks=pytest.mark.exhaustive),
    ],
)
def test_an_abort_keeps_the_tests_before_it_and_names_its_own(replica, one_gpu, ending, status, said):
    publish(replica)
    tests = f"""
import os, time, pytest
class TestA:
    @pytest.mark.parametrize("size", ["a/b.py"])
    def test_good(self, size): pass
def test_bad(): assert 1 == 2
def test_skip(): pytest.skip("later")
def test_end(): {ending}
def test_after(): pass
"""
    commands = '["pytest"], ["pytest", "-k", "not test_end"]'
    project(settings("rocm = 7.14", '"--group test"', commands) + "timeout = 30\n", tests=tests)
    hosts.put("tiny", "pyproject.toml", '[dependency-groups]\ntest = ["pytest"]\n')
    cli("run", "--matrix", "tiny/rocm.toml")
    made = checks(only_cell())
    aborted = {name.removeprefix("project[pytest:"): check for name, check in made.items() if "[pytest:" in name}
    last = aborted.pop("tests.test_tiny.test_end]")
    assert last["status"] == status
    assert said in last["message"]
    assert made["project[pytest]"]["metrics"]["stopped_early"] == 1
    assert len(aborted) == 3
    for title, check in aborted.items():
        from_junit = made[f"project[pytest-2:{title}"]
        assert (check["status"], check["message"]) == (from_junit["status"], from_junit["message"])


@on_linux
def test_the_projects_deadline_overrules_that_of_the_checks_and_a_commands_own_overrules_both(replica, one_gpu):
    publish(replica)
    sleep = '["python", "-c", "import time; time.sleep(3)"]'
    project(settings("rocm = 7.14", "", f"{sleep}, {{ run = {sleep}, timeout = 0.5 }}") + "timeout = 600\n")
    cli("run", "--matrix", "tiny/rocm.toml", "--checks", "project", "--timeout", "2")
    assert statuses(only_cell())["project[python]"] == "passed"
    assert "within 0.5 s" in checks(only_cell())["project[python-2]"]["message"]
