"""The gate, on results that real runs of stand-in wheels wrote. Each run is made once, and shared between the tests."""

import datetime
import functools
import json
import re
import shutil
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
import tomli

from rocm_matrix.cli.main import main
from support import PYTHON, hosts, on_linux, standins
from support.fleet import NOT_CLAIMED, WRONG, on_host, reporting_rate
from support.replica import NEXT, NEXT_NIGHTLY, NEXT_RC, PYTORCH

pytestmark = [on_linux, pytest.mark.slow]

OLD_NIGHT = datetime.datetime.now(datetime.timezone.utc).date() - datetime.timedelta(days=115)
BENCH = "bench[gemm-float16]"
BOTH = ("gfx1151", "gfx1201")
RAISES = "raise NotImplementedError('a planted gap')"
ILLEGAL_ACCESS = "raise RuntimeError('HIP error: an illegal memory access was encountered')"
ODD_NAME = 'a[x"\\]\n[[policy.waive]]\ncheck = "gemm" # \u6f22\U0001f600]'
EIGHT = ("gfx1151",) * 8
PROJECT = '[project]\ncommands = [["python", "suite.py", "{junit}"]]\n'
# A test runner that reports what the variable CASES says, and aborts if that is empty.
SUITE = """
import json, os, sys
from xml.sax.saxutils import quoteattr
cases = json.loads(os.environ["CASES"])
if not cases:
    sys.exit(4)
if "on_gpu" in cases:
    import torch
    torch.cuda.is_initialized = lambda: True
    torch.cuda.max_memory_reserved = lambda index: 512
inner = {"passed": "", "failed": "<failure message='planted'/>", "skipped": "<skipped/>"}
body = "".join(f"<testcase classname='t' name={quoteattr(name)}>{inner[end]}</testcase>" for name, end in cases.items())
open(sys.argv[1], "w", encoding="utf-8").write(f"<testsuite>{body}</testsuite>")
sys.exit("failed" in cases.values())
"""


def grid(rocm="10.1", channel="rc", gfx=("gfx1151",), more=""):
    axes = f'rocm = "{rocm}"\nchannel = "{channel}"\ngfx = {json.dumps(gfx)}\nos = "linux"\npython = "{PYTHON}"\n'
    return f"[matrix]\n{axes}{more}"


def waiver(check, *kinds):
    named = f'check = "{check}"\nfailure = {json.dumps(kinds)}\n'
    return f'[[policy.waive]]\n{named}reason = "Known."\nlink = "ticket-1"\nexpires = 2999-01-01\n'


class Recipe(NamedTuple):
    """How one shared run is made."""

    arguments: tuple = ("run", "--checks", f"batchnorm,train,triton,{BENCH}")
    matrix: str = grid()
    host: dict = {}
    exit_codes: tuple = (0, 1)


def project_run(**cases):
    return Recipe(("run", "--checks", "batchnorm"), grid() + PROJECT, {"env": {"CASES": json.dumps(cases)}})


