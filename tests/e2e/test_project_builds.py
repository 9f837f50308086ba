"""A project that compiles is built in each cell, against that cell's torch, and shares no binary with another."""

import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import cells, checks, cli, environments, hosts, on_linux, only_cell, rocm_like, standins, statuses
from support.replica import MULTI_ARCH, USER_INDEX
from support.scenario import SELECTED, publish, two_releases

pytestmark = [pytest.mark.slow, on_linux, pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")]

SOURCE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", BUILT_FOR};
PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&definition); }
"""
BUILD = """
import os, torch
from setuptools import Extension, setup
built_for = " ".join([torch.__version__, os.environ["PYTORCH_ROCM_ARCH"], os.environ["FLAVOUR"]])
macros = [("BUILT_FOR", f'"{built_for}"')]
"""
SETUP = (
    BUILD
    + """
native = Extension("ext._native", ["native.cpp"], define_macros=macros)
setup(name="ext", version="1", packages=["ext"], ext_modules=[native])
"""
)
TEST = """
import sys, torch
from ext import _native
assert _native.__doc__ == f"{torch.__version__} {sys.argv[1]} mint", _native.__doc__
"""
DECLARED = '[build-system]\nrequires = ["setuptools", "torch"]\nbuild-backend = "setuptools.build_meta"\n'
RUN_TEST = '["python", "test.py", "{gfx}"]'
RUN = ("run", "--matrix", "ext/rocm.toml", "--checks", "project")


def extension(requirements, commands=RUN_TEST, pyproject=DECLARED, setup=SETUP, source=SOURCE, test=TEST):
    matrix = f'[matrix]\nenv.FLAVOUR = "mint"\n[project]\nrequirements = [{requirements}]\ncommands = [{commands}]\n'
    files = {"rocm.toml": matrix, "setup.py": setup, "native.cpp": source, "test.py": test, "ext/__init__.py": ""}
    for name, text in files.items():
        hosts.put("ext", name, text)
    if pyproject:
        hosts.put("ext", "pyproject.toml", pyproject)


def assert_both_pass(ended):
    assert [statuses(cell)["project[python]"] for cell in cells().values()] == ["passed"] * 2, ended.stderr
    assert ended.returncode == 0


INSTALLED_TEST = '["python", "-I", "test.py", "{gfx}"]'


@pytest.mark.parametrize(
    ("requirements", "commands", "pyproject"),
    [
        ('"."', INSTALLED_TEST, DECLARED),
        ('"-e ."', RUN_TEST, None),
        pytest.param('"-r requirements.txt"', RUN_TEST, DECLARED, marks=pytest.mark.exhaustive),
        pytest.param(
            '"setuptools"',
            f'["python", "setup.py", "build_ext", "--inplace"], {RUN_TEST}',
            None,
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_each_cell_builds_once_for_itself_and_leaves_the_sources_alone(
    replica, one_gpu, requirements, commands, pyproject
):
    counting = f"\nif 'egg_info' not in os.sys.argv: print(os.sys.argv[1], file=open({str(Path.cwd() / 'n')!r}, 'a'))"
    extension(requirements, commands, pyproject, SETUP + counting)
    hosts.put("ext", "requirements.txt", "-e .  # the project\n")
    hosts.put("ext", "ext/_native.so", "left by the user's own build")
    hosts.put("ext", "build/lib/ext/__init__.py", "raise ImportError('stale')")
    before = environments.snapshot("ext", without=())
    assert_both_pass(cli(*RUN, *two_releases(replica), env={"PYTORCH_ROCM_ARCH": "gfx900"}))
    assert environments.snapshot("ext", without=()) == before
    assert len([step for step in Path("n").read_text(encoding="utf-8").split() if step != "dist_info"]) == 2
    assert not [path for path in Path("cache/venvs").iterdir() if path.is_dir() and "build_ext" not in commands]


def test_a_folder_in_a_requirements_file_is_built_in_the_copy_and_the_other_lines_still_hold(replica, one_gpu):
    replica.publish(USER_INDEX, [standins.wheel("helper", version) for version in ("1", "2")])
    extension('"-r needs/all.txt"', INSTALLED_TEST, test=TEST + "import helper; assert helper.__version__ == '1'")
    hosts.put("ext", "needs/all.txt", "-c limits.txt\nhelper\n-r own.txt\n")
    hosts.put("ext", "needs/limits.txt", "helper<2\n")
    hosts.put("ext", "needs/own.txt", f"{Path('ext').absolute()}\n")
    before = environments.snapshot("ext", without=())
    assert_both_pass(cli(*RUN, *two_releases(replica)))
    assert environments.snapshot("ext", without=()) == before


@pytest.mark.parametrize("pyproject", [DECLARED, pytest.param(None, marks=pytest.mark.exhaustive)])
def test_a_dependency_that_compiles_is_built_in_each_cell_too(replica, one_gpu, pyproject):
    extension('"ext"', INSTALLED_TEST, pyproject)
    with tarfile.open("ext.tar.gz", "w:gz") as archive:
        archive.add("ext", "ext-1")
    replica.publish(USER_INDEX, [("ext-1.tar.gz", Path("ext.tar.gz").read_bytes)])
    assert_both_pass(cli(*RUN, *two_releases(replica)))


@pytest.mark.exhaustive
def test_an_extension_of_real_torch_on_two_builds(replica, request):
    source = "#include <c10/core/ScalarType.h>\n#include <c10/core/DefaultDtype.h>\n" + SOURCE.replace(
        "return", "if (c10::get_default_dtype_as_scalartype() != c10::kFloat) return nullptr; return"
    )
    setup = f"""{BUILD}
