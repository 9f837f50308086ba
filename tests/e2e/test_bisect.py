"""`bisect`, on nightlies of stand-in wheels."""

import datetime
import getpass
import json
import shutil
import signal
import socket
from pathlib import Path

import pytest

from support import cli, command, on_linux, standins, start, wait_for
from support.replica import NEXT_NIGHTLY, USER_INDEX

pytestmark = [on_linux, pytest.mark.slow, pytest.mark.usefixtures("one_gpu")]
DAYS = [datetime.date(2026, 9, 1) + datetime.timedelta(days) for days in range(70) if days % 7 != 5]
RANGE = ["--good", "2026-09-01", "--bad", "20261109"]
BROKEN_TRAINING = "FAULTS['train'] = 'raise Wrong(\"did not learn in \" + os.path.expanduser(\"~/x\"))'"


def version(place):
    return f"2.14.0+rocm10.2.0a{DAYS[place]:%Y%m%d}"


def publish_nightlies(replica, count, first_bad):
    """Every ninth has no device wheel. Each night also builds torch's main branch, which is always bad."""
    for place, day in enumerate(DAYS[:count]):
        release = f"10.2.0a{day:%Y%m%d}"
        code = BROKEN_TRAINING if place >= first_bad else ""
        files = standins.multi_arch_set(release, "2.14.0", "0.29.0", "2.11.0.3", code=code)
        if place % 9 == 4:
            files = standins.without(files, "amd_torch_device")
        replica.publish(NEXT_NIGHTLY, files)
        main_branch = standins.multi_arch_set(release, "2.16.0a0", "0.30.0a0", "2.11.1", code=BROKEN_TRAINING)
        replica.publish(NEXT_NIGHTLY, main_branch)


def write_project(script, more=""):
    Path("project").mkdir()
    Path("project/test.py").write_text(script, encoding="utf-8")
    Path("project/m.toml").write_text(f'[project]\ncommands = [["python", "test.py"]]\n{more}', encoding="utf-8")
    return ["--matrix", "project/m.toml"]


def bisect(*arguments, **options):
    ended = cli("bisect", *RANGE, "--json", *arguments, **options)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


@pytest.mark.exhaustive
def test_the_bad_build_among_60_takes_at_most_9_installs(replica):
    publish_nightlies(replica, 60, first_bad=41)
    found = bisect("--checks", "train")
    assert found["last_good"] == version(39)
    assert found["first_bad"] == version(41)
    assert found["installs"] <= 9
    assert len(list(Path("bisect").glob("cells/*/pylock.toml"))) == found["installs"]


def test_named_checks_alone_judge_and_the_report_names_no_user(replica):
    publish_nightlies(replica, 3, first_bad=1)
    always_failing = write_project("raise SystemExit(1)")
    assert bisect(*always_failing, "--checks", "train")["first_bad"] == version(1)
    report = Path("bisect/bug-report.md").read_text(encoding="utf-8")
    assert "did not learn in ~/x" in report
    assert "https://nightly.repo.amd.com/rocm/pytorch/" in report
    assert replica.url not in report
    words = report.replace("/", " ").split()
    assert socket.gethostname() not in words
    assert getpass.getuser() not in words


@pytest.mark.parametrize("options", [[], ["--checks", "project"]], ids=str)
def test_the_projects_tests_judge(replica, options):
    publish_nightlies(replica, 2, first_bad=1)
    project = write_project("import torch; raise SystemExit(bool(torch.FAULTS))", '[run]\nchecks = "numpy"')
    assert bisect(*project, *options)["first_bad"] == version(1)
    assert "project[python]" in Path("bisect/bug-report.md").read_text(encoding="utf-8")


def test_a_slowdown_is_found(replica):
    publish_nightlies(replica, 3, first_bad=2)
    script = """
import os, torch
with open(os.environ["ROCM_MATRIX_RATES"], "a") as rates:
    print("decode", 50 if torch.FAULTS else 100, "tokens/s", file=rates)
"""
    found = bisect(*write_project(script), "--checks", "bench[project:decode]")
    assert found["last_good"] == version(1)
    assert found["first_bad"] == version(2)
    assert "50% slower: 100 -> 50 tokens/s" in Path("bisect/bug-report.md").read_text(encoding="utf-8")


def test_a_command_gets_the_projects_requirements(replica):
    publish_nightlies(replica, 2, first_bad=1)
    replica.publish(USER_INDEX, [standins.wheel("needed", "1.0")])
    project = write_project("", 'requirements = ["needed"]')
    script = "import importlib.metadata as m, torch; m.version('needed'); raise SystemExit(bool(torch.FAULTS))"
    assert bisect(*project, "--", "python", "-c", script)["first_bad"] == version(1)


def test_the_words_after_the_dashes_are_the_commands_alone(replica):
    publish_nightlies(replica, 2, first_bad=1)
    Path("r.py").write_text("import time; time.sleep(60)", encoding="utf-8")
    ended = cli("bisect", *RANGE, "--", "python", "r.py", "--timeout", "5", env={"ROCM_MATRIX_TIMEOUT": "0.5"})
    assert "python r.py --timeout 5: no answer within 0.5 s" in ended.stderr


@pytest.mark.exhaustive
def test_a_command_steps_over_125_and_an_interrupted_search_resumes(replica):
    publish_nightlies(replica, 9, first_bad=3)
    script = f"""
import os, sys, time, torch
print(torch.__version__, file=open("tried", "a"), flush=True)
if len(open("tried").readlines()) == 3:
    os.mkdir("hanging")
    time.sleep(600)
if torch.__version__ == {version(2)!r}:
    sys.exit(125)
sys.exit(7 if torch.FAULTS else 0)
"""
    with start(command("bisect", *RANGE, "--", "python", "-c", script)) as process:
        wait_for(Path("hanging").exists)
        process.send_signal(signal.SIGINT)
        process.communicate()
    found = bisect("--", "python", "-c", script)
    assert found["last_good"] == version(1)
    assert found["untested"] == [version(2)]
    assert found["first_bad"] == version(3)
    tried = Path("tried").read_text(encoding="utf-8").split()
    assert len(tried) == len(set(tried)) + 1


def test_a_wrong_end_is_refused_and_a_command_needs_no_gpu(replica):
    shutil.rmtree("sysroot/sys")
    shutil.rmtree("sysroot/dev")
    publish_nightlies(replica, 2, first_bad=1)
    ended = cli("bisect", *RANGE, "--gfx", "gfx1151", "--", "python", "-c", "raise SystemExit(1)")
    assert ended.returncode == 2
    assert "--good: " in ended.stderr
    assert ended.stdout == ""


@pytest.mark.exhaustive
def test_a_changed_script_voids_the_verdicts_of_a_stopped_search(replica):
    publish_nightlies(replica, 4, first_bad=2)
    script = Path("judge.py")
    stopping = "200 if '0903' in torch.__version__ else '0904' in torch.__version__"
    script.write_text(f"import torch; raise SystemExit({stopping})", encoding="utf-8")
    assert "stops the search" in cli("bisect", *RANGE, "--", "python", "judge.py").stderr
    script.write_text("import torch; raise SystemExit(bool(torch.FAULTS))", encoding="utf-8")
    ended = cli("bisect", *RANGE, "--json", "--", "python", "judge.py")
    assert json.loads(ended.stdout)["first_bad"] == version(2)
    assert "interrupted" not in ended.stderr
