"""Workarounds on the ROCm-like torch: each way by itself, and `tune` and `setup` as a user runs them."""

import json
import subprocess
from pathlib import Path

import pytest

from support import ROOT, child_env, cli, only_cell
from support.rocm_like import SOUND, Host

pytestmark = pytest.mark.slow

PROGRAM = ROOT / "tests" / "workaround_cases" / "program.py"
FAULTY = Host("gfx1151", ("no-int8-product", "wide-attention-heads"))


def run(python, *arguments, env):
    return subprocess.run(
        [python, "-B", *arguments], env=child_env(env), capture_output=True, encoding="utf-8", check=False
    )


def test_every_way_is_right_on_random_calls(rocm_like):
    env = SOUND.write("sysroot") | {"PYTHONPATH": f"{ROOT / 'pipeline'}:{ROOT / 'tests'}"}
    ended = run(rocm_like.make_venv("env", SOUND), "-m", "workaround_cases.ways", "cuda", "30", env=env)
    assert ended.returncode == 0, ended.stderr
    held = json.loads(ended.stdout)
    assert held["wrong"] == []
    assert all(held["served"].values()), held["served"]


def test_tune_cures_one_fault_after_another_for_other_sizes_too_until_it_is_undone(rocm_like):
    python = rocm_like.make_venv("env", FAULTY)
    env = FAULTY.write("sysroot")
    command = ["--", "python", PROGRAM, "512"]
    failed = cli("check", "--env", "env", *command, env=env)
    assert failed.returncode == 1
    assert "rocm-matrix tune --env env --apply -- python" in failed.stdout

    ended = cli("tune", "--env", "env", "--try", "IDLE=1", "--apply", "--json", *command, env=env)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    covered = {(each["operator"], each["dtype"]): each["over"] for each in json.loads(ended.stdout)["workarounds"]}
    attention = {("scaled_dot_product_attention", dtype) for dtype in ("float16", "bfloat16", "float32")}
    assert covered == {("_int_mm", "int8"): {}} | {each: {"head size": 256} for each in attention}
    assert float(run(python, PROGRAM, "320", env=env).stdout) < 0.01

    # The build itself still shows in a repro, and without the workarounds.
    assert run(python, next(Path("reports").rglob("repro-*.py")), env=env).returncode == 1
    assert "HIPBLAS" in run(python, PROGRAM, "64", env=env | {"ROCM_MATRIX_SKIP_SETTINGS": "workarounds"}).stderr

    stored = Path("env/rocm-workarounds.json")
    content = stored.read_text(encoding="utf-8")
    for damaged in (content[:100], content.replace("+rocm7", "+rocm6"), content.replace("gfx1151", "gfx1100")):
        stored.write_text(damaged, encoding="utf-8")
        code = "import torch; torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 2, 8).cuda())"
        ended = run(python, "-c", code, env=env)
        assert (ended.returncode, ended.stderr.count("workarounds are off"), ended.stderr.count("\n")) == (0, 1, 1)
    stored.write_text(content, encoding="utf-8")

    assert cli("use", "--undo", "--env", "env", "--yes").returncode == 0
    assert not list(Path("env").rglob("*workarounds*"))


@pytest.mark.exhaustive
def test_tune_cures_a_kernel_that_crashes_on_any_arguments_and_says_what_it_replaced(rocm_like):
    host = Host("gfx1200", ("grouped-product-crash",))
    rocm_like.make_venv("env", host)
    Path("env/rocm-workarounds.json").write_text('{"schema": 1, "torch"', encoding="utf-8")
    code = "import torch; square = torch.ones(1, 4, 4).cuda(); torch._grouped_mm(square, square.mT)"
    ended = cli(
        "tune", "--env", "env", "--try", "IDLE=1", "--apply", "--", "python", "-c", code, env=host.write("host")
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "_grouped_mm in float32: as one product for each group" in ended.stdout
    assert "were damaged" in ended.stderr


@pytest.mark.parametrize(
    ("words", "exit_code"), [(["setup", "--checks", "device", "--yes"], 3), (["tune", "--try", "IDLE=1"], 1)]
)
def test_a_program_that_fails_by_itself_has_its_error_shown(rocm_like, words, exit_code):
    rocm_like.make_venv("env", SOUND)
    ended = cli(*words, "--env", "env", "--", "python", "-c", "import not_installed", env=SOUND.write("host"))
    assert ended.returncode == exit_code
    assert "No module named 'not_installed'" in " ".join((ended.stdout + ended.stderr).split())


@pytest.mark.exhaustive
def test_setup_keeps_a_torch_that_works_with_workarounds(rocm_like, replica):
    host = Host("gfx1201", ("large-batch-solve",))
    rocm_like.make_venv("env", host)
    env = host.write("sysroot")
    chosen = ["--env", "env", "--checks", "limits[linalg-float64]"]
    ended = cli("setup", *chosen, "--yes", env=env)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "_linalg_solve_ex in float64 with matrices over" in ended.stdout
    assert cli("check", *chosen, env=env).returncode == 0
    assert only_cell()["workarounds"]


@pytest.mark.parametrize("case", ["everywhere", "misaligned"])
def test_the_installed_workarounds_on_the_cpu(torch_env, case):
    ended = run(torch_env, PROGRAM.with_name(f"{case}.py"), env={})
    assert ended.returncode == 0, ended.stderr
