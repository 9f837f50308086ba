"""Histories of real runs on stand-in wheels, and what each command makes of them."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from support import PYTHON, cells, cli, hosts, on_linux, only_cell, standins
from support.environments import installed, make_venv
from support.fleet import WRONG, on_host, reporting_rate
from support.replica import MULTI_ARCH, NEXT_NIGHTLY, PYTORCH, USER_INDEX
from support.scenario import SELECTED as RELEASE
from support.scenario import publish

pytestmark = [on_linux, pytest.mark.slow]
SELECTED = [*RELEASE, "--gfx", "gfx1151"]
GEMM = "gemm[float16]"
BENCH = "bench[gemm-float16]"


def here(*arguments, **options):
    """Run a command on the host `alpha`. Its output comes on one line, wherever it was wrapped."""
    ended = on_host(Path.cwd(), *arguments, **options)
    return ended._replace(stdout=" ".join(ended.stdout.split()), stderr=" ".join(ended.stderr.split()))


def publish_with(replica, release, faults, index=MULTI_ARCH):
    replica.publish(index, standins.multi_arch_set(release, code=f"FAULTS = {faults!r}"))


def nights(replica, *faults_by_night, checks, options=()):
    """Publish and run one nightly after another. Return the last night's report."""
    for day, faults in enumerate(faults_by_night, 1):
        publish_with(replica, f"10.3.0a202611{day:02}", faults, NEXT_NIGHTLY)
        here("run", "--channel", "nightly", "--rocm", "latest", "--checks", checks, "--out", f"night{day}")
        report = here("report", f"night{day}", "--history-dir", "history", "--out", "merged", *options)
    return report


def test_a_failure_outlasts_a_smoke_run_with_a_newer_dependency(replica):
    publish(replica)
    assert here("run", *SELECTED, "--checks", "attention", faults={"attention[default]": WRONG}).returncode == 1
    replica.publish(USER_INDEX, [standins.wheel("filelock", "3.17")])
    smoke = here("run", *SELECTED, "--suite", "smoke")
    assert only_cell()["packages"]["filelock"] == "3.17"
    assert "cannot be relied on: the same wheels have failed attention[default]" in smoke.stdout

    for results in ([], ["reports"]):
        best = here("best", *results)
        assert best.returncode == 1
        assert "attention[default]" in best.stdout


def test_the_cpu_does_not_stand_in_for_a_gpu_that_was_skipped(replica):
    replica.publish(PYTORCH.format("cpu"), [standins.torch("2.12.0+cpu", hip=None)])
    hosts.put(".", "m.toml", '[matrix]\nrocm = "7.14"\nchannel = "multi-arch"\nreference = true')
    assert here("run", "--matrix", "m.toml", "--gfx", "gfx1100", "--suite", "smoke").returncode == 3
    assert sorted(cell["status"] for cell in cells().values()) == ["passed", "skipped"]
    here("report", "reports", "--out", "merged")

    make_venv()
    for results in (None, "reports", "merged"):
        best = here("best", *filter(None, [results]))
        assert best.returncode == 3
        assert "gfx1100: none of its cells ran" in best.stdout
        assert here("use", "best", "--env", "env", "--yes", *(["--from", results] if results else [])).returncode == 3
    assert installed() == {}
    assert here("best", "--gfx", "cpu").returncode == 0


def test_a_candidate_is_compared_check_by_check_with_the_release_that_it_replaces(replica):
    lasting = {"batchnorm": WRONG, "numpy": WRONG}
    publish_with(replica, "7.14.0", lasting | {GEMM: WRONG})
    publish_with(replica, "7.14.1", lasting | {"train": WRONG})
    checks = f"batchnorm,numpy,train,{GEMM}"
    for release in ("7.14.0", "7.14.1"):
        here("run", "--rocm", release, "--channel", "multi-arch", "--checks", checks, "--out", release)

    compared = here("compare", "7.14.0", "7.14.1", "--json")
    kinds = {change["check"]: change["kind"] for change in json.loads(compared.stdout)["changes"] if change["check"]}
    assert kinds == {"train": "newly-broken", GEMM: "fixed", "batchnorm": "still-broken", "numpy": "still-broken"}
    assert compared.returncode == 1


