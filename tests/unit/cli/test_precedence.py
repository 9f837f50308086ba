"""The command line beats a variable, which beats the matrix file, which beats the default."""

import importlib
from pathlib import Path

import pytest

from rocm_matrix.cli import options
from rocm_matrix.cli.main import COMMANDS, main, parse
from rocm_matrix.cli.parsing import Option
from rocm_matrix.results.types import Scope
from rocm_matrix.run.execute import make_job
from rocm_matrix.util.errors import UsageError


def job_of(arguments="", in_file="", command="run"):
    Path("m.toml").write_text(f"[run]\n{in_file}", encoding="utf-8")
    args = parse(command, ["--matrix", "m.toml", *arguments.split()])
    return make_job("test-set", options.run_options(args), options.selection(args))


def test_each_source_beats_the_one_below_it(monkeypatch):
    assert job_of().checking.timeout == 600
    assert job_of(in_file="timeout = 3").checking.timeout == 3
    monkeypatch.setenv("ROCM_MATRIX_TIMEOUT", "2")
    assert job_of(in_file="timeout = 3").checking.timeout == 2
    assert job_of("--timeout 1", "timeout = 3").checking.timeout == 1


def test_a_switch_of_the_file_can_be_turned_off(monkeypatch):
    assert job_of(in_file="each-gpu = true").checking.each_gpu
    turned_off = job_of("--no-each-gpu", "each-gpu = true")
    assert not turned_off.checking.each_gpu
    assert "--no-each-gpu" in turned_off.arguments
    monkeypatch.setenv("ROCM_MATRIX_EACH_GPU", "0")
    assert not job_of(in_file="each-gpu = true").checking.each_gpu
    assert job_of("--each-gpu").checking.each_gpu


@pytest.mark.parametrize(
    ("arguments", "variables", "in_file", "scope"),
    [
        ("", {}, 'checks = "gemm"', "gemm"),
        ("--suite full", {}, 'checks = "gemm"', "full"),
        ("--suite full", {"CHECKS": "gemm"}, "", "full"),
        ("", {"SUITE": "full"}, 'checks = "gemm"', "full"),
        ("--suite full --checks train", {}, 'checks = "gemm"', "train"),
        ("--checks train", {"SUITE": "full"}, "", "train"),
        ("", {}, 'for = "image"', "default for image"),
        ("", {"FOR": "Video, audio"}, 'for = "image"', "default for video,audio"),
        ("--for text", {"FOR": "video"}, 'checks = "gemm"\nsuite = "smoke"', "smoke for text"),
    ],
)
def test_which_checks_run(monkeypatch, arguments, variables, in_file, scope):
    for name, value in variables.items():
        monkeypatch.setenv(f"ROCM_MATRIX_{name}", value)
    assert str(Scope.of(job_of(arguments, in_file).checking)) == scope


@pytest.mark.parametrize("start", ["bisect --good 20260101 --bad 20260102", "check --env x"])
def test_the_words_after_the_dashes_are_the_commands_alone(monkeypatch, start):
    monkeypatch.setenv("ROCM_MATRIX_TIMEOUT", "30")
    command, _, arguments = start.partition(" ")
    job = job_of(f"{arguments} -- python r.py --timeout 5 -- -h", command=command)
    assert job.checking.timeout == 30
    assert job.command == ("python", "r.py", "--timeout", "5", "--", "-h")


def test_a_stray_word_is_not_run_as_a_program(capsys):
    with pytest.raises(SystemExit):
        parse("check", ["--env", "x", "--gfx", "gfx1100", "gfx1151"])
    assert "Lists take commas" in capsys.readouterr().err


def test_a_variable_can_give_a_required_option(monkeypatch):
    monkeypatch.setenv("ROCM_MATRIX_ENV", "venv")
    assert parse("check", []).env == "venv"


def test_a_comma_in_a_checks_name_does_not_split_it():
    assert parse("run", ["--checks", "project[pytest:a[1,2]],gemm"]).checks == ("project[pytest:a[1,2]]", "gemm")


@pytest.mark.parametrize(("name", "value"), [("TIMEOUT", "nan"), ("FOR", "imagery"), ("RESUME", "perhaps")])
def test_a_bad_variable_is_refused_by_its_name(monkeypatch, name, value):
    monkeypatch.setenv(f"ROCM_MATRIX_{name}", value)
    with pytest.raises(UsageError, match=f"ROCM_MATRIX_{name}: .*{value}"):
        parse("run", [])


def test_a_flag_takes_the_same_kind_of_value_in_every_command():
    kinds = {}
    for command in COMMANDS:
        for option in importlib.import_module(f"rocm_matrix.commands.{command.replace('-', '_')}").PARAMETERS:
            if isinstance(option, Option):
                assert kinds.setdefault(option.flag, option.kind) == option.kind, f"{command} {option.flag}"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_examples(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert f"  rocm-matrix {name}" in capsys.readouterr().out.partition("examples:")[2]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("rnu", "'run'"),
        ("run --checks gem", "'gemm'"),
        ("run --checks project", "[project]"),
        ("run --timeout soon", "--timeout"),
        ("run --wheels nowhere", "--wheels"),
        ("run --wheels ~nobody-at-all/dist", "--wheels"),
        ("run --locks .", "--locks"),
        ("run --cell reference", "--cell"),
        ("run --matrix ful", "'full'"),
        ("run --settings fast", "[settings.NAME]"),
        ("check --env nowhere", "--env"),
        ("best", "rocm-matrix run"),
    ],
)
def test_bad_usage_exits_2_before_anything_is_written(arguments, said, capsys):
    assert main(arguments.split()) == 2
    assert said in capsys.readouterr().err
    assert not Path("reports").exists()


def test_a_program_to_check_beats_the_variables_that_choose_checks(monkeypatch):
    monkeypatch.setenv("ROCM_MATRIX_DATA", "generated")
    assert parse("check", ["--env", "e"]).data == "generated"
    assert parse("check", ["--env", "e", "--", "python", "main.py"]).data is None
