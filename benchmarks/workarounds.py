"""What `tune` cures and speeds up on a GPU, and at what cost. docs/performance.md has its figures.

python benchmarks/workarounds.py PYTHON FOLDER faults [NAME ...] | model | speed | served [RUNS]

PYTHON has torch 2.9 or later for that GPU, and diffusers for `model` and `speed`. It stays untouched: each part tunes a
venv in FOLDER that borrows its packages. Only `served` tries settings too. The GPU must be otherwise idle.
"""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

from common import ROCM_MATRIX, ROOT, checkout_env, timed

sys.path.insert(0, str(ROOT / "pipeline"))

from msgspec.structs import replace

from rocm_matrix.report.workarounds import describe_workaround
from rocm_matrix.results.workarounds import WorkaroundFile
from rocm_matrix.run.execute import RunOptions, environment_job
from rocm_matrix.run.selection import CellOptions
from rocm_matrix.workarounds.mending import Mending
from rocm_matrix.workarounds.work import Work, checks_of_command

PROGRAMS = ROOT / "benchmarks" / "mending"
TUNE_WITHOUT_SETTINGS = """
import runpy
from rocm_matrix.commands.tune import candidates
candidates.from_catalog = candidates.removals = lambda *_: []
runpy.run_module("rocm_matrix", run_name="__main__")
"""
PLANT = """
import torch_import
torch_import.watch_torch(after=lambda _: __import__("faults").plant({name!r}))
"""
WITHOUT = {"ROCM_MATRIX_SKIP_SETTINGS": "workarounds"}


class Venv:
    """A venv with another Python's packages, and perhaps a fault."""

    def __init__(self, python, folder, fault=None):
        self.folder = folder
        subprocess.run([python, "-m", "venv", "--without-pip", "--clear", folder / "env"], check=True)
        self.python = folder / "env" / "bin" / "python"
        (site,) = folder.glob("env/lib/*/site-packages")
        lines = timed(
            python,
            "-c",
            "import sys; print(*(p for p in sys.path if not p.startswith(sys.base_prefix) or 'site' in p), sep='\\n')",
        )[1].split("\n")
        if fault:
            shutil.copy(ROOT / "pipeline" / "rocm_matrix" / "probe" / "torch_import.py", site)
            (site / "plant.py").write_text(PLANT.format(name=fault), encoding="utf-8")
            lines += [str(PROGRAMS), "import plant"]
        (site / "borrowed.pth").write_text("\n".join(lines) + "\n", encoding="utf-8")
        self.env = checkout_env(ROCM_MATRIX_CACHE=folder / "cache", PYTHONWARNINGS="ignore")

    def tune(self, *program, tries_settings=False):
        words = ["tune", "--env", "env", "--apply", "--json", "--", "python", *map(str, program)]
        with (self.folder / "tune.log").open("w", encoding="utf-8") as log:
            command = (
                [*ROCM_MATRIX, *words] if tries_settings else [sys.executable, "-c", TUNE_WITHOUT_SETTINGS, *words]
            )
            ended = subprocess.run(
                command, env=self.env, cwd=self.folder, stdout=subprocess.PIPE, stderr=log, check=False
            )
        (self.folder / "tune.json").write_bytes(ended.stdout)
        return json.loads(ended.stdout)

    def run(self, *program, **variables):
        return subprocess.run(
            [self.python, *program], env=self.env | variables, capture_output=True, encoding="utf-8", check=False
        )


def cure(python, folder, name):
    """Return how a fault was cured. At another size, its program must fail without workarounds, and pass with them."""
    venv = Venv(python, folder / name, name)
    options = RunOptions(command=("python", str(PROGRAMS / "faults.py"), name))
    job, (cell,) = environment_job("check-program", str(venv.python), options, CellOptions())
    work = Work(replace(job, out=venv.folder, cache=folder / "cache"), cell)
    found = work.run_command(job.variables)
    mending = Mending(
        work, job.variables, found, math.inf, lambda text: print(f"{name}: {text[:150]}", file=sys.stderr)
    )
    kept = mending.mend(checks_of_command(found.checks), WorkaroundFile()).workarounds
    verify = (PROGRAMS / "faults.py", name, "verify")
    if not venv.run(*verify).returncode:
        return "not set off on this GPU"
    if not kept.workarounds or venv.run(*verify, **work.with_workarounds({}, kept)).returncode:
        return "not cured"
    (venv.folder / "workarounds.json").write_bytes(kept.encode())
    return describe_workaround(kept.workarounds[-1])


def model(python, folder):
    venv = Venv(python, folder / "model", "attention-head-512-wrong")
    venv.tune(PROGRAMS / "vae.py", 256)
    for mode in ("eager", "compiled"):  # The second run of each finds the first's graph in the compiler's cache.
        ends = [venv.run(PROGRAMS / "vae.py", "384", mode, **variables) for variables in (WITHOUT, {})]
        before, after = (end.stdout.strip() or end.stderr[-500:] for end in ends)
        print(f"VAE with a planted fault, {mode}: error {before} -> {after}")


def speed(python, folder):
    venv = Venv(python, folder / "speed")
    tuning = venv.tune(PROGRAMS / "vae.py", 1024)
    print("VAE decode:", [(trial["kept"], trial["faster"]) for trial in tuning["trials"]], flush=True)
    before, after = (
        venv.run(PROGRAMS / "vae.py", "1024", "eager", **variables).stdout.strip() for variables in (WITHOUT, {})
    )
    print(f"VAE decode: error {before} -> {after}", flush=True)


def served(python, folder, runs=5):
    for number in range(1, int(runs) + 1):
        tuning = Venv(python, folder / f"served-{number}").tune(PROGRAMS / "served.py", tries_settings=True)
        kept = [*tuning["settings"], *tuning["remove"], *(each["operator"] for each in tuning["workarounds"])]
        print(f"well-served model, run {number}: kept {kept}, failing {tuning['failing']}")


def faults(python, folder, *names):
    names = names or timed(python, "-c", "import faults; print(*faults.FAULTS)", cwd=PROGRAMS)[1].split()
    cures = {}
    for name in names:
        cures[name] = cure(python, folder, name)
        print(f"{name}: {cures[name]}", file=sys.stderr)
    costs = json.loads(timed(python, PROGRAMS / "costs.py", folder, *names, env=checkout_env())[1])
    print("| Fault | Workaround | Time |\n| --- | --- | --- |")
    for name, how in cures.items():
        print(f"| {name} | {how} | {f'{costs[name]:.1f}×' if name in costs else ''} |")
    print(f"A program that calls no affected operator takes {costs['no affected operator']:.3f} times as long.")


if __name__ == "__main__":
    interpreter, out, chosen, *others = sys.argv[1:]
    part = {each.__name__: each for each in (faults, model, speed, served)}[chosen]
    part(interpreter, Path(out).absolute(), *others)