@pytest.mark.parametrize("is_waived", [False, True])
def test_each_failing_check_has_its_own_first_bad_build(replica, is_waived):
    waivers = [
        f'{{check = "{name}", reason = "Known.", link = "x", expires = 2999-01-01}}' for name in ("gemm", "train")
    ]
    hosts.put(".", "m.toml", f"[policy]\nwaive = [{', '.join(waivers)}]")
    both = {GEMM: WRONG, "train": WRONG}
    options = ["--waivers", "--matrix", "m.toml"] * is_waived
    report = nights(replica, {}, {"train": WRONG}, both, both, checks=f"{GEMM},train", options=options)

    title = "Known in" if is_waived else "Still broken in"
    of_gemm, of_train = sorted(report.stdout.split(title)[1:], key=lambda item: " train: " in item)
    assert "Last good: torch 2.12.0+rocm10.3.0a20261102. First bad: torch 2.12.0+rocm10.3.0a20261103." in of_gemm
    assert "Last good: torch 2.12.0+rocm10.3.0a20261101. First bad: torch 2.12.0+rocm10.3.0a20261102." in of_train


def test_a_wrong_value_that_goes_away_on_the_same_bytes_is_intermittent_everywhere(replica):
    publish(replica)
    chosen = [*SELECTED, "--checks", GEMM]
    for out, faults in (("first", {GEMM: WRONG}), ("second", None), ("third", None)):
        run = here("run", *chosen, "--out", out, faults=faults)
        night = here("report", out, "--history-dir", "history", "--gate", "--out", f"{out}-merged")
    assert "intermittent" in run.stdout

    assert night.returncode == 1
    assert "Intermittent in" in night.stdout
    assert here("qualify", "third-merged").returncode == 1
    (change,) = json.loads(here("compare", "first", "second", "--json").stdout)["changes"]
    assert change["kind"] == "intermittent"

    make_venv("old")
    for command in (["best"], ["use", "best", "--env", "old", "--yes"], ["setup", "--env", "new", "--yes", *chosen]):
        ended = here(*command)
        assert ended.returncode == 1
        assert f"{GEMM} is intermittent" in ended.stdout + ended.stderr
    assert not Path("new").exists()


def test_setup_does_not_say_already_works_of_a_torch_that_has_given_wrong_values(replica):
    publish(replica)
    setup = ["setup", "--env", "env", "--yes", *SELECTED, "--checks", GEMM]
    assert here(*setup).returncode == 0
    assert here("check", "--env", "env", "--checks", GEMM, faults={GEMM: WRONG}).returncode == 1
    again = here(*setup)
    assert "already works" not in again.stdout
    assert f"{GEMM} is intermittent" in again.stdout


@pytest.mark.parametrize(
    ("medians", "told"),
    [
        ([100, 50, 50], "100 -> 50 TFLOP/s (-50.0%) It has been slower since"),
        ([100, 92, 85, 78, 72, 66], "Last good: torch 2.12.0+rocm10.3.0a20261102. First bad:"),
    ],
)
def test_a_rate_that_stays_down_or_drifts_down_is_still_news(replica, medians, told):
    report = nights(replica, *({BENCH: reporting_rate(median)} for median in medians), checks=BENCH)
    assert "1 still slower" in report.stdout
    assert told in report.stdout


def test_bisect_does_not_blame_a_nightly_that_failed_once_by_chance(replica):
    marker = str(Path("has-failed").absolute())
    once = f"if not os.path.exists({marker!r}): open({marker!r}, 'w').close(); {WRONG}"
    for day in range(1, 8):
        faults = {GEMM: WRONG} if day >= 6 else {GEMM: once} if day == 4 else {}
        publish_with(replica, f"10.3.0a202611{day:02}", faults, NEXT_NIGHTLY)
    searched = here("bisect", "--good", "2026-11-01", "--bad", "2026-11-07", "--checks", GEMM, "--json")
    found = json.loads(searched.stdout)
    assert found["first_bad"].endswith("20261106")
    assert found["unsteady"] == ["2.12.0+rocm10.3.0a20261104"]


def test_the_suggested_bisect_keeps_the_variables_of_the_matrix_file(replica):
    matrix = f'[matrix]\nchannel = "nightly"\ngfx = "gfx1151"\npython = "{PYTHON}"\n'
    hosts.put(".", "m.toml", f'{matrix}[[override]]\nchannel = "nightly"\nenv = {{ MIOPEN_FIND_MODE = "2" }}')
    only_with_the_variable = {GEMM: f"if os.environ.get('MIOPEN_FIND_MODE'): {WRONG}"}
    for day in range(1, 5):
        publish_with(replica, f"10.3.0a202611{day:02}", only_with_the_variable if day > 2 else {}, NEXT_NIGHTLY)
        if day in (1, 4):
            here("run", "--matrix", "m.toml", "--checks", GEMM)
            report = on_host(Path.cwd(), "report", "reports", "--history-dir", "history", "--out", "merged")

    suggested = shlex.split(report.stdout.partition("to narrow it down: ")[2].splitlines()[0])
    by_hand = ["bisect", "--good", "2026-11-01", "--bad", "2026-11-04", "--matrix", "m.toml", "--checks", GEMM]
    for command in (suggested[1:], by_hand):
        assert json.loads(here(*command, "--json").stdout)["first_bad"].endswith("20261103")


