"""Real probe workers on the CPU, which many tests share so that torch is imported once."""

import os
from unittest import mock

import planted
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.probe.registry import CHECKS
from rocm_matrix.results.check_id import CheckId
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
        """Run a check or an add-on's kernels with the stand-ins of a planted fault, and with the fault itself."""
        check = CheckId.parse(name)
        supervisor = self._supervisor_of(CHECKS["device" if check.name == "addon" else name])
        _require(supervisor.ping())
        _require(supervisor.ask("import", name="planted.steps"))
        try:
            _require(supervisor.ask("plant", group=group, index=index, with_fault=with_fault))
            if check.name == "addon":
                return supervisor.ask("addon", name=check.variant, context={"device": "cpu"})
            with mock.patch.object(supervisor, "timeout", planted.faults_of(group)[index].timeout or _TIMEOUT):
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
