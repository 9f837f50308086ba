"""An environment's settings, as its own Python applies them."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

from rocm_matrix.cell.variables import in_existing
from rocm_matrix.commands.tune.judge import SettingsChange
from rocm_matrix.commands.tune.workload import changed_variables
from rocm_matrix.environment import startup_hook
from rocm_matrix.environment.at_start import syntax
from rocm_matrix.environment.at_start.installers import program_name
from rocm_matrix.environment.find import read_environment
from rocm_matrix.environment.handover import hand_over
from rocm_matrix.environment.settings import read_settings, settings_path, with_variables_applied
from rocm_matrix.environment.startup_hook import CUDNN_SWITCH, SKIP
from rocm_matrix.host.visibility import VISIBILITY
from rocm_matrix.util.errors import UsageError
from support import standins
from support.environments import change_settings, make_venv, pip, start_python
from support.hosts import put
from support.results import cell

SETTINGS = {"HIP_VISIBLE_DEVICES": "1", "MIOPEN_FIND_MODE": "FAST", CUDNN_SWITCH: "False"}
TORCH = "from types import SimpleNamespace as S\nbackends = S(cudnn=S(enabled=True))"
REPORT = (
    "import os, torch; "
    "print(os.getenv('HIP_VISIBLE_DEVICES'), os.getenv('MIOPEN_FIND_MODE'), torch.backends.cudnn.enabled)"
)


@pytest.fixture
def environment():
    environment = read_environment(make_venv())
    put(environment.scheme["purelib"], "torch/__init__.py", TORCH)
    change_settings(environment, SETTINGS)
    return environment


def test_they_hold_without_activation_and_the_users_own_variables_win(environment):
    assert start_python(REPORT) == "1 FAST False"
    assert start_python(REPORT, MIOPEN_FIND_MODE="NORMAL") == "1 NORMAL False"
    assert start_python(REPORT, ROCR_VISIBLE_DEVICES="0") == "None FAST False"
    assert start_python(REPORT, **{SKIP: "all"}) == "None None True"
    assert start_python("import sys; print('torch' in sys.modules)") == "False"


def test_a_program_that_chooses_its_gpu_before_importing_torch_wins(environment):
    assert start_python(f"import os; os.environ['CUDA_VISIBLE_DEVICES'] = '0'; {REPORT}") == "None FAST False"


def test_the_probe_can_override_or_remove_each_setting(environment):
    variables = with_variables_applied(environment, {})
    assert start_python(REPORT, **variables) == "1 FAST False"
    del variables["MIOPEN_FIND_MODE"]
    variables["HIP_VISIBLE_DEVICES"] = "2"
    variables[SKIP] += f",{CUDNN_SWITCH}"
    assert start_python(REPORT, **variables) == "2 None True"


def test_the_switch_works_on_real_torch(torch_env):
    environment = read_environment(make_venv_of(torch_env))
    change_settings(environment, {CUDNN_SWITCH: "False"})
    assert start_python("import torch; print(torch.backends.cudnn.enabled)") == "False"


def make_venv_of(python):
    """Make a venv that borrows another's packages."""
    subprocess.run([python, "-m", "venv", "--without-pip", "env"], check=True)
    borrowed = read_environment(python).scheme["purelib"]
    put(read_environment(Path("env")).scheme["purelib"], "borrowed.pth", borrowed)
    return Path("env")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_edit_it(encoding):
    text = '# note\r\n\r\n export A = 1  # why\r\nB="x # y"\r\nC=\r\nD=a=b\r\nnonsense\r\n'
    settings, bad_lines = syntax.parse(text.encode(encoding))
    assert settings == {"A": "1", "B": "x # y", "C": "", "D": "a=b"}
    assert bad_lines == [7]


def test_any_value_comes_back_as_it_was_written(environment):
    settings = {
        "A": " x ",
        "B": "a #b",
        "C": '"q"',
        "D": "it's",
        "E": "é,:=",
        "F": "$HOME ~",
        "G": "C:\\a\\",
        "H": "a; B=1",
    }
    change_settings(environment, settings)
    assert read_settings(environment) == settings


