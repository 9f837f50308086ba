"""The checks on real torch, sound and with faults planted in it."""

import os
import pickle
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from lxml import etree

from rocm_matrix.cell.suite import select_checks
from support import ROOT, checks, cli, command, is_gone, on_linux, only_cell, shared, start, statuses, wait_for
from support.plants import plant
from support.scenario import SELECTED, faults, publish, trace

CHECKS = [spec.name for spec in select_checks("full", ())]


def planted(code):
    return {"PYTHONPATH": os.pathsep.join([str(plant(code)), str(ROOT / "pipeline")])}


def check(python, *options, code="", exit_code=0, env=None):
    ended = cli("check", "--env", python, "--gfx", "cpu", *options, env=planted(code) | (env or {}))
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
    return only_cell()


def test_the_reference_cell_goes_the_whole_way_on_real_torch(reference_run):
    cell = only_cell(reference_run / "reports")
    assert (cell["status"], cell["device"]["gfx"], set(statuses(cell).values())) == ("passed", "cpu", {"passed"})
    names = list(dict.fromkeys(name.partition("[")[0] for name in statuses(cell)))
    assert names == ["resolve", "install", "tag", "device", "gemm", "conv2d", "train"]
    assert checks(cell)["train"]["metrics"]["data"] == "generated"
    assert "No ROCm cell ran" in (reference_run / "reports/summary.md").read_text(encoding="utf-8")
    etree.XMLSchema(file=str(shared("junit-10.xsd"))).assertValid(etree.parse(reference_run / "reports/junit.xml"))


def test_sound_torch_raises_no_alarm_in_the_full_suite_and_its_environment_stays_untouched(torch_env):
    def listing():
        return {path: path.lstat().st_mtime_ns for path in torch_env.parents[1].rglob("*")}

    before = listing()
    cell = check(torch_env, "--suite", "full", "--data", shared("cifar-10-sample"))
    assert set(statuses(cell)) == {"tag", "device", *CHECKS}
    assert set(statuses(cell).values()) <= {"passed", "skipped", *(["warning"] if sys.platform == "win32" else [])}
    assert checks(cell)["train"]["metrics"]["data"] == "cifar10"
    assert (cell["capabilities"]["flash-attention"], cell["capabilities"]["efficient-attention"]) == ("yes", "no")
    rate = checks(cell)["bench[gemm-float32]"]["benchmark"]
    assert min(rate["samples"]) <= rate["median"] <= max(rate["samples"]) > 0
    assert listing() == before


FAULTS = {
    **{
        name: "torch, 'matmul', tile"
        for name in CHECKS
        if name.startswith("gemm") and name[-5:] not in ("near]", "tall]")
    },
    **{name: "F, 'linear', tile" for name in CHECKS if name.endswith("-linear]")},
    **{
        name: "torch, 'matmul', lambda r: r * (torch.arange(len(r)) < 524288)[:, None]"
        for name in CHECKS
        if "tall" in name
    },
    **{f"conv2d[{name}]": "F, 'conv2d', tile" for name in ("float16", "float32", "bfloat16", "vae")},
    **{name: "F, 'conv2d', bad_gradient" for name in CHECKS if name.endswith(("-backward]", "-last]"))},
    **{f"conv2d[{name}-transposed]": "F, 'conv_transpose2d', lambda r: r.flip(-1)" for name in ("float16", "float32")},
    **{name: "F, 'layer_norm', bad_gradient" for name in CHECKS if name.startswith("layernorm")},
    **{name: "F, 'softmax', lambda r: r.roll(1, 0)" for name in CHECKS if name.startswith("softmax")},
    **{name: "torch.Tensor, 'argmax', torch.zeros_like" for name in CHECKS if name.startswith("reduce")},
    **{
        name: "F, 'linear', lambda r: r if r.dtype == torch.float64 else r * 1.5"
        for name in CHECKS
        if "autocast" in name
    },
    **{n: "F, 'scaled_dot_product_attention', tile" for n in CHECKS if n.startswith("attention") and "effic" not in n},
    "batchnorm": "F, 'batch_norm', lambda r: r + 0.01",
    "copy[pageable]": "torch.Tensor, 'clone', lambda r: r ^ 1",
    "numpy": "torch, 'from_numpy', lambda r: r + 1",
    "compile": "torch, 'compile', lambda _: lambda values, scale: values.sum(1)",
    "bench[gemm-float32]": "torch, 'matmul', lambda r: r * float('nan')",
}


def test_each_check_catches_a_wrong_value_and_the_later_ones_still_run(torch_env):
    code = "\n".join(f"spoil({name!r}, {how})" for name, how in FAULTS.items())
    cell = check(torch_env, "--checks", ",".join([*FAULTS, "exit"]), code=code, exit_code=1)
    found = {name: (made["status"], (made["diagnosis"] or {}).get("kind")) for name, made in checks(cell).items()}
    assert {name: found[name][0] for name in FAULTS} == dict.fromkeys(FAULTS, "failed")
    assert all(checks(cell)[name]["message"].startswith("wrong values") for name in FAULTS)
    assert (found["gemm[float16]"], found["exit"]) == (("failed", "wrong-result"), ("passed", None))