def test_best_weighs_a_gain_against_losses_and_states_both(replica):
    others = ["bench[bandwidth]", "bench[conv2d]", "bench[attention]"]
    publish_with(replica, "7.14.0", dict.fromkeys([BENCH, *others], reporting_rate(100)))
    publish_with(replica, "7.14.1", {BENCH: reporting_rate(113)} | dict.fromkeys(others, reporting_rate(40)))
    run = here("run", "--rocm", "7.14.0,7.14.1", "--channel", "multi-arch", "--checks", ",".join([BENCH, *others]))

    best = here("best")
    for output in (run.stdout, best.stdout):
        assert "Best for gfx1151 on alpha: rocm7_14-" in output
        assert f"it is slower in {BENCH} by 12%, and is faster in bench[" in output
    assert "by 150%" in best.stdout
    assert "no other passes more or is faster" not in best.stdout


def test_best_takes_host_as_a_target_and_passes_over_an_unrelated_reports_folder(replica):
    publish(replica)
    here("run", *SELECTED, "--checks", GEMM, "--out", "elsewhere")
    hosts.put(".", "reports/coverage.txt", "not ours")
    assert "Best for gfx1151" in here("best", "--gfx", "host").stdout
    make_venv()
    assert here("use", "best", "--env", "env", "--yes", env={"ROCM_MATRIX_GFX": "host"}).returncode == 0


def test_another_hosts_paths_and_cores_are_not_handed_over(replica):
    publish(replica)
    of_beta = {"ROCM_PATH": "/opt/beta", "CC": "clang", "NCCL_SOCKET_IFNAME": "ib0", "OMP_NUM_THREADS": "96"}
    here("run", *SELECTED, "--checks", GEMM, name="beta", env=of_beta | {"MIOPEN_FIND_MODE": "2"})
    make_venv()
    used = here("use", "best", "--from", "reports", "--env", "env", "--yes")
    assert "describe the other host, and are left out: CC=clang" in used.stdout
    stored = Path("env/rocm-settings.env").read_text(encoding="utf-8")
    assert "MIOPEN_FIND_MODE=2" in stored
    assert not [name for name in of_beta if f"{name}=" in stored]


@pytest.mark.parametrize("script", ["kill -KILL $$", "sh -c 'kill -KILL $$'; exit $?"])
def test_a_build_that_was_killed_from_outside_is_no_fault_of_the_wheels(replica, script):
    source = f"[local.mine]\nwheels = 'dist'\nbuild = {json.dumps(['sh', '-c', script])}"
    hosts.put(".", "m.toml", f'[matrix]\nchannel = "local"\ngfx = "gfx1151"\npython = "{PYTHON}"\n{source}')
    assert here("run", "--matrix", "m.toml").returncode == 3
    assert "killed from outside" in only_cell()["reason"]


@pytest.mark.parametrize("name", ["gfx1151", "rocm"])
def test_a_host_that_is_named_after_the_product_does_not_spoil_a_bug_report(replica, name):
    publish(replica)
    here("run", *SELECTED, "--checks", GEMM, name=name, faults={GEMM: WRONG}, env={"ROCM_PATH": "/opt/x"})
    report = here("bug-report").stdout
    assert "<host>" not in report
    assert "rocm-matrix check" in report


