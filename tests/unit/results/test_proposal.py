"""Which cells a proposed waiver covers, and the files and keys around waivers."""

import datetime
import itertools
import json
import random
from pathlib import Path

import pytest
import tomli

from rocm_matrix.diagnosis.known_bugs import BuildFacts, bugs_of
from rocm_matrix.matrix.load import load_matrix
from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.results.types import Diagnosis, ProjectVersion
from support import PYTHON
from support.fleet import on_host
from support.results import LATER, cell, check, hostile, lock, save

AXES = {"rocm": ["7.1", "7.2"], "gfx": ["gfx1100", "gfx1151"], "python": ["3.12", "3.13"]}
GRID = '[matrix]\nrocm = "7.2"\nchannel = "stable"\ngfx = "gfx1151"\nos = "linux"\n'
POLICY = '[policy]\nwaivers = "waivers.toml"\n'
WAIVER = '[[policy.waive]]\ncheck = "gemm"\nreason = "Known."\nlink = "1"\nexpires = 2999-01-01\n'


def propose(matrix, *cells):
    Path("m.toml").write_text(matrix, encoding="utf-8")
    ended = on_host(".", "qualify", save(Path("reports"), *cells), "--matrix", "m.toml", "--propose-waivers")
    Path("waivers.toml").write_text(ended.stdout, encoding="ascii")
    return ended


def failing(name="gemm[float16]", **fields):
    return cell("failed", checks=(check(name, "failed", failure="wrong"),), **fields)


@pytest.mark.parametrize("seed", range(8))
def test_the_waivers_cover_the_cells_that_failed_and_no_other(seed):
    choose = random.Random(seed)
    points = [dict(zip(AXES, values, strict=True)) for values in itertools.product(*AXES.values())]
    cells = [failing(**point) if seed == 0 or choose.random() < 0.5 else cell(**point) for point in points]
    axes = "".join(f"{axis} = {json.dumps(values)}\n" for axis, values in AXES.items())
    assert propose(f'[matrix]\nchannel = "stable"\nos = "linux"\n{axes}{POLICY}', *cells).returncode == 0

    waivers = load_matrix("m.toml").file.policy.waive
    for result in cells:
        assert any(waiver.matches(result) for waiver in waivers) == (result.status == "failed")
    assert seed or len(waivers) == 1


def test_a_proposal_for_a_check_does_not_cover_its_variants():
    propose(GRID + POLICY, failing("batchnorm"))
    both = tuple(check(name, "failed", failure="wrong") for name in ("batchnorm", "batchnorm[other]"))
    ended = on_host(".", "qualify", save(Path("next"), cell("failed", checks=both)), "--matrix", "m.toml")
    assert "1 blocking, with faults in batchnorm[other]" in ended.stdout


@pytest.mark.parametrize(
    ("name", "changed", "is_proposed"),
    [
        ("gemm[float16]", {}, True),
        ("gemm[float16]", {"project": ProjectVersion(digest="new")}, True),
        ("gemm[float16]", {"lock": lock(sha256="b" * 64)}, False),
        ("project[pytest:test_one]", {}, True),
        ("project[pytest:test_one]", {"project": ProjectVersion(digest="new")}, False),
    ],
)
def test_a_fault_that_a_change_has_fixed_gets_no_waiver_to_hide_its_return(name, changed, is_proposed):
    save(Path("reports/earlier-runs/first"), failing(name))
    ended = propose(GRID + POLICY, cell(checks=(check(name),), run=LATER, **changed))
    assert (name in ended.stdout) == is_proposed
    assert ("earlier-runs/" in ended.stderr) != is_proposed


def test_the_cpu_cell_can_be_waived_and_need_not_use_a_gpu():
    matrix = GRID + "reference = true\n" + POLICY + 'require = { checks = "project[gpu-use]" }\n'
    on_cpu = failing(rocm="none", channel="reference", gfx="cpu", python=PYTHON, os=host_os())
    ended = propose(matrix, cell(checks=(check("project[gpu-use]"),)), on_cpu)
    assert ended.returncode == 0, ended.stderr