def in_probe(python, code):
    """For what a CPU cell does not reach."""
    prelude = f"import sys; sys.path.append({str(ROOT / 'pipeline')!r})\nimport torch\n"
    prelude += "from rocm_matrix.probe import checks, registry, context\ncpu = context.CheckContext('cpu')\n"
    ended = subprocess.run([python, "-B", "-c", prelude + code], capture_output=True, encoding="utf-8", check=False)
    return ended.stdout + ended.stderr


def test_one_bad_tile_in_a_4096_product_fails_even_in_bfloat16(torch_env):
    code = """
a, b = (context.normal(4096, 4096, dtype="bfloat16") for _ in range(2))
product = (a.float() @ b.float()).bfloat16()
print("sound", checks.gemm.verify_product(cpu, "bfloat16", product, a, b))
product[2048:2064, 1024:1040] = 0
checks.gemm.verify_product(cpu, "bfloat16", product, a, b)
"""
    output = in_probe(torch_env, code)
    assert ("sound {" in output, "Wrong: wrong values" in output, ", 8), where" in output) == (True, True, True), output


def test_all_reduce_sums_across_two_processes_and_a_wrong_sum_is_caught(torch_env, monkeypatch):
    code = "print(checks.collective.all_reduce(cpu))"
    assert "{'ranks': 2}" in in_probe(torch_env, code)
    monkeypatch.setenv("PYTHONPATH", str(plant("torch.distributed.all_reduce = lambda tensor: None")))
    assert "wrong values: the sum on rank 0" in in_probe(torch_env, code)


def test_companions_that_compute_wrongly_are_caught(torch_env):
    folder = plant("")
    (folder / "torchvision.py").write_text(
        "class ops:\n    nms = lambda boxes, scores, limit: scores.argsort(descending=True)", encoding="utf-8"
    )
    (folder / "torchaudio.py").write_text(
        "import torch\nclass transforms:\n    class Spectrogram(torch.nn.Identity):\n"
        "        forward = lambda self, sound: torch.zeros(2, 201, 79)",
        encoding="utf-8",
    )
    made = checks(check(torch_env, "--checks", "torchvision,torchaudio", exit_code=1))
    assert [made[name]["message"][:12] for name in ("torchvision", "torchaudio")] == ["wrong values"] * 2


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("spoil('train', F, 'cross_entropy', lambda r: (r.register_hook(lambda g: g * float('nan')), r)[1])", "NaN"),
        ("torch.optim.Adam.step = lambda self: None", "did not learn"),
    ],
)
def test_training_that_goes_wrong_is_caught(torch_env, code, said):
    cell = check(torch_env, "--checks", "train,numpy", code=code, exit_code=1)
    assert (said in checks(cell)["train"]["message"], statuses(cell)["numpy"]) == (True, "passed")