@pytest.mark.skipif(os.name == "nt", reason="compares with sh")
@pytest.mark.parametrize(
    "line",
    [
        'A="x" # was "y"',
        "A=$HOME/x; B=${HOME}y",
        "A=~/x:~/y B=a~b",
        "A='~/$HOME' B=\"~/$HOME\"",
        "export A=1; export B='2 3';",
        "export A=1 B=$HOME",
        "A=1;B=$A$A",
        "A=${UNSET_ONE:-x} B=${B:-y}",
        r"A=a\ b\$c B=a#b",
        "A=--flag='a b'c",
        "A= # nothing",
    ],
)
def test_a_line_means_what_it_does_to_a_shell(line):
    script = f"set -a\n{line}\nenv"
    printed = subprocess.check_output(["sh", "-c", script], encoding="utf-8").splitlines()
    expected = dict(entry.split("=", 1) for entry in printed if entry.startswith(("A=", "B=")))
    assert syntax.parse(line.encode()) == (expected, [])


@pytest.mark.parametrize(
    "line",
    [
        "A=$(id)",
        "A=`id`",
        'A="open',
        "A=$UNSET_ONE/x",
        "PATH=x:$PATH",
        "A=1 && B=2",
        "A=1; ls",
        "set A=1",
        "$env:A = '1'",
    ],
)
def test_a_line_that_only_a_shell_could_work_out_is_named(line):
    assert syntax.parse(f"OK=1\n{line}".encode()) == ({"OK": "1"}, [2])


@pytest.mark.parametrize(
    "value", ["gfx1100;gfx1101", "ccache gcc", "it's", r"\\host\new", '{"a": 1}', "a:True,b=1", "5$"]
)
def test_a_value_that_the_first_releases_wrote_without_quotes_is_read_as_they_meant(value):
    assert syntax.parse(f"A={value}".encode()) == ({"A": value}, [])


def test_a_launchers_choice_of_gpu_wins_in_its_workers(environment):
    launcher = (
        "import os, subprocess, sys; "
        f"[subprocess.run([sys.executable, '-c', {REPORT!r}], env=os.environ | own) "
        "for own in ({'CUDA_VISIBLE_DEVICES': '2'}, {'HIP_VISIBLE_DEVICES': '0'}, {})]"
    )
    assert start_python(launcher).splitlines() == ["None FAST False", "0 FAST False", "1 FAST False"]
    assert start_python(f"import os, torch; os.environ['CUDA_VISIBLE_DEVICES'] = '0'; {REPORT}") == "None FAST False"


def test_a_programs_list_of_another_kind_wins_even_with_the_same_index(environment):
    assert start_python(f"import os; os.environ['ROCR_VISIBLE_DEVICES'] = '1'; {REPORT}") == "None FAST False"


def test_a_hook_that_fails_costs_one_line(environment):
    settings_path(environment).unlink()
    settings_path(environment).mkdir()
    ended = subprocess.run([environment.interpreter, "-c", REPORT], capture_output=True, encoding="utf-8", check=True)
    assert len(ended.stderr.splitlines()) == 1


def test_a_bad_line_is_named_and_does_not_stop_python(environment):
    settings_path(environment).write_text("MIOPEN_FIND_MODE=FAST\nHIP_VISIBLE_DEVICES 1\n", encoding="utf-8")
    assert start_python(REPORT) == "None FAST True"
    with pytest.raises(UsageError, match="line 2 is not a setting"):
        read_settings(environment)


def test_python_m_uv_gets_the_pins_and_other_programs_do_not(environment):
    constraints = put(Path("env").absolute(), "rocm-constraints.txt")
    for module in ("uv", "other"):
        put(environment.scheme["purelib"], f"{module}.py", "import os; print(os.getenv('UV_CONSTRAINT'))")
    env = {name: value for name, value in os.environ.items() if name != "UV_CONSTRAINT"}
    for module, expected in (("uv", constraints.as_uri()), ("other", "None")):
        output = subprocess.check_output([environment.interpreter, "-m", module], env=env, encoding="utf-8")
        assert output.strip() == expected


def test_python_m_uv_keeps_the_users_own_constraints(environment):
    constraints = put(Path("env").absolute(), "rocm-constraints.txt")
    put(environment.scheme["purelib"], "uv.py", "import os; print(os.getenv('UV_CONSTRAINT'))")
    env = os.environ | {"UV_CONSTRAINT": "my-rocm-constraints.txt file:///other-venv/rocm-constraints.txt"}
    output = subprocess.check_output([environment.interpreter, "-m", "uv"], env=env, encoding="utf-8")
    assert output.split() == ["my-rocm-constraints.txt", constraints.as_uri()]


def test_the_hook_knows_every_variable_that_chooses_a_gpu():
    assert set(startup_hook.GPU_CHOICE) == set(VISIBILITY)