WITH_CPU = grid(more="reference = true\n")
RECIPES = {
    "stable": Recipe(matrix=grid("10.0", "stable"), host={"faults": {BENCH: reporting_rate(100)}}),
    "sound": Recipe(host={"faults": {BENCH: reporting_rate(100)}, "env": {"TORCH_BLAS_PREFER_HIPBLASLT": "0"}}),
    "slow elsewhere": Recipe(host={"name": "beta", "faults": {BENCH: reporting_rate(30)}}),
    "noisy": Recipe(host={"faults": {BENCH: reporting_rate(50, spread=0.6)}}),
    "no triton": Recipe(host={"faults": {BENCH: reporting_rate(100), "triton": NOT_CLAIMED}}),
    "bad batchnorm": Recipe(("run",), host={"faults": {"batchnorm": WRONG}}),
    "two wrong": Recipe(host={"faults": {"batchnorm": WRONG, "train": WRONG}}),
    "one check": Recipe(("run", "--checks", "batchnorm"), host={"faults": {"batchnorm": WRONG}}),
    "each gpu": Recipe(
        ("run", "--each-gpu", "--checks", "gemm,bench[gemm-float16]"),
        host={"gpus": EIGHT[:2], "faults": {BENCH: reporting_rate(100), "gemm[float32]": WRONG}},
    ),
    "five of eight": Recipe(("run", "--checks", "batchnorm"), host={"gpus": EIGHT, "seen": EIGHT[:5]}),
    "other target": Recipe(matrix=grid(gfx=["gfx1201"]), host={"name": "beta", "gpus": ["gfx1201"]}),
    "rc2 selected": Recipe(matrix=grid("10.1.0rc2", gfx=BOTH), host={"gpus": BOTH}),
    "audit of rc2": Recipe(("audit",), grid(more='pins = { torch = "2.12.0+rocm10.1.0rc2" }\n')),
    "wheelhouse": Recipe(("lock", "--download", "wheelhouse")),
    "old nightly": Recipe(matrix=grid("latest", "nightly")),
    "one test fails": project_run(a="failed", b="passed"),
    "two tests fail": project_run(a="failed", b="failed"),
    "tests abort": project_run(),
    "tests skipped": project_run(a="skipped")._replace(exit_codes=(3,)),
    "tests on the GPU": project_run(on_gpu="passed"),
    "tests on the CPU": project_run(a="passed"),
    "odd test fails": project_run(**{ODD_NAME: "failed", "b": "passed"}),
    "raises": Recipe(("run", "--checks", "batchnorm"), host={"faults": {"batchnorm": RAISES}}),
    "illegal access": Recipe(("run", "--checks", "batchnorm"), host={"faults": {"batchnorm": ILLEGAL_ACCESS}}),
    "two kinds": Recipe(("run", "--checks", "batchnorm,train"), host={"faults": {"batchnorm": RAISES, "train": WRONG}}),
    "one gemm": Recipe(("run", "--checks", "gemm[float16]")),
    "bench crashes": Recipe(host={"faults": {BENCH: "os.abort()"}}),
    "lost GPU": Recipe(host={"name": "beta", "gpus": ()}, exit_codes=(3,)),
    "CPU cell, lost GPU": Recipe(("run", "--checks", "batchnorm"), WITH_CPU, {"name": "beta", "gpus": ()}, (0,)),
    "CPU cell, no driver": Recipe(
        ("run", "--checks", "batchnorm"), WITH_CPU, {"name": "hosted", "env": {"ROCM_MATRIX_SYSROOT": "."}}, (0,)
    ),
    "repaired": Recipe(("run", "--checks", "batchnorm"), host={"name": "beta"}),
}


@functools.cache
def published():
    """The files of each index. They are made once, since an sdist's bytes depend on the time."""
    sets = [
        (NEXT, standins.multi_arch_set("10.0.0")),
        (NEXT_RC, standins.multi_arch_set("10.1.0rc2", targets=BOTH)),
        (NEXT_RC, standins.multi_arch_set("10.1.0rc3")),
        (PYTORCH.format("cpu"), standins.plain_set("2.12.0+cpu", "0.27.0+cpu", "2.11.0+cpu", hip=None)),
        (NEXT_NIGHTLY, standins.multi_arch_set(f"10.3.0a{OLD_NIGHT:%Y%m%d}")),
    ]
    return [(index, [(name, functools.cache(make)) for name, make in files]) for index, files in sets]


@pytest.fixture(scope="session")
def shared_runs(tmp_path_factory):
    return tmp_path_factory.mktemp("gate-runs")


@pytest.fixture
def made(shared_runs, replica, monkeypatch):
    """Give the output folder of a shared run, making the run if this is its first use."""
    monkeypatch.delenv("ROCM_MATRIX_PYTHON")
    for index, files in published():
        replica.publish(index, files)

    def output_of(name):
        folder = shared_runs / name.replace(" ", "-")
        if not (folder / "reports/results.json").exists():
            recipe = RECIPES[name]
            hosts.put(folder, "m.toml", recipe.matrix)
            hosts.put(folder, "suite.py", SUITE)
            cache = shared_runs / "cache"
            ended = on_host(folder, *recipe.arguments, "--matrix", "m.toml", "--cache", cache, **recipe.host)
            assert ended.returncode in recipe.exit_codes, ended.stdout + ended.stderr
        return folder / "reports"

    return output_of


class Signed(NamedTuple):
    exit_code: int
    summary: str
    blocking: str
    markdown: str


