"""`check --env PATH -- python main.py`, on real torch."""

import json
import os
import shutil
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest

from support import ROOT, checks, cli, command, on_linux, only_cell, start, wait_for
from support.plants import plant

pytestmark = pytest.mark.slow

#: Replaces CPU kernels, as a faulty build would. Each is wrong for one shape or value alone.
FAULTY_KERNELS = """
    aten = torch.ops.aten
    library = torch.library.Library("aten", "IMPL")

    def replace(name, change):
        def kernel(source):
            result = getattr(aten, name).out(source, out=torch.empty_like(source))
            return result if source.dtype == torch.float64 else change(source, result)
        library.impl(name, kernel, "CPU")

    for name in ("silu", "cos", "sinh", "atan"):
        replace(name, lambda source, result: result * 1.3 if source.shape == (7, 3) else result)
    replace("erf", lambda source, result: result.masked_fill(source == 77, float("nan")))
    replace("tan", lambda source, result: ctypes.string_at(0))
    replace("asin", lambda source, result: time.sleep(600))
    replace("acos", lambda source, result: fail(RuntimeError("HIP error: invalid device function")))
    torch.planted_library = library
"""


@pytest.fixture
def faulty():
    return {"PYTHONPATH": f"{plant(FAULTY_KERNELS)}{os.pathsep}{Path(__file__).parents[2] / 'pipeline'}"}


def write(name, source):
    Path(name).write_text(textwrap.dedent(source), encoding="utf-8")


def check_code(torch_env, code, *options, env=None):
    ended = cli("check", "--env", torch_env, *options, "--", "python", "-c", f"import torch; {code}", env=env)
    return ended, checks(only_cell())


def test_a_sound_program_runs_as_it_would_alone_and_passes(torch_env):
    write("neighbour.py", "NAME = 'neighbour'")
    write(
        "main.py",
        """
        import json, os, pickle, sys
        import neighbour
        had_torch = "torch" in sys.modules
        import torch
        torch.manual_seed(3)
        drawn = torch.nn.functional.dropout(torch.randn(5) @ torch.randn(5, 5)).tolist()
        pickled = pickle.dumps(torch.channels_last).hex()
        visible = {name: value for name, value in os.environ.items() if "VISIBLE" in name or "CACHE_DIR" in name}
        print(json.dumps([__name__, sys.argv, sys.path, input(), had_torch, drawn, visible, os.getcwd(), pickled]))
        print("on stderr", file=sys.stderr)
        """,
    )
    arguments = ["main.py", "--out", "two words", "--"]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2] / "pipeline")}
    alone = subprocess.run(
        [torch_env, "-B", *arguments], input="typed", env=env, capture_output=True, text=True, check=True
    )

    ended = cli("check", "--env", torch_env, "--", "python", *arguments, input="typed")
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout.splitlines()[0]) == json.loads(alone.stdout)
    assert "on stderr" in ended.stderr
    recorded = checks(only_cell())
    assert {name.partition("[")[0] for name in recorded} == {"tag", "device", "shadow"}
    assert recorded["shadow[mm]"]["status"] == "passed"
    assert recorded["shadow[randn]"]["skip_reason"] == "not-compared"
    metrics = recorded["shadow[program]"]["metrics"]
    assert metrics["exit_status"] == 0
    assert f"checked {metrics['calls_checked']} of {metrics['calls']} calls; not checked: randn" in ended.stdout


def test_faults_are_found_in_threads_and_child_processes_in_the_order_in_which_they_ran(torch_env, faulty):
    write(
        "app.py",
        """
        import _thread, queue, subprocess, sys, threading
        imported = threading.Event()

        def importer():
            import torch
            torch.nn.functional.silu(torch.randn(2, 3))
            torch.nn.functional.silu(torch.randn(7, 3))
            imported.set()

        def older_than_torch():
            imported.wait()
            sys.modules["torch"].randn(7, 3).sinh()

        threads = [threading.Thread(target=work) for work in (older_than_torch, importer)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        import torch
        results = queue.Queue()
        _thread.start_new_thread(lambda: results.put(torch.randn(7, 3).cos()), ())
        results.get()
        subprocess.run([sys.executable, "-c", "import torch; torch.randn(7, 3).atan()"], check=True)
        for value in (1.0, 2.0, 77.0):
            torch.full((4,), value).erf()
        """,
    )
    ended = cli("check", "--env", torch_env, "--", "python", "-m", "app", env=faulty)
    assert ended.returncode == 1, ended.stderr
    cell = only_cell()
    failed = [check["name"] for check in cell["checks"] if check["status"] == "failed"]
    assert failed == ["shadow[silu]", "shadow[sinh]", "shadow[cos]", "shadow[atan]", "shadow[erf]"]
    assert cell["reason"].startswith("shadow[silu]: wrong values: silu(self=float32[7, 3] strides (3, 1))")

    (repro,) = Path("reports").rglob("repro-silu.py")
    assert subprocess.run([torch_env, repro], env=os.environ | faulty, check=False).returncode == 1
    assert subprocess.run([torch_env, repro], check=False).returncode == 0


