"""Real probe workers on the CPU, which many tests share so that torch is imported once."""

import os

from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.probe.registry import CHECKS
from support import ROOT

_TIMEOUT = 300


class Workers:
    """Runs any check on the CPU, also one that a cell would skip there, with or without a planted fault."""

    def __init__(self, python, folder):
        self.folder = folder
        self._python = python
        self._supervisors = {}

    def run(self, name):
        """Run a check on sound torch, and return the worker's reply."""
        spec = CHECKS[name]
        return self._supervisor_of(spec).run(spec)

    def run_planted(self, name, group, index, *, with_fault=True):
        """Run a check with the stand-ins of a fault of `planted.faults`, and with the fault itself."""
        supervisor = self._supervisor_of(CHECKS[name])
        _require(supervisor.ask("import", name="planted.steps"))
        try:
            _require(supervisor.ask("plant", group=group, index=index, with_fault=with_fault))
            return supervisor.run(CHECKS[name])
        finally:
            if supervisor.running:
                _require(supervisor.ask("unplant"))

    def ask(self, module, step, /, **arguments):
        """Carry out a step that importing `module` teaches the worker, and return the reply."""
        supervisor = self._supervisor_of(CHECKS["device"])
        _require(supervisor.ask("import", name=module))
        return supervisor.ask(step, **arguments)

    def close(self):
        for supervisor in self._supervisors.values():
            supervisor.close()

    def _supervisor_of(self, spec):
        if spec.worker not in self._supervisors:
            path = os.pathsep.join([str(ROOT / "tests"), str(ROOT / "pipeline")])
            temporary = dict.fromkeys(("TMPDIR", "TEMP"), str(self.folder))
            env = {**os.environ, **temporary, "PYTHONPATH": path}
            supervisor = Supervisor(self._python, env, self.folder, _TIMEOUT)
            supervisor.configure(CheckContext("cpu", folder=str(self.folder)), env)
            self._supervisors[spec.worker] = supervisor
        return self._supervisors[spec.worker]


def _require(reply):
    assert reply.outcome == "passed", f"{reply.message}\n{reply.output}"
