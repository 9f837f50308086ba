"""`check --env` on Windows builds of Python and torch, under Wine. Run by `nox -s "real(wine)"`."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import tomli
from uv import find_uv_bin

from support import ROOT, checks, only_cell, statuses
from support.plants import plant


def windows_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def test_a_planted_hang_costs_one_check_on_windows(tmp_path):
    assert shutil.which("wine"), "first: apt-get install wine wine64"
    assert shutil.which("micromamba"), "needs micromamba, to fetch a Windows Python from conda-forge"
    # Under Wine, torch imports on Python 3.11 with NumPy 1.
    create = ["micromamba", "create", "-qy", "-p", tmp_path / "py", "--platform=win-64", "-c", "conda-forge"]
    subprocess.run([*create, "python=3.11"], check=True)
    ours = tomli.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    target = ["--python-platform=windows", "--python-version=3.11", "--target=py/Lib/site-packages"]
    subprocess.run([find_uv_bin(), "pip", "install", "-q", *target, *ours, "torch==2.9.1", "numpy<2"], check=True)
    code = """
        def hang(_):
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)  # left behind?"])
            time.sleep(600)
        spoil("gemm[float16]", torch, "matmul", hang)
        spoil("gemm[bfloat16]", torch, "matmul", lambda _: os._exit(-1073741819))
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("ROCM_MATRIX_")} | {
        "WINEPREFIX": str(tmp_path / "wine"),
        "WINEDEBUG": "-all",
        "KMP_AFFINITY": "disabled",
        "PYTHONPATH": ";".join(map(windows_path, (plant(code), ROOT / "pipeline"))),
        "ROCM_MATRIX_MIRROR": "file:///Z:/no-mirror",
    }
    options = ["--gfx", "cpu", "--checks", "gemm[float32],gemm[float16],gemm[bfloat16],conv2d[float32],train,exit"]
    command = ["wine", "py/python.exe", "-m", "rocm_matrix", "check", "--env", "py", *options, "--timeout", "60"]
    try:
        ended = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=900, check=False)
        left = [p for p in psutil.process_iter(["cmdline"]) if "# left behind?" in " ".join(p.info["cmdline"] or [])]
    finally:
        subprocess.run(["wineserver", "--kill"], env=env, check=False)
    assert ended.returncode == 1, (ended.stdout + ended.stderr).decode(errors="replace")
    cell = only_cell()
    failed = {name for name, status in statuses(cell).items() if status not in ("passed", "skipped")}
    assert (cell["os"], failed, left) == ("windows", {"gemm[float16]", "gemm[bfloat16]"}, [])
    hang, crash = checks(cell)["gemm[float16]"], checks(cell)["gemm[bfloat16]"]
    assert (hang["message"], "in hang" in hang["output"]) == ("no answer within 60 s", True)
    assert (crash["message"], statuses(cell)["train"], statuses(cell)["exit"]) == (
        "crashed with 0xC0000005",
        *["passed"] * 2,
    )