def test_the_first_nan_is_named_with_the_overflow_before_it_long_after_its_shapes_were_seen(torch_env):
    code = "x = torch.ones(4).half(); [(x.mul_(2), x - x) for _ in range(20)]; x.sin()"
    ended, recorded = check_code(torch_env, code)
    assert ended.returncode == 0
    assert recorded["shadow[sub]"]["status"] == "warning"
    assert "the first infinity came from mul_(" in recorded["shadow[sub]"]["message"]
    assert recorded["shadow[sin]"]["status"] == "passed"


def test_a_nan_from_a_call_that_was_not_compared_is_no_verdict_until_every_call_is(torch_env):
    code = (
        "import sys; sys.modules['rocm_matrix_probe.shadow.allowance'].Allowance.permits = lambda _: False; "
        "[torch._foreach_sqrt_([torch.full((4,), 2.0 - step)]) for step in range(4)]"
    )
    ended, recorded = check_code(torch_env, code)
    assert (ended.returncode, recorded["shadow[_foreach_sqrt_]"]["status"]) == (3, "error")
    assert "--every-call" in ended.stdout
    assert "an error of the host" not in ended.stdout
    ended, recorded = check_code(torch_env, code, "--every-call")
    assert (ended.returncode, recorded["shadow[_foreach_sqrt_]"]["status"]) == (0, "warning")


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("torch.ones(3).sum(); raise SystemExit(7)", "exit status 7"),
        ("torch.ones(2, 3) @ torch.ones(2, 3)", "exit status 1"),
        ("torch.ones(3).sum(); import ctypes; ctypes.string_at(0)", "crashed with"),
        ("pass", "nothing was compared"),
    ],
)
def test_the_programs_own_failure_is_no_verdict(torch_env, code, says):
    ended, recorded = check_code(torch_env, code)
    assert ended.returncode == 3
    assert recorded["shadow[program]"]["status"] == "error"
    assert says in recorded["shadow[program]"]["message"]
    assert "No verdict: your program failed by itself, or too little" in ended.stdout


@pytest.mark.parametrize(
    ("operator", "says"),
    [("tan", "crashed with"), ("asin", "no answer within 2 s"), ("acos", "invalid device function")],
)
def test_a_crash_a_hang_or_a_library_error_names_its_operator(torch_env, faulty, operator, says):
    options = ["--timeout", "2"] if operator == "asin" else []
    ended, recorded = check_code(torch_env, f"torch.zeros(5).{operator}()", *options, env=faulty)
    assert ended.returncode == 1
    assert says in recorded[f"shadow[{operator}]"]["message"]
    assert f"{operator}(self=float32[5] strides (1,))" in recorded[f"shadow[{operator}]"]["message"]


@on_linux
def test_a_crash_under_a_shell_script_with_its_own_path_has_a_place_and_a_repro(torch_env, faulty):
    write(
        "main.py",
        "import torch\nnet = torch.nn.Sequential(torch.nn.Tanh())\nnet[0].forward = torch.tan\nnet(torch.ones(5))",
    )
    write("run.sh", f"PYTHONPATH={faulty['PYTHONPATH']} python main.py\necho done")
    ended = cli("check", "--env", torch_env, "--", "sh", "run.sh")
    assert ended.returncode == 1, ended.stdout
    crash = checks(only_cell())["shadow[tan]"]
    assert (crash["metrics"]["place"], crash["metrics"]["module"]) == ("main.py:4", "net.0")
    assert "main.py:4" in ended.stdout
    (repro,) = Path("reports").rglob(crash["repros"][0])
    assert subprocess.run([torch_env, repro], env=os.environ | faulty, check=False).returncode == -signal.SIGSEGV
    assert subprocess.run([torch_env, repro], check=False).returncode == 0


@on_linux
def test_children_with_their_own_path_are_compared_and_one_out_of_reach_leaves_no_verdict(torch_env):
    write(
        "main.py",
        """
        import os, subprocess, sys
        subprocess.run([sys.executable, "-c", "import torch; torch.ones(3).sin()"], env={"PYTHONPATH": "."})
        os.environ["PYTHONPATH"] = "."
        os.system(f"{sys.executable} -c 'import torch; torch.ones(3).cos()'")
        os.system(f"{sys.executable} -I -c 'import time, torch; time.sleep(1)'")
        """,
    )
    ended = cli("check", "--env", torch_env, "--", "python", "main.py")
    assert ended.returncode == 3, ended.stdout
    recorded = checks(only_cell())
    assert recorded["shadow[sin]"]["status"] == recorded["shadow[cos]"]["status"] == "passed"
    assert "-I -c" in recorded["shadow[program]"]["message"]