@pytest.fixture
def qualify(made):
    """Run `qualify` on copies of shared runs, with this matrix file."""

    def run(matrix, *runs, baseline=None):
        shutil.rmtree("evidence", ignore_errors=True)
        for name in runs:
            shutil.copytree(made(name), Path("evidence", name))
        if baseline:
            matrix += f"[policy]\nbaseline = '{made(baseline)}'\n"
        hosts.put(".", "gate.toml", matrix)
        exit_code = main(["qualify", "evidence", "--matrix", "gate.toml"])
        signoff = json.loads(Path("evidence/signoff.json").read_text(encoding="utf-8"))
        blocking = [remark["text"] for remark in signoff["remarks"] if remark["effect"] == "blocks"]
        markdown = Path("evidence/signoff.md").read_text(encoding="utf-8")
        return Signed(exit_code, signoff["summary"], " | ".join(blocking), markdown)

    return run


REQUIRE = "[[policy.require]]\n"
USES_GPU = REQUIRE + 'checks = "project[gpu-use]"\n'
TWO_NODES = ["sound", "slow elsewhere"]
LEAST_RATE = REQUIRE + f'min-rates = {{ "{BENCH}" = 150 }}\n'
EXPIRED = waiver("batchnorm").replace("2999", "2001")
FAILED_GEMM = waiver("gemm[float32]")


@pytest.mark.parametrize(
    ("matrix", "runs", "baseline"),
    [
        pytest.param(grid() + waiver("batchnorm"), ["bad batchnorm"], None, id="a waiver on a host with one GPU"),
        pytest.param(grid() + waiver("BatchNorm"), ["bad batchnorm"], None, id="a waiver in another case"),
        pytest.param(grid() + FAILED_GEMM, ["each gpu"], None, id="a waiver on each GPU"),
        pytest.param(
            grid() + FAILED_GEMM + REQUIRE + 'checks = "gemm[float16]"\ngpus = 2\n', ["each gpu"], None, id="each GPU"
        ),
        pytest.param(grid("10.1.0rc2", gfx=BOTH), ["rc2 selected"], None, id="one candidate selected"),
        pytest.param(grid(), ["sound"], "stable", id="a candidate against the last release"),
        pytest.param(grid() + FAILED_GEMM, ["each gpu"], "sound", id="each GPU against a plain baseline"),
        pytest.param(grid() + waiver(BENCH), ["noisy"], "sound", id="a waived benchmark"),
        pytest.param(grid() + waiver("bench"), ["sound"], "raises", id="a waived comparison"),
        pytest.param(grid() + waiver("batchnorm", "raised"), ["raises"], None, id="a waiver of that kind"),
        pytest.param(
            grid() + waiver("batchnorm") + waiver("bench"), ["raises"], "one check", id="milder than in the baseline"
        ),
        pytest.param(grid() + REQUIRE + 'hosts = ["alpha", "BETA"]\n', TWO_NODES, None, id="named hosts"),
        pytest.param(grid() + REQUIRE + "hosts = 2\n", TWO_NODES, None, id="a number of hosts"),
        pytest.param(grid() + REQUIRE, ["lost GPU", "repaired"], None, id="a host that was repaired"),
        pytest.param(WITH_CPU + REQUIRE, ["sound", "CPU cell, no driver"], None, id="a hosted runner"),
        pytest.param(grid() + EXPIRED + waiver("batchnorm"), ["one check"], None, id="a renewed waiver"),
        pytest.param(grid() + PROJECT + USES_GPU, ["tests on the GPU"], None, id="tests that used the GPU"),
        pytest.param(grid("10.1.0rc3") + REQUIRE, ["sound"], None, id="the tested candidate is pinned"),
        pytest.param(grid() + waiver("triton"), ["no triton"], "stable", id="a waived feature"),
        pytest.param(grid() + PROJECT + waiver("project[python:t.a]"), ["one test fails"], None, id="a waived test"),
        pytest.param(grid() + REQUIRE + f'min-rates = {{ "{BENCH}" = 99.5 }}\n', ["sound"], None, id="a least rate"),
    ],
)
def test_qualifies(qualify, matrix, runs, baseline):
    signed = qualify(matrix, *runs, baseline=baseline)
    assert signed.exit_code == 0, signed.blocking