def test_a_shells_x_option_and_gits_warnings_are_not_taken_for_more(replica):
    publish(replica)
    hosts.put("project", "prep.sh", "true")
    hosts.put("project", "test_a.py", "def test_known(): assert False\ndef test_other(): pass")
    hosts.put(
        "project",
        "m.toml",
        '[project]\nrequirements = ["pytest"]\ncommands = [["bash", "-x", "prep.sh"], ["pytest"]]\n[[policy.waive]]\n'
        'check = "project[pytest:test_a.test_known]"\nreason = "Known."\nlink = "x"\nexpires = 2999-01-01',
    )
    git = ["git", "-C", "project", "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for words in ("init -q", "add .", "commit -qm first", "config core.fsyncObjectFiles true"):
        subprocess.run([*git, *words.split()], check=True)

    assert here("run", *SELECTED, "--matrix", "project/m.toml", "--checks", GEMM, "--waivers").returncode == 0
    commit = subprocess.run([*git, "rev-parse", "HEAD"], check=True, capture_output=True, text=True).stdout.strip()
    assert (only_cell()["project"]["commit"], only_cell()["project"]["modified"]) == (commit, False)


def test_uvs_configuration_counts_from_a_folder_below_it(replica, monkeypatch):
    publish(replica)
    monkeypatch.delenv("UV_NO_CONFIG")
    standins.write("private", [standins.wheel("filelock", "3.99")])
    hosts.put(".", "pyproject.toml", '[tool.uv]\nfind-links = ["private"]')
    hosts.put("package", "pyproject.toml", '[project]\nname = "below"')
    assert cli("lock", *SELECTED, cwd="package").returncode == 0
    assert only_cell("package/reports")["packages"]["filelock"] == "3.99"


@pytest.mark.parametrize(
    "later_runs",
    [
        pytest.param([("second", "train", {})], id="a night without the check"),
        pytest.param([("first", GEMM, {}), ("second", GEMM, {})], id="a rerun into the same folder"),
        pytest.param([("second", GEMM, {"OMP_NUM_THREADS": "7"})], id="another thread count"),
        pytest.param([("second", GEMM, {}), ("third", GEMM, {"MIOPEN_FIND_MODE": "2"})], id="a chance, then a setting"),
    ],
)
def test_the_nightly_gate_and_best_both_hold_a_wrong_value_against_the_same_wheels(replica, later_runs):
    publish(replica)
    here("run", *SELECTED, "--checks", GEMM, "--out", "first", faults={GEMM: WRONG})
    if later_runs[0][0] != "first":
        here("report", "first", "--history-dir", "history", "--out", "merged")
    for out, checks, variables in later_runs:
        assert here("run", *SELECTED, "--checks", checks, "--out", out, env=variables).returncode == 0
        assert here("report", out, "--history-dir", "history", "--gate", "--out", "merged").returncode == 1
    assert here("best").returncode == 1


def test_another_cell_with_other_settings_does_not_escape_a_failure_that_it_never_tested(replica):
    publish(replica)
    here("run", *SELECTED, "--checks", GEMM, "--out", "first", faults={GEMM: WRONG})
    here("run", *SELECTED, "--torch", "2.12", "--checks", "train", "--out", "second", env={"MIOPEN_FIND_MODE": "2"})
    assert here("best").returncode == 1
    assert f"in this host's other runs, the same wheels have failed {GEMM}" in here("best", "second").stdout
    make_venv()
    on_another_host = here("use", "best", "--from", "second", "--env", "env", "--yes", name="beta")
    assert f"Warning: the same wheels have failed {GEMM}" in on_another_host.stdout


def test_best_knows_what_bisect_found(replica):
    for day in (1, 2):
        publish_with(replica, f"10.3.0a202611{day:02}", {GEMM: WRONG} if day > 1 else {}, NEXT_NIGHTLY)
    here("run", "--channel", "nightly", "--rocm", "latest", "--gfx", "host", "--checks", "train")
    assert here("bisect", "--good", "2026-11-01", "--bad", "2026-11-02", "--checks", GEMM).returncode == 0
    assert here("best").returncode == 1
    assert "fewer than two runs" in here("compare").stderr


def test_a_projects_failure_does_not_count_where_no_project_is_tested(replica):
    publish(replica)
    hosts.put("project", "m.toml", '[project]\ncommands = [["python", "-c", "raise SystemExit(1)"]]')
    assert here("run", *SELECTED, "--matrix", "project/m.toml", "--checks", GEMM).returncode == 1
    assert here("run", *SELECTED, "--checks", GEMM).returncode == 0
    assert here("best").returncode == 0


def test_a_sign_off_is_not_verified_beside_a_later_failure_of_its_wheels(replica):
    publish(replica)
    here("lock", *SELECTED, "--download", "wheelhouse", "--out", "locks")
    here("run", *SELECTED, "--checks", GEMM)
    assert here("qualify", "reports").returncode == 0
    assert here("qualify", "reports", "--verify", "wheelhouse").returncode == 0
    here("run", *SELECTED, "--checks", GEMM, faults={GEMM: WRONG})
    assert here("qualify", "reports", "--verify", "wheelhouse").returncode == 1
