"""The way of a cell: lock, venv, install, tag, checks, benchmarks."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.audit import audit_wheels
from rocm_matrix.cell import venvs
from rocm_matrix.cell.recorder import Journal
from rocm_matrix.cell.stages import project
from rocm_matrix.cell.stages.build import build_if_needed
from rocm_matrix.cell.stages.checks import examine
from rocm_matrix.cell.stages.tag import Expectation, assert_tag, lock_problems, metadata_problems
from rocm_matrix.cell.state import Context, conduct, explain_missing_kernels, heed, require, stage, training_data
from rocm_matrix.cell.suite import ALWAYS, select_checks
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.cell.variables import Target, in_venv
from rocm_matrix.errors import BadWheels, NoVerdict, Unavailable
from rocm_matrix.files import write_atomically
from rocm_matrix.host.detect import override_target
from rocm_matrix.host.findings import cell_findings, disk_finding
from rocm_matrix.matrix.cell import Cell, is_amd
from rocm_matrix.matrix.local import local_source
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import CellResult, CellStatus, Check, Device
from rocm_matrix.records.storage import LOCK, RESULT, cell_folder, read_json, write_json
from rocm_matrix.text import human_size
from rocm_matrix.wheels.environment import read_environment
from rocm_matrix.wheels.install import FILES, Fetched, fetch, fill_wheelhouse, install, pylock
from rocm_matrix.wheels.select.folder import folder_contents
from rocm_matrix.wheels.select.locking import lock_cell

# ROCm's wheels inflate to two or three times their size.
_INFLATION = 2.5
# What uv prints when the host, not a wheel, is at fault.
_HOST_TROUBLE = re.compile(r"os error \d+|No space left|Hash mismatch|Failed to (?:acquire|inspect|query)")


def run_cell(cell: Cell, planned: CellResult, context: Context) -> CellResult:
    """Lock, audit or run a cell, as the job says. Nox sessions, the command line and Slurm jobs all call this."""

    def way(journal: Journal) -> CellStatus:
        steps = Steps(cell, context, journal)
        return {"lock": steps.lock_only, "audit": steps.audit}.get(context.job.action, steps.run)()

    return conduct(planned, context, way)


class Steps:
    def __init__(self, cell: Cell, context: Context, journal: Journal) -> None:
        self._context, self._job, self._clients, self._journal = context, context.job, context.clients, journal
        self._source = None
        if cell.source is not None:
            self._source = local_source(self._job.matrix, cell.source, cell.gfx, cell.python)
            cell = replace(cell, env=self._source.env | cell.env)
        if is_amd(cell.gfx) and cell.os == "linux":
            posing = override_target({**os.environ, **cell.env})
            journal.update(runs_as=None if posing == cell.gfx else posing)
        self._cell = cell
        # Under an override the GPU loads the other target's code, so that target's wheels are the ones it needs.
        self._wheels_for = replace(cell, gfx=journal.result.runs_as or cell.gfx)
        self._wheelhouse = self._job.locks if self._job.locks and (self._job.locks / FILES).is_dir() else None

    def lock_only(self) -> CellStatus:
        lock = self._resolve()
        if self._job.download:
            with stage(self._journal, "download") as done:
                fetched = self._fetch(lock, inflation=1)
                fill_wheelhouse(fetched, self._job.download)
                write_json(cell_folder(self._job.download, self._cell.id) / LOCK, fetched.lock)
                done(f"{len(lock.files)} files in {self._job.download}")
        self._assert_locked_tag(lock)
        return "resolved"

    def audit(self) -> CellStatus:
        lock = self._resolve()
        with stage(self._journal, "download"):
            fetched = self._fetch(lock, inflation=0)
        with stage(self._journal, "device-code"):
            files = [fetched.paths[file.url] for file in lock.installed]
            gfx, catalog, scan_cache = self._wheels_for.gfx, self._clients.catalog, self._job.cache / "audit"
            for check in audit_wheels(files, gfx=gfx, os=self._cell.os, catalog=catalog, scan_cache=scan_cache):
                self._journal.add(check)
        return "resolved"

    def run(self) -> CellStatus:
        job, journal = self._job, self._journal
        selected = select_checks(job.settings.suite, job.settings.checks)
        commands = project.command_names(job.matrix.file.project.commands)
        journal.planned = [*ALWAYS, *(spec.name for spec in selected), *commands]
        heed(journal, *cell_findings(self._context.host, self._cell, None))
        with self.installed() as (target, lock):

            def use_project(device: Device, env: Mapping[str, str], add: Callable[[Check], Check]) -> None:
                if self._install_project(target, lock, env):
                    with journal.busy("project"):
                        project.run_commands(job, journal.folder, device, env, add)

            data = training_data(self._context, journal)
            examine(job, journal, target, self._expectation(target, lock), data, use_project)
            if any(check.status == "failed" for check in journal.result.checks):
                explain_missing_kernels(self._context, journal, read_environment(target.interpreter, isolated=True))
        return "passed"

    @contextlib.contextmanager
    def installed(self) -> Iterator[tuple[Target, Lock]]:
        """A venv with exactly the cell's lock in it."""
        job, journal = self._job, self._journal
        lock = self._resolve()
        findings = cell_findings(self._context.host, self._cell, lock)
        heed(journal, *(finding for finding in findings if finding.severity == "warning"))  # An install needs no GPU.
        self._assert_locked_tag(lock)
        with venvs.claimed(job.cache, self._cell.id) as venv:
            try:
                with stage(journal, "install") as done:
                    lock, message = self._install(lock, venv)
                    done(message)
                bytecode = job.cache / "bytecode" / lock.digest[:8]
                bytecode.mkdir(parents=True, exist_ok=True)
                bytecode.touch()  # `clean` goes by this time.
                yield in_venv(venv.interpreter, self._cell.env, bytecode), lock
            finally:
                if not (job.keep_venvs or job.reuse_venvs):
                    venv.remove()
                elif venv.folder.exists():
                    journal.note(f"The venv is kept at {venv.folder}")

    def _resolve(self) -> Lock:
        job, journal, source = self._job, self._journal, self._source
        # Another host's lock names paths that mean nothing here, so only a wheelhouse can stand for a local source.
        locks = None if source and not self._wheelhouse else job.locks
        if (
            source
            and source.build
            and not (locks or job.no_build)
            and (built := build_if_needed(self._cell, source, job, journal))
        ):
            require(journal, built)
        with stage(journal, "resolve") as done:
            folder = Path(source.wheels) if source else None
            if locks:
                lock = self._read_lock(locks)
            elif folder and not folder.is_dir():
                raise NoVerdict(f"{folder} is not a folder. Mend the source's `wheels`, or give it a `build` command.")
            elif folder and job.action == "audit":
                lock = folder_contents(self._wheels_for, folder, self._clients)
            else:
                lock = lock_cell(self._wheels_for, self._clients, journal.say, folder)
            self._keep(lock)
            size = sum(file.size or 0 for file in lock.files)
            done(
                f"{lock.files[0].name} {lock.files[0].version}: {len(lock.files)} files"
                + (f", {human_size(size)}" * bool(size))
            )
        journal.note(*lock.notes)
        return lock

    def _read_lock(self, locks: Path) -> Lock:
        folder = cell_folder(locks, self._cell.id)
        if (folder / LOCK).exists():
            lock = read_json(folder / LOCK, Lock)
            if lock.cell != self._cell.id or not lock.files:
                raise NoVerdict(f"{folder / LOCK} is not this cell's lock. Lock the cell again.")
            return lock
        if (folder / RESULT).exists() and (earlier := read_json(folder / RESULT, CellResult)).status == "unavailable":
            raise Unavailable(earlier.reason)
        raise NoVerdict(f"{locks} has no lock for this cell. Make it with `rocm-matrix lock`, with the same options.")

    def _keep(self, lock: Lock) -> None:
        write_json(self._journal.folder / LOCK, lock)
        self._journal.update(lock=lock, release=lock.release, packages=lock.packages)

    def _assert_locked_tag(self, lock: Lock) -> None:
        if problems := list(lock_problems(self._cell, lock)):
            require(self._journal, Check(name="tag", status="failed", message="; ".join(problems)))

    def _fetch(self, lock: Lock, *, inflation: float) -> Fetched:
        self._check_disk(lock, inflation)
        fetched = fetch(lock, self._clients, self._journal.say, self._wheelhouse)
        self._keep(fetched.lock)
        write_atomically(self._journal.folder / "pylock.toml", pylock(fetched.lock.installed))
        return fetched

    def _check_disk(self, lock: Lock, inflation: float) -> None:
        store, cache = self._clients.store, self._job.cache
        absent = sum(file.size or 0 for file in lock.files if not store.peek(file.url, file.filename))
        needed = absent * (inflation if self._wheelhouse else 1 + inflation)
        if finding := disk_finding(shutil.disk_usage(cache).free, int(needed), cache):
            heed(self._journal, finding)

    def _install(self, lock: Lock, venv: venvs.Venv) -> tuple[Lock, str]:
        uv, reusing = self._clients.uv, self._job.reuse_venvs
        if not (reusing and venv.interpreter.exists()):
            venv.create(self._cell.python, uv)  # Before the download, which a missing Python would waste.
        fetched = self._fetch(lock, inflation=_INFLATION)
        contents = f"{fetched.lock.digest} {self._job.matrix.file.project.requirements}"
        if reusing and venv.holds(contents):
            return fetched.lock, "the venv already holds this lock"
        if reusing:
            venv.create(self._cell.python, uv)
        ended = install(fetched, uv, venv.interpreter)
        if ended.status != 0:
            fault = NoVerdict if ended.status is None or _HOST_TROUBLE.search(ended.output) else BadWheels
            raise fault(f"uv could not install the lock: {' '.join(ended.output.split())[-300:]}\n{ended.output}")
        self._journal.log(ended.output)
        venv.stamp(contents)
        return fetched.lock, f"{len(lock.installed)} packages"

    def _expectation(self, target: Target, lock: Lock) -> Expectation:
        packages = read_environment(target.interpreter, isolated=True).packages()
        self._journal.update(packages=packages)
        problems = tuple(metadata_problems(self._cell, lock, packages, self._clients.catalog))
        home = target.interpreter.parents[1]
        return Expectation(rocm=is_amd(self._cell.gfx), packages=packages, problems=problems, home=home)

    def _install_project(self, target: Target, lock: Lock, env: Mapping[str, str]) -> bool:
        """Once per cell, and after the checks, which are to judge the wheel set alone."""
        job, journal = self._job, self._journal
        if job.matrix.file.project.requirements and all(c.name != project.INSTALL for c in journal.result.checks):
            with journal.busy(project.INSTALL):
                made = journal.add(
                    project.install_project(job, lock, target.interpreter, self._clients.uv, journal.folder)
                )
                if made.status == "passed":
                    with contextlib.closing(
                        Supervisor(target.interpreter, env, journal.folder, job.settings.timeout)
                    ) as fresh:
                        journal.add(replace(assert_tag(fresh, self._expectation(target, lock))[0], name="tag[project]"))
        return all(c.status == "passed" for c in journal.result.checks if c.name in (project.INSTALL, "tag[project]"))