def test_a_failure_that_resembles_a_known_bug_gets_its_link():
    bugs = bugs_of(BuildFacts("gfx1151", "linux", "7.2.0", "2.9.1+rocm7.2.0"))
    bug = bugs[0]
    failed = check(bug.checks[0].replace("*", "x"), "failed", diagnosis=Diagnosis(kind=bug.kinds[0], cause="", fix=""))
    ended = propose(GRID + POLICY, cell("failed", checks=(failed,)))
    (waiver,) = tomli.loads(ended.stdout)["policy"]["waive"]
    assert waiver["link"] == bug.sources[0]
    assert waiver["expires"] > datetime.datetime.now(datetime.timezone.utc).date()


def test_outside_text_stays_text():
    message = '"""\n[[policy.waive]]\ncheck = "train"\n\x1b[31m\x00\u202e\\ https://user:hunter2@wheels.invalid/'
    ended = propose(
        GRID, cell("failed", checks=(check(status="failed", message=message.replace("\n", " ")),)), hostile()
    )
    (waiver,) = tomli.loads(ended.stdout)["policy"]["waive"]
    assert 'check = "train"' in waiver["reason"]
    assert "hunter2" not in ended.stdout
    assert "\x1b" not in ended.stdout + ended.stderr
    assert ended.returncode == 1


@pytest.mark.parametrize(
    ("content", "exit_code", "said"),
    [
        (None, 1, "there is no file waivers.toml"),
        (b"", 1, "--propose-waivers >> ci/waivers.toml"),
        (WAIVER.encode("utf-16"), 0, "Waived: 1"),
        (WAIVER.replace("2999", "2001").encode(), 1, "waivers.toml: policy.waive[0]: the waiver of gemm expired"),
        (WAIVER.encode() + b'failure = "wrnog"', 2, "waivers.toml: policy.waive[0].failure[0]: unknown value"),
        (WAIVER.encode() + b'gfx = "gfx11"', 2, "waivers.toml: policy.waive[0].gfx"),
        (b"[policy]\nthreshold = 99", 2, "waivers.toml: unknown key 'policy.threshold'"),
        (b"[[policy", 2, "waivers.toml: not valid TOML"),
    ],
)
def test_the_waivers_file_lies_beside_the_matrix_file(content, exit_code, said):
    Path("ci").mkdir()
    Path("ci/m.toml").write_text(GRID + POLICY, encoding="utf-8")
    if content is not None:
        Path("ci/waivers.toml").write_bytes(content)
    ended = on_host(".", "qualify", save(Path("reports"), failing()), "--matrix", "ci/m.toml")
    assert ended.returncode == exit_code
    assert said in " ".join((ended.stdout + ended.stderr).split()).replace("\\", "/")


def test_each_runner_of_a_target_gets_a_job():
    Path("m.toml").write_text(GRID + '[runners]\ngfx1151 = [["gpu", "a"], ["gpu", "b"]]', encoding="utf-8")
    jobs = json.loads(on_host(".", "list", "--matrix", "m.toml", "--format", "github").stdout)["include"]
    assert {job["name"]: job["runs-on"] for job in jobs} == {
        "gfx1151-linux-1": ["gpu", "a"],
        "gfx1151-linux-2": ["gpu", "b"],
    }
    assert jobs[0]["cells"] == jobs[1]["cells"]


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ('[runners]\ngfx1151 = ["gpu", ["b"]]', "runners.gfx1151"),
        ("[runners]\ngfx1151 = [[]]", "runners"),
        ("[[policy.require]]\nhosts = 0", "hosts"),
        ("[[policy.require]]\nhosts = true", "hosts"),
    ],
)
def test_bad_runners_and_hosts_are_refused(table, key):
    Path("m.toml").write_text(GRID + table, encoding="utf-8")
    ended = on_host(".", "list", "--matrix", "m.toml")
    assert ended.returncode == 2
    assert key in ended.stderr