WAIVED_TEST = grid() + PROJECT + waiver("project[python:t.a]")
BLOCKED = {
    "a target ran an older candidate": (grid(gfx=BOTH) + REQUIRE, ["sound", "other target"], None, "one build"),
    "a run beside another build's audit": (grid(), ["sound", "audit of rc2"], None, "one build"),
    "slower on another node": (grid(), ["slow elsewhere"], "sound", "slower than the baseline"),
    "slower and noisy": (grid(), ["noisy"], "sound", "too noisy"),
    "a required cell is not compared": (grid("10.1.0rc2", gfx=BOTH), ["rc2 selected"], "sound", "no benchmark"),
    "a lost feature": (grid(), ["no triton"], "stable", "a feature was lost: triton"),
    "torch misses GPUs": (grid(), ["five of eight"], None, "8 GPUs of this target, and torch sees 5"),
    "too few GPUs": (grid() + REQUIRE + "gpus = 2\n", ["sound"], None, "requires 2 GPUs"),
    "too low a rate": (grid() + REQUIRE + f'min-rates = {{ "{BENCH}" = 150 }}\n', ["sound"], None, "requires 150"),
    "a variable was added": (grid(more="env = { MY_SWITCH = 1 }\n"), ["sound"], None, "never ran with MY_SWITCH=1"),
    "a command was added": (grid() + PROJECT, ["sound"], None, "commands never ran"),
    "a command was changed": (grid() + PROJECT.replace("suite", "other"), ["tests skipped"], None, "other.py"),
    "another test fails": (WAIVED_TEST, ["two tests fail"], None, "t.b] failed"),
    "the tests abort": (WAIVED_TEST, ["tests abort"], None, "project[python] failed"),
    "they abort under an older policy": (WAIVED_TEST + waiver("project[python]"), ["tests abort"], None, "its tests"),
    "every test was skipped": (grid() + PROJECT, ["tests skipped"], None, "every test was skipped"),
    "an old build": (grid("latest", "nightly") + "[policy]\nmax-build-age-days = 7\n", ["old nightly"], None, "115 d"),
    "another kind of failure": (grid() + waiver("batchnorm", "raised"), ["one check"], None, "covers only `raised`"),
    "worse than the baseline": (grid() + waiver("batchnorm"), ["one check"], "raises", "`wrong`, and was `raised`"),
    "bench is waived, and slower": (grid() + waiver("bench"), ["slow elsewhere"], "sound", "its own name"),
    "bench is waived, and too slow": (grid() + waiver("bench") + LEAST_RATE, ["sound"], None, "requires 150"),
    "bench is waived, and crashes": (grid() + waiver("bench"), ["bench crashes"], None, "SIGABRT"),
    "a node has lost its GPU": (grid() + REQUIRE, ["sound", "lost GPU"], None, "this host has no AMD GPU"),
    "no policy, and a node has lost its GPU": (grid(), ["sound", "lost GPU"], None, "this host has no AMD GPU"),
    "a node has only its CPU left": (WITH_CPU + REQUIRE, ["sound", "CPU cell, lost GPU"], None, "tested no GPU"),
    "another waiver is valid": (grid() + EXPIRED + waiver("train"), ["sound"], None, "expired on 2001"),
    "a named host is absent": (grid() + REQUIRE + 'hosts = ["alpha", "beta"]\n', ["sound"], None, "the host beta"),
    "one host ran twice": (grid() + REQUIRE + "hosts = 2\n", ["sound", "noisy"], None, "only on alpha"),
    "a runner is offline": (grid() + '[runners]\ngfx1151 = [["a"], ["b"]]\n', ["sound"], None, "2 hosts are required"),
    "one variant of a check": (grid() + REQUIRE + 'checks = "gemm"\n', ["one gemm"], None, "without gemm[float32]"),
    "the tests never used the GPU": (grid() + PROJECT + USES_GPU, ["tests on the CPU"], None, "never used the GPU"),
    "another candidate is pinned": (grid("10.1.0rc2") + REQUIRE, ["sound"], None, "never reported"),
    "the pinned candidate failed": (grid("10.1.0rc3") + REQUIRE, ["one check"], None, "batchnorm failed"),
    "no policy, and a target never ran": (grid(gfx=BOTH), ["sound"], None, "never reported"),
    "no policy, and the suite never ran": (grid() + '[run]\nsuite = "full"\n', ["sound"], None, "not full"),
}


@pytest.mark.parametrize("case", BLOCKED)
def test_blocks(qualify, case):
    matrix, runs, baseline, why = BLOCKED[case]
    signed = qualify(matrix, *runs, baseline=baseline)
    assert why in signed.blocking
    assert signed.exit_code == 1