@on_linux
def test_an_embedded_python_is_compared_and_stays_as_it_was(torch_env):
    describe = "import json, sys; print(json.dumps([sys.version_info[:2], sys.path[1:]]))"
    version, path = json.loads(subprocess.check_output([torch_env, "-E", "-c", describe]))
    if version < [3, 11]:
        pytest.skip("Python reads a ._pth file on Linux from 3.11 on")
    Path("embedded").mkdir()
    shutil.copy(Path(torch_env).resolve(), "embedded/python3")
    write("embedded/python3._pth", "\n".join([*path, "import site", ""]))
    write("main.py", "import sys, torch\ntorch.ones(3).sin()\nprint(__name__, sys.argv, sys.path)")
    alone = subprocess.check_output(["embedded/python3", "-Bs", "main.py", "-x"], text=True)

    ended = cli("check", "--env", "embedded/python3", "--", "embedded/python3", "-s", "main.py", "-x")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert alone in ended.stdout
    assert checks(only_cell())["shadow[sin]"]["status"] == "passed"
    assert sorted(file.name for file in Path("embedded").iterdir()) == ["python3", "python3._pth"]


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_a_wrong_compiled_graph_fails_also_when_it_comes_from_the_cache(torch_env):
    program = [ROOT / "benchmarks" / "planted_programs.py", "compiled_backward"]
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(Path("torchinductor").absolute()), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    subprocess.run([torch_env, *program], env=os.environ | cache, check=True)
    # The lowering is right now, so only the cache holds the fault.
    ended = cli("check", "--env", torch_env, "--", "python", *program, "--sound", env=cache)
    assert ended.returncode == 1, ended.stdout + ended.stderr
    (failed,) = [check for check in only_cell()["checks"] if check["status"] == "failed"]
    assert failed["name"] == "shadow[torch.compile]"
    assert "backward graph" in failed["message"]
    assert "cos" in failed["message"]


@pytest.mark.parametrize(("options", "exit_code"), [(["--sound"], 0), ([], 1)])
def test_a_compiled_graph_that_draws_random_numbers_is_checked_and_draws_the_same(torch_env, options, exit_code):
    program = [ROOT / "benchmarks" / "planted_programs.py", "compiled_with_noise", *options]
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(Path("torchinductor").absolute()), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    ended = cli("check", "--env", torch_env, "--", "python", *program, env=cache)
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
    assert checks(only_cell())["shadow[torch.compile]"]["status"] == ("failed" if exit_code else "passed")
    alone = subprocess.run([torch_env, *program], env=os.environ | cache, capture_output=True, text=True, check=True)
    assert alone.stdout in ended.stdout


def test_a_fused_kernel_may_skip_a_rounding_that_changes_the_eager_result(torch_env):
    gumbel = "lambda x: (x - (-(torch.rand_like(x) + 1e-10).log() + 1e-10).log()).softmax(-1)"
    code = f"torch.manual_seed(0); torch.compile({gumbel})(torch.randn(64, 1000).bfloat16())"
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(Path("torchinductor").absolute()), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    ended, recorded = check_code(torch_env, code, env=cache)
    assert (ended.returncode, recorded["shadow[torch.compile]"]["status"]) == (0, "passed"), ended.stdout


@on_linux
def test_ctrl_c_ends_a_server_and_still_gives_the_report(torch_env):
    write(
        "server.py",
        """
        import pathlib, time, torch
        torch.ones(3).exp()
        try:
            pathlib.Path("listening").touch()
            time.sleep(600)
        finally:
            time.sleep(0.5)
            pathlib.Path("cleaned-up").touch()
        """,
    )
    with start(command("check", "--env", torch_env, "--", "python", "server.py"), start_new_session=True) as process:
        wait_for(Path("listening").exists)
        os.killpg(process.pid, signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert process.returncode == 0, output
    assert Path("cleaned-up").exists()
    assert checks(only_cell())["shadow[program]"]["message"].startswith("ended by Ctrl-C")


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--suite", "full", "--", "python", "main.py"], "--suite: your program takes the place of the checks"),
        (["--gfx", "gfx1100,gfx1201", "--", "python", "main.py"], "name one target or none"),
        (["--every-call"], "--every-call needs a program"),
        (["--", "main.py"], "Start your script with Python"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(torch_env, words, says):
    ended = cli("check", "--env", torch_env, *words)
    assert ended.returncode == 2
    assert says in ended.stderr