def test_a_crash_a_hang_and_a_flood_each_cost_one_check(torch_env):
    code = r"""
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
    names = "gemm[float32],gemm[float16],gemm[bfloat16],conv2d[float16],attention[math],numpy,exit"
    cell = check(
        torch_env, "--checks", names, "--timeout", "8", code=code, exit_code=1, env={"PIDS": Path("pids").absolute()}
    )
    assert [statuses(cell)[name] for name in names.split(",")] == [
        *("failed", "failed", "passed", "failed", "warning", "passed", "passed")
    ]
    crash, hang = checks(cell)["gemm[float32]"], checks(cell)["gemm[float16]"]
    assert ("crashed with SIGSEGV" in crash["message"] or sys.platform == "win32", "gemm.py" in crash["output"]) == (
        True,
        True,
    )
    assert (hang["message"], "in hang" in hang["output"]) == ("no answer within 8 s", True)
    assert all(map(is_gone, Path("pids").read_text(encoding="utf-8").split()))
    assert sum(path.stat().st_size for path in Path("reports").rglob("*")) < 2_000_000


@pytest.mark.parametrize(
    ("names", "ending", "kind"), [("numpy,exit", "time.sleep, 600", "exit-hang"), ("numpy", "os.abort", "exit-crash")]
)
def test_a_bad_exit_fails_the_cell_even_if_exit_was_not_selected(torch_env, names, ending, kind):
    cell = check(torch_env, "--checks", names, "--timeout", "5", code=f"atexit.register({ending})", exit_code=1)
    assert (statuses(cell)["numpy"], checks(cell)["exit"]["diagnosis"]["kind"]) == ("passed", kind)


def test_a_sticky_error_gets_a_new_worker(torch_env):
    code = """
        def poison(_):
            torch.arange = lambda *a, **k: fail(RuntimeError("HIP error: an illegal memory access was encountered"))
            torch.arange()
        spoil("gemm[float32]", torch, "matmul", poison)
    """
    cell = check(torch_env, "--checks", "gemm[float32],gemm[float16]", code=code, exit_code=1)
    assert [statuses(cell)[f"gemm[{dtype}]"] for dtype in ("float32", "float16")] == ["failed", "passed"]


def test_too_little_memory_and_a_missing_compiler_are_not_the_wheels_fault(torch_env):
    code = "spoil('gemm[float32]', torch, 'matmul', lambda _: fail(torch.OutOfMemoryError('HIP out of memory.')))"
    cell = check(
        torch_env, "--checks", "gemm[float32],compile", code=code, exit_code=3, env={"CXX": "no-such-compiler"}
    )
    memory, compiler = checks(cell)["gemm[float32]"], checks(cell)["compile"]
    assert (cell["status"], memory["status"], memory["diagnosis"]["kind"]) == ("error", "error", "out-of-memory")
    assert (compiler["status"], "compiler" in compiler["diagnosis"]["kind"]) == ("warning", True)


@on_linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_an_interruption_leaves_no_process_and_keeps_the_results_so_far(torch_env, number):
    pid = Path("pid").absolute()
    hang = f"os.symlink(str(os.getpid()), {str(pid)!r}), time.sleep(600)"
    code = f"spoil('conv2d[float16]', F, 'conv2d', lambda _: ({hang}))"
    with start(command("check", "--env", torch_env, "--gfx", "cpu", "--suite", "smoke"), planted(code)) as process:
        wait_for(pid.is_symlink)
        process.send_signal(number)
        output = process.communicate()[0]
    wait_for(lambda: is_gone(pid.readlink().name), 10)
    if number == signal.SIGKILL:
        cli("report", "reports", "--out", "reports")
    else:
        assert (process.returncode, "Traceback" in output) == (3, False)
    assert (only_cell()["status"], statuses(only_cell())["gemm[bfloat16]"]) == ("error", "passed")


def test_a_cpu_torch_is_no_verdict_on_a_gpu(torch_env, gpus):
    named = cli("check", "--env", torch_env, "--gfx", "gfx1151", "--checks", "numpy")
    assert (named.returncode, statuses(only_cell())["tag"]) == (1, "failed")
    gpus("gfx1100")
    assert cli("check", "--env", torch_env.parents[1], "--checks", "numpy").returncode == 1
    assert (only_cell()["gfx"], checks(only_cell())["tag"]["diagnosis"]["kind"]) == ("gfx1100", "wrong-torch-build")
    assert check(torch_env, "--checks", "numpy")["device"]["gfx"] == "cpu"


def test_a_cell_whose_every_check_was_skipped_has_not_passed(torch_env):
    assert check(torch_env, "--checks", "all-reduce", exit_code=3)["status"] == "skipped"


def test_torchvisions_pickles_are_read_without_running_them(torch_env):
    sample = shared("cifar-10-sample")
    script = f"""
import numpy, pathlib, pickle
(folder := pathlib.Path("data/cifar-10-batches-py")).mkdir(parents=True)
for protocol, name in ((2, "data_batch_1"), (5, "test_batch")):
    records = numpy.fromfile(pathlib.Path({str(sample)!r}, name + ".bin"), "uint8").reshape(-1, 3073)
    batch = {{"data": records[:, 1:].copy(), "labels": records[:, 0].tolist()}}
    (folder / name).write_bytes(pickle.dumps(batch, protocol))
"""
    subprocess.run([torch_env, "-B", "-c", script], check=True)
    check(torch_env, "--checks", "numpy", "--data", "data")
    for name in ("data_batch_1.bin", "test_batch.bin"):
        assert next(Path("cache/data").glob(f"*/{name}")).read_bytes() == (sample / name).read_bytes()

    class Payload:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    Path("data/cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(Payload()))
    ended = cli("check", "--env", torch_env, "--data", "data")
    assert (ended.returncode, "test_batch is not a batch" in ended.stderr, Path("executed").exists()) == (
        2,
        True,
        False,
    )


@on_linux
def test_a_download_with_another_checksum_gives_way_to_generated_images(replica, gpus):
    gpus("gfx1151")
    publish(replica)
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add(shared("cifar-10-sample"), "cifar-10-batches-bin")
    replica.files["/www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"] = Path("cifar.tar.gz").read_bytes()
    ended = cli("run", *SELECTED, "--gfx", "host", "--checks", "train", "--data", "cifar10", env=faults())
    assert (ended.returncode, trace()[-1]["check"], trace()[-1]["context"]["data"]) == (0, "train", None)
    assert any("generated images" in note and "checksum" in note for note in only_cell()["notes"])


def test_an_environment_without_torch_of_its_own_says_so(torch_env):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    assert "not installed" in checks(check("bare", exit_code=1))["tag"]["diagnosis"]["cause"]
    site = next(torch_env.parents[1].rglob("site-packages"))
    (next(Path("bare").rglob("site-packages")) / "borrowed.pth").write_text(str(site), encoding="utf-8")
    assert "outside this environment" in check("bare", "--checks", "numpy")["notes"][0]