def test_a_merge_keeps_the_node_that_lost_its_gpu(made):
    hosts.put(".", "gate.toml", grid() + REQUIRE)
    assert on_host(".", "report", made("sound"), made("lost GPU"), "--out", "merged").returncode == 0
    ended = on_host(".", "qualify", "merged", "--matrix", "gate.toml")
    assert ended.returncode == 1
    assert "beta: run" in ended.stdout


def test_a_pinned_candidate_is_not_expected_again(made):
    hosts.put(".", "gate.toml", grid("10.1.0rc3") + REQUIRE)
    assert on_host(".", "report", made("sound"), "--expect", "--gate", "--matrix", "gate.toml").returncode == 0


@pytest.mark.parametrize("command", [("qualify",), ("report", "--gate")])
def test_results_are_not_judged_without_their_matrix_file(made, command):
    ended = on_host(".", *command, made("sound"), "--out", "out")
    assert ended.returncode == 2
    assert "matrix file m.toml" in " ".join((ended.stdout + ended.stderr).split())
    assert not Path("out/signoff.json").exists()


def propose(qualify, matrix, *runs, baseline=None):
    """Find that the runs are blocked, and add what is then proposed to the waivers file."""
    matrix += '[policy]\nwaivers = "waivers.toml"\n' + (f"baseline = '{baseline}'\n" if baseline else "")
    assert qualify(matrix, *runs).exit_code == 1
    signed = Path("evidence/signoff.json").read_bytes()
    ended = on_host(".", "qualify", "evidence", "--matrix", "gate.toml", "--propose-waivers")
    assert Path("evidence/signoff.json").read_bytes() == signed
    Path("waivers.toml").write_text(ended.stdout, encoding="ascii")
    return matrix, ended


PROPOSED = {
    "wrong values": (grid(), ["two wrong"], None, {"batchnorm": "wrong", "train": "wrong"}),
    "two kinds": (grid(), ["raises", "one check"], None, {"batchnorm": ["raised", "wrong"]}),
    "on each GPU": (grid(), ["each gpu"], None, {"gemm[float32]": "wrong"}),
    "a slowdown": (grid(), ["slow elsewhere"], "sound", {BENCH: "slower"}),
    "a noisy slowdown": (grid(), ["noisy"], "sound", {BENCH: "slower"}),
    "a low rate": (grid() + LEAST_RATE, ["sound"], None, {BENCH: "slower"}),
    "a lost feature": (grid(), ["no triton"], "sound", {"triton": "feature-lost"}),
    "no comparison": (grid(), ["bench crashes"], "sound", {BENCH: "crashed", "bench": "not-compared"}),
    "a warning": (grid() + PROJECT + USES_GPU, ["tests on the CPU"], None, {"project[gpu-use]": "warning"}),
    "a test": (grid() + PROJECT, ["one test fails"], None, {"project[python:t.a]": "failed"}),
    "a test with an odd name": (
        grid() + PROJECT,
        ["odd test fails"],
        None,
        {f"project[python:t.{ODD_NAME}]": "failed"},
    ),
}


@pytest.mark.parametrize("case", PROPOSED)
def test_what_is_proposed_turns_the_gate_green(qualify, made, case):
    matrix, runs, baseline, expected = PROPOSED[case]
    matrix, ended = propose(qualify, matrix, *runs, baseline=baseline and made(baseline))
    assert ended.returncode == 0, ended.stderr
    assert {each["check"]: each["failure"] for each in tomli.loads(ended.stdout)["policy"]["waive"]} == expected
    signed = qualify(matrix, *runs)
    assert signed.exit_code == 0, signed.blocking
    assert "Waivers file: waivers.toml, sha256" in signed.markdown
    assert on_host(".", "qualify", "evidence", "--matrix", "gate.toml", "--propose-waivers").stdout == ""