def test_a_secret_or_a_loader_variable_is_named_and_not_written():
    settings = {"HF_TOKEN": "***", "LD_PRELOAD": "x.so", "A": "1", CUDNN_SWITCH: "False"}
    _, held, cautions = hand_over(cell(host=platform.node(), settings=settings))
    assert held == {"A": "1", CUDNN_SWITCH: "False"}
    assert len(cautions) == 2


def test_a_trial_without_a_setting_of_the_file_really_runs_without_it(environment, tmp_path):
    changed = changed_variables(os.environ, SettingsChange(remove=("MIOPEN_FIND_MODE", CUDNN_SWITCH)), tmp_path)
    variables = in_existing(environment, changed, None).inherited
    assert start_python(REPORT, **variables) == "1 None True"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_change_keeps_the_users_comments_and_unchanged_lines(environment, encoding):
    path = settings_path(environment)
    path.write_bytes("# mine\r\nZ=1\r\nexport B='x y' # why\r\n# OLD=1\r\nGONE=1\r\nZ=0".encode(encoding))
    change_settings(environment, {"A": "1", "B": "x y", "Z": "2"})
    assert path.read_text(encoding=encoding).splitlines() == [
        "# mine",
        "# Replaced by rocm-matrix: Z=1",
        "Z=2",
        "export B='x y' # why",
        "# OLD=1",
        "# Replaced by rocm-matrix: GONE=1",
        "# Replaced by rocm-matrix: Z=0",
        "A=1",
    ]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ('A="FAST"  # was "NORMAL"', "FAST"),
        ("A='FAST' # it's faster", "FAST"),
        ('A="a # b"', "a # b"),
        (r'A="say \"hi\" now"', 'say "hi" now'),
        ("A=FAST\t# why", "FAST"),
        ('A=""', ""),
    ],
)
def test_a_value_ends_at_its_closing_quote(environment, line, value):
    settings_path(environment).write_text(line, encoding="utf-8")
    assert start_python("import os; print(repr(os.environ['A']))") == repr(value)


@pytest.mark.parametrize(
    ("words", "program"),
    [
        ("-m pip install", "pip"),
        ("-X utf8 -m pip", "pip"),
        ("-W ignore -m uv", "uv"),
        ("-Xutf8 -Impip", "pip"),
        ("--check-hash-based-pycs never -m pip", "pip"),
        ("-u bin/pip3.12 install", "pip"),
        ("-c pip", ""),
        ("main.py -m pip", "main.py"),
    ],
)
def test_an_installer_is_recognised_after_any_option_of_python(words, program):
    assert program_name(words.split()) == program


def test_they_hold_where_python_runs_start_files_in_place_of_pth_files(environment):
    site = Path(environment.scheme["purelib"])
    (start_file,) = site.glob("*.start")
    start_file.with_suffix(".pth").unlink()
    assert start_python(REPORT) == "None None True"
    entry_point = start_file.read_text(encoding="utf-8").strip()
    assert start_python(f"import pkgutil; pkgutil.resolve_name({entry_point!r})(); {REPORT}") == "1 FAST False"


def test_lines_that_powershell_appends_are_applied_and_outlast_a_change(environment):
    path = settings_path(environment)
    path.write_bytes(b"A=1\n" + "# \u00e9\u4e2d\r\nB=two words\r\nC=3\r\n".encode("utf-16-le"))
    assert start_python("import os; print(os.getenv('B'), os.getenv('C'))") == "two words 3"
    change_settings(environment, {"A": "1", "B": "two words", "C": "4", "D": "5"})
    assert read_settings(environment) == {"A": "1", "B": "two words", "C": "4", "D": "5"}


@pytest.mark.parametrize(("value", "encoding"), [("Jos\u00e9", "cp1252"), ("\u4e2d", "utf-16-le")])
def test_a_value_that_cannot_be_decoded_is_named_and_not_garbled(environment, value, encoding):
    settings_path(environment).write_bytes(b"A=1\n" + f"HF_HOME=/home/{value}/hf\r\n".encode(encoding))
    with pytest.raises(UsageError, match=r"line 2 .* in UTF-8"):
        read_settings(environment)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_pip_obeys_pins_that_were_appended_in_another_encoding(environment, encoding):
    standins.write("wheels", [standins.wheel("small", "1"), standins.wheel("small", "2")])
    Path("env/rocm-constraints.txt").write_bytes(b"other==1\n" + "# caf\u00e9\r\nsmall<2\r\n".encode(encoding))
    ended = pip("env", "install", "--dry-run", "--no-index", "--find-links=wheels", "small")
    assert "Would install small-1" in ended.stdout, ended.stderr
    assert list(Path("tmp").glob("*constraints.txt")) == []
