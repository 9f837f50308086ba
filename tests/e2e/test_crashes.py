"""Crashes, hangs and interruptions of a worker with real torch."""

import signal
import sys
from pathlib import Path

import pytest

from support import checks, cli, command, is_gone, on_linux, only_cell, start, statuses, wait_for
from support.real_torch import check, planted

MISHAPS = r"""
    def hang(_):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
        with open(os.environ["PIDS"], "w") as file:
            print(os.getpid(), child.pid, file=file)
        time.sleep(600)

    def flood(result):
        for _ in range(300):
            os.write(1, b"\xff\xfe\x1b[31m]]>" * 10000)
        return result

    spoil("gemm[float32]", torch, "matmul", lambda _: __import__("faulthandler")._sigsegv())
    spoil("gemm[float16]", torch, "matmul", hang)
    spoil("gemm[bfloat16]", torch, "matmul", flood)
    spoil("conv2d[float16]", F, "conv2d", lambda _: os._exit(0))
    spoil("attention[math]", F, "scaled_dot_product_attention", lambda _: os.abort())
"""


@pytest.mark.slow
def test_a_crash_a_hang_and_a_flood_each_cost_one_check(torch_env):
    expected = {
        "gemm[float32]": "failed",
        "gemm[float16]": "failed",
        "gemm[bfloat16]": "passed",
        "conv2d[float16]": "failed",
        "attention[math]": "warning",
        "numpy": "passed",
        "exit": "passed",
    }
    pids = Path("pids").absolute()
    options = ["--checks", ",".join(expected), "--timeout", "8"]
    cell = check(torch_env, *options, code=MISHAPS, exit_code=1, env={"PIDS": pids})
    assert {name: statuses(cell)[name] for name in expected} == expected

    crash = checks(cell)["gemm[float32]"]
    assert "crashed with SIGSEGV" in crash["message"] or sys.platform == "win32"
    assert "gemm.py" in crash["output"]
    hang = checks(cell)["gemm[float16]"]
    assert hang["message"] == "no answer within 8 s"
    assert "in hang" in hang["output"]
    for pid in pids.read_text(encoding="utf-8").split():
        assert is_gone(pid)
    assert sum(path.stat().st_size for path in Path("reports").rglob("*")) < 2_000_000


@pytest.mark.parametrize(
    ("names", "ending", "kind"),
    [
        pytest.param("numpy,exit", "time.sleep, 600", "exit-hang", marks=[pytest.mark.slow, pytest.mark.exhaustive]),
        ("numpy", "os.abort", "exit-crash"),
    ],
)
def test_a_bad_exit_fails_the_cell_even_if_exit_was_not_selected(torch_env, names, ending, kind):
    cell = check(torch_env, "--checks", names, "--timeout", "5", code=f"atexit.register({ending})", exit_code=1)
    assert statuses(cell)["numpy"] == "passed"
    assert checks(cell)["exit"]["diagnosis"]["kind"] == kind


def test_a_sticky_error_gets_a_new_worker(torch_env):
    code = """
        def poison(_):
            torch.arange = lambda *a, **k: fail(RuntimeError("HIP error: an illegal memory access was encountered"))
            torch.arange()
        spoil("gemm[float32]", torch, "matmul", poison)
    """
    cell = check(torch_env, "--checks", "gemm[float32],gemm[float16]", code=code, exit_code=1)
    assert statuses(cell)["gemm[float32]"] == "failed"
    assert statuses(cell)["gemm[float16]"] == "passed"


@on_linux
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interruption_leaves_no_process_and_keeps_the_results_so_far(torch_env, name):
    pid = Path("pid").absolute()
    hang = f"os.symlink(str(os.getpid()), {str(pid)!r}), time.sleep(600)"
    code = f"spoil('conv2d[float16]', F, 'conv2d', lambda _: ({hang}))"
    with start(command("check", "--env", torch_env, "--gfx", "cpu", "--suite", "smoke"), planted(code)) as process:
        wait_for(pid.is_symlink)
        process.send_signal(signal.Signals[name])
        output, _ = process.communicate()
    wait_for(lambda: is_gone(pid.readlink().name), 10)
    if name == "SIGKILL":
        assert process.returncode == -signal.SIGKILL
        cli("report", "reports", "--out", "reports")
    else:
        assert process.returncode == 3
        assert "Traceback" not in output
    cell = only_cell()
    assert cell["status"] == "error"
    assert cell["incomplete"] == "interrupted"
    assert statuses(cell)["gemm[bfloat16]"] == "passed"
    assert statuses(cell).get("conv2d[float16]", "skipped") == "skipped"