@pytest.mark.parametrize(
    ("matrix", "today", "tomorrow", "why"),
    [
        (grid(), "raises", "one check", "this is `wrong`"),
        (grid(), "raises", "illegal access", "covers another exception"),
        (grid() + LEAST_RATE, "sound", "slow elsewhere", "at least 90"),
        (grid() + LEAST_RATE, "sound", "bench crashes", "this is `crashed`"),
        (grid() + PROJECT, "one test fails", "two tests fail", "t.b] failed"),
        (grid() + PROJECT, "one test fails", "tests abort", "project[python] failed"),
    ],
    ids=["a wrong value", "another exception", "a lower rate", "a crash", "another test", "an abort"],
)
def test_what_is_proposed_hides_nothing_worse(qualify, matrix, today, tomorrow, why):
    matrix, _ = propose(qualify, matrix, today)
    assert why in qualify(matrix, tomorrow).blocking


@pytest.mark.parametrize(
    ("matrix", "run", "checks", "left"),
    [
        (grid(gfx=BOTH), "one check", ["batchnorm"], "never reported"),
        (grid() + PROJECT, "tests abort", [], "project[python] failed"),
    ],
    ids=["a missing cell", "an abort"],
)
def test_a_proposal_says_what_cannot_be_waived(qualify, matrix, run, checks, left):
    _, ended = propose(qualify, matrix, run)
    assert ended.returncode == 1
    assert re.findall(r'^check = "(.*)"', ended.stdout, re.MULTILINE) == checks
    assert left in ended.stderr.partition("cannot be waived")[2]


def test_the_verdict_names_the_build(qualify):
    assert "10.1.0rc3" in qualify(grid(), "sound").summary


def test_the_verdict_states_the_age_of_a_nightly(qualify):
    assert "115 days old" in qualify(grid("latest", "nightly"), "old nightly").summary


def test_the_verdict_states_a_narrowing_by_a_left_over_variable(qualify, monkeypatch):
    monkeypatch.setenv("ROCM_MATRIX_GFX", "gfx1151")
    summary = qualify(grid(gfx=BOTH) + REQUIRE, "sound").summary
    assert "Narrowed by --gfx gfx1151 (ROCM_MATRIX_GFX is set)" in summary
    assert "leaves out rocm10_1-rc-gfx1201" in summary


def test_the_sign_off_shows_a_setting_from_the_shell(qualify):
    assert "TORCH_BLAS_PREFER_HIPBLASLT=0` |" in qualify(grid(), "sound").markdown


@pytest.mark.parametrize("content", ["", "# A comment.\n", "[policy]\n", "[policy"])
def test_an_empty_or_bad_file_is_refused_and_leaves_no_earlier_pass(qualify, content):
    assert qualify(grid(), "sound").exit_code == 0
    hosts.put(".", "gate.toml", content)
    assert main(["qualify", "evidence", "--matrix", "gate.toml"]) == 2
    assert not list(Path("evidence").glob("signoff.*"))


@pytest.mark.parametrize(
    ("old", "new", "exit_code"),
    [
        pytest.param("sound", "no triton", 1, id="a lost feature"),
        pytest.param("stable", "no triton", 1, id="a feature lost since the last release"),
        pytest.param("one check", "two wrong", 1, id="a check that had not run fails in a red cell"),
        pytest.param("bad batchnorm", "one check", 3, id="almost nothing was checked"),
        pytest.param("stable", "sound", 0, id="a candidate against the last release"),
    ],
)
def test_compare(made, old, new, exit_code):
    assert main(["compare", str(made(old)), str(made(new))]) == exit_code


def test_compare_says_that_the_settings_differ(made, capsys):
    main(["compare", str(made("sound")), str(made("noisy"))])
    assert "TORCH_BLAS_PREFER_HIPBLASLT 0 -> unset" in capsys.readouterr().out


def change_a_wheel(wheel):
    wheel.write_bytes(wheel.read_bytes() + b"\0")


def add_a_wheel(wheel):
    shutil.copy(wheel, wheel.with_name("extra-1.0-py3-none-any.whl"))


@pytest.mark.parametrize(
    ("signed_run", "tamper", "exit_code", "said"),
    [
        ("sound", Path.touch, 0, "Verified"),
        ("sound", change_a_wheel, 1, "its bytes differ"),
        ("sound", add_a_wheel, 1, "not in the sign-off"),
        ("sound", Path.unlink, 1, "lacks the file"),
        ("bad batchnorm", Path.touch, 1, "it did not pass"),
    ],
)
def test_a_wheelhouse_is_held_against_the_sign_off(qualify, made, capsys, signed_run, tamper, exit_code, said):
    qualify(grid(), signed_run)
    shutil.copytree(made("wheelhouse").with_name("wheelhouse"), "wheelhouse")
    tamper(next(Path("wheelhouse").rglob("torch-*.whl")))
    assert main(["qualify", "evidence", "--verify", "wheelhouse"]) == exit_code
    assert said in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("waived", "exit_code"), [("", 1), (waiver("batchnorm") + 'rocm = "10.1.0rc3"\n', 0)])
