"""Playing the reusable workflow: its own commands on pretended hosts, with copies for its artifacts and caches."""

import json
import re
import shlex
import shutil
from pathlib import Path

import yaml

from support import ROOT
from support.fleet import on_host

WORKFLOWS = {
    path.stem: yaml.safe_load(path.read_text(encoding="utf-8")) for path in ROOT.glob(".github/workflows/*.yml")
}


def copy_if_there(source, target):
    if Path(source).exists():
        shutil.copytree(source, target, dirs_exist_ok=True)


class WorkflowRun:
    """One run of matrix.yml. Each job gets an empty folder under `folder`. `caches` outlives the run."""

    def __init__(self, folder, matrix, caches="caches", *, green_locks=False):
        self.folder = Path(folder).absolute()
        self._matrix = Path(matrix).absolute()
        self._caches = Path(caches)
        self._green_locks = green_locks
        #: The exit code of each command that was run, by its name. A later job's replaces an earlier one's.
        self.exit_codes = {}

    def plan(self):
        """Play the `plan` job, and give its outputs."""
        left_out = []
        if self._green_locks and (self._caches / "locks").exists():
            copy_if_there(self._caches / "locks", self.folder / "plan/build/locks")
            left_out = ["lock"]
        self._play("plan", "plan", left_out=left_out)
        lines = (self.folder / "plan/outputs").read_text(encoding="utf-8").splitlines()
        outputs = dict(line.split("=", 1) for line in lines)
        return outputs | {"matrix": json.loads(outputs["matrix"])["include"]}

    def run(self, host, entry, gpus):
        """Play one entry of the `run` job on a host with these GPUs, and give the exit code of `run`."""
        copy_if_there(self.folder / "plan/build/locks", self.folder / host / "build/locks")
        self._play("run", host, gpus=gpus, entry=entry)
        return self.exit_codes["run"]

    def report(self, *hosts, name="report"):
        """Play the `report` job on the artifacts of the plan and of these hosts, and give the gate's exit code."""
        here = self.folder / name
        for host in ("plan", *hosts):
            copy_if_there(self.folder / host / "build/results", here / f"build/results/rocm-results-{host}")
        copy_if_there(self._caches / "history", here / "build/history")
        self._play("report", name)
        if not self._green_locks:
            copy_if_there(here / "build/history", self._caches / "history")
            if self.exit_codes["qualify"] == 0:
                copy_if_there(self.folder / "plan/build/locks", self._caches / "locks")
        return self.exit_codes["qualify"]

    def read(self, report, name="report"):
        return (self.folder / name / "reports" / report).read_text(encoding="utf-8")

    def _play(self, job, host, gpus=(), entry=None, left_out=()):
        home = self.folder / host
        shared = {
            "ROCM_MATRIX_MATRIX": self._matrix,
            "ROCM_MATRIX_CACHE": home / "cache",
            "GITHUB_OUTPUT": home / "outputs",
        }
        for step in WORKFLOWS["matrix"]["jobs"][job]["steps"]:
            if not step.get("run", "").startswith("rocm-matrix "):
                continue
            arguments = shlex.split(step["run"])[1:]
            if arguments[0] in left_out:
                continue
            own = {name: _filled(value, entry) for name, value in step.get("env", {}).items()}
            ended = on_host(home, *arguments, name=host, gpus=gpus, env=shared | own)
            self.exit_codes[arguments[0]] = ended.returncode


def _filled(value, entry):
    return re.sub(r"\$\{\{ matrix\.(\w+) }}", lambda match: entry[match[1]], value)