from torch.utils.cpp_extension import BuildExtension, CppExtension
native = CppExtension("ext._native", ["native.cpp"], define_macros=macros)
setup(name="ext", version="1", packages=["ext"], ext_modules=[native], cmdclass={{"build_ext": BuildExtension}})
"""
    extension('"."', INSTALLED_TEST, setup=setup, source=source)
    build = request.getfixturevalue("rocm_like")
    for release in ("7.14.0", "7.14.1"):
        standins.write("wheels", build.wheel_set(release, rocm_like.SOUND))
    variables = rocm_like.SOUND.write("sysroot")
    assert_both_pass(cli(*RUN, "--wheels", "wheels", env=variables))


def test_a_backends_own_tools_are_fetched_and_stay_out_of_the_venv(replica, one_gpu):
    backend = """
from setuptools.build_meta import *
def get_requires_for_build_wheel(config_settings=None): return ["helper"]
"""
    pyproject = DECLARED.replace("setuptools.build_meta", "backend") + 'backend-path = ["."]'
    extension('"."', INSTALLED_TEST, pyproject, f"import helper\n{SETUP}")
    hosts.put("ext", "backend.py", backend)
    replica.publish(USER_INDEX, [standins.wheel("helper", "1.0")])
    publish(replica)
    assert cli(*RUN, *SELECTED).returncode == 0
    assert "helper" not in only_cell()["packages"]


def test_a_checkout_is_copied_with_its_history_and_neighbours_and_what_commands_write_is_kept(replica, one_gpu):
    script = "git describe && cat ../top.txt ../../data.txt vendored.so && echo kept > out.txt && echo x > {out}/x"
    extension("", f'["sh", "-c", "{script}"]')
    Path("repo").mkdir()
    Path("ext").rename("repo/ext")
    for name in ("repo/top.txt", "data.txt", "repo/ext/vendored.so"):
        hosts.put(".", name)
    git = ["git", "-C", "repo", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "-f", "."], ["commit", "-m", "Start"], ["tag", "-am", "v1", "v1"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    publish(replica)
    assert cli("run", "--matrix", "repo/ext/rocm.toml", "--checks", "project", *SELECTED).returncode == 0
    (written,) = Path("cache/venvs").glob("*/src/repo/ext/out.txt")
    assert str(written.parent) in only_cell()["notes"][-1]
    assert list(Path("reports/cells").glob("*/x"))


def needs_devel(replica):
    sdk = {"rocm_sdk/__main__.py": "print('/sdk/of/the/cell')"}
    publish(replica)
    replica.publish(MULTI_ARCH, [standins.wheel("rocm-sdk-devel", "7.14.0", sdk)])
    replica.publish(USER_INDEX, [standins.wheel("rocm-sdk-devel", "7.14.0")])
    setup = f"{SETUP}\nassert os.environ['ROCM_HOME'] == '/sdk/of/the/cell'"
    extension('"."', INSTALLED_TEST, DECLARED.replace('"torch"', '"torch", "rocm[devel]"'), setup)


def test_rocm_devel_comes_from_the_cells_channel_and_is_locked(replica, one_gpu):
    needs_devel(replica)
    assert cli(*RUN, *SELECTED, env={"ROCM_HOME": "/opt/rocm"}).returncode == 0
    (devel,) = [file for file in only_cell()["lock"]["files"] if file["name"] == "rocm-sdk-devel"]
    assert USER_INDEX not in devel["url"]


def test_a_lock_without_rocm_devel_is_an_error_and_the_users_index_does_not_fill_in(replica, one_gpu):
    needs_devel(replica)
    cli("lock", *SELECTED, "--out", "locks")
    assert cli(*RUN, *SELECTED, "--locks", "locks").returncode == 3
    assert "needs rocm[devel]" in checks(only_cell())["project[install]"]["message"]


def test_rocm_devel_is_left_out_where_torch_does_not_use_that_package(replica):
    standins.write("wheels", [standins.torch("2.12.0+cpu", hip=None)])
    hosts.put(".", "m.toml", '[project]\nrequirements = ["rocm[devel]"]\ncommands = [["python", "-V"]]')
    assert cli("run", "--matrix", "m.toml", "--wheels", "wheels", "--gfx", "cpu", "--checks", "project").returncode == 0
    assert "rocm" not in only_cell()["packages"]
    assert "rocm[devel] is left out" in only_cell()["notes"][-1]


@pytest.mark.parametrize("requirement", [".", pytest.param("-e .", marks=pytest.mark.exhaustive)])
def test_check_builds_and_tests_the_project_over_an_environment_that_stays_untouched(
    replica, one_gpu, tool_wheels, requirement
):
    stale = standins.wheel("ext", "1", {"ext/__init__.py": "raise ImportError('stale')"})
    environments.make_venv("env", [*standins.multi_arch_set("7.14.0"), *tool_wheels, stale, standins.wheel("own", "1")])
    replica.publish(USER_INDEX, [standins.wheel("helper", "1.0")])
    extension(f'"{requirement}", "own", "helper", "pytest"', f'{INSTALLED_TEST}, ["pytest", "tests"]')
    test = "import helper, own, torch, importlib.metadata as m\ndef test_it(): assert len(m.files('torch')) > 4"
    hosts.put("ext", "tests/test_it.py", test)
    before = environments.snapshot("env", without=())

    ended = cli("check", "--env", "env", "--matrix", "ext/rocm.toml", "--checks", "project", env={"FLAVOUR": "mint"})
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert statuses(only_cell())["project[python]"] == "passed"
    assert statuses(only_cell())["project[pytest:tests.test_it.test_it]"] == "passed"
    assert only_cell()["project"]["requirements"][0] == requirement
    assert environments.snapshot("env", without=()) == before

    extension('"torch>=99"')
    assert cli("check", "--env", "env", "--matrix", "ext/rocm.toml", "--checks", "project").returncode == 1
    assert "would replace torch 2.12.0+rocm7.14.0" in only_cell()["reason"]