def test_a_later_failure_counts_against_the_pinned_candidate(qualify, made, waived, exit_code):
    assert qualify(grid("10.1.0rc3") + REQUIRE + waived, "sound").exit_code == 0
    verify = ("qualify", "evidence", "--verify", made("wheelhouse").with_name("wheelhouse"))
    assert on_host(".", *verify).returncode == 0
    shutil.copytree(made("one check"), "evidence/later")
    assert on_host(".", *verify).returncode == exit_code


def test_verify_takes_no_choice_of_cells(qualify, made):
    qualify(grid(), "sound")
    verify = ("qualify", "evidence", "--verify", made("wheelhouse").with_name("wheelhouse"))
    typed = on_host(".", *verify, "--gfx", "gfx942")
    assert (typed.returncode, "--gfx gfx942: --verify goes by" in typed.stderr) == (2, True)
    inherited = on_host(".", *verify, env={"ROCM_MATRIX_GFX": "gfx942"})
    assert (inherited.returncode, "--gfx gfx942 has no effect" in inherited.stderr) == (0, True)


def junit_errors(folder):
    """Return the messages of the errors in `junit.xml`, and those in the files of `junit/`."""
    return [
        [error.get("message") for file in Path(folder).glob(files) for error in ElementTree.parse(file).iter("error")]
        for files in ("junit.xml", "junit/*.xml")
    ]


def test_a_run_in_which_no_test_of_the_project_ran_has_no_verdict(made):
    assert junit_errors(made("tests skipped")) == [["No verdict: no test of project[python] ran in 1 cell."]] * 2


def test_junit_is_green_only_if_the_gate_is(made):
    report = ("report", made("one gemm"), "--gate", "--matrix", "gate.toml")
    hosts.put(".", "gate.toml", grid() + REQUIRE + 'checks = "gemm"\n')
    assert on_host(".", *report).returncode == 1
    for (message,) in junit_errors("reports"):
        assert re.match(r"Not qualified: .* ran without gemm", message)
    hosts.put(".", "gate.toml", grid() + REQUIRE)
    assert on_host(".", *report).returncode == 0
    assert junit_errors("reports") == [[], []]


def test_a_plain_folder_must_hold_the_whole_signed_set(qualify, made):
    qualify(grid(), "sound")
    Path("release").mkdir()
    for file in made("wheelhouse").with_name("wheelhouse").rglob("*rocm*"):
        if file.is_file():
            shutil.copy(file, "release")
    assert main(["qualify", "evidence", "--verify", "release"]) == 0
    next(Path("release").glob("triton-*.whl")).unlink()
    assert main(["qualify", "evidence", "--verify", "release"]) == 1


@pytest.mark.parametrize("command", [("qualify", "evidence"), ("report", "evidence", "--gate", "--out", "evidence")])
def test_best_names_a_qualified_set_with_each_of_its_faults(made, command):
    shutil.copytree(made("two kinds"), "evidence/alpha")
    assert "No wheel set passed" in on_host(".", "best", "evidence").stdout
    hosts.put(".", "gate.toml", grid() + waiver("batchnorm") + waiver("train"))
    assert on_host(".", *command, "--matrix", "gate.toml").returncode == 0

    ended = on_host(".", "best", "evidence")
    assert ended.stdout.startswith("Best for gfx1151 on alpha: rocm10_1-rc")
    assert re.search(r"Broken: batchnorm: .*a planted gap", ended.stdout)
    assert re.search(r"Broken: train: .*a planted wrong value", ended.stdout)
    assert ended.returncode == 1
    assert "No wheel set passed" in on_host(".", "best", "evidence", "--for", "training").stdout


@pytest.mark.parametrize(("options", "exit_code"), [(["--for", "science"], 0), (["--for", "training"], 1), ([], 1)])
def test_best_succeeds_only_for_uses_that_work(made, options, exit_code):
    assert main(["best", str(made("bad batchnorm")), *options]) == exit_code
