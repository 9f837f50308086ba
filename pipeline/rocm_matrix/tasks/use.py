"""Switching an existing environment to a locked wheel set."""

from __future__ import annotations

import contextlib
import os
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocm_matrix.cell.stages.tag import Expectation, assert_tag, lock_problems, metadata_problems
from rocm_matrix.cell.supervise.supervisor import supervising
from rocm_matrix.cell.variables import in_existing
from rocm_matrix.errors import BadWheels, NoVerdict, UsageError
from rocm_matrix.files import write_atomically
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.records.lock import Lock, LockedFile
from rocm_matrix.records.results import CellResult, Check
from rocm_matrix.report.recipes import CONSTRAINTS
from rocm_matrix.text import decode, shorten
from rocm_matrix.versions.platforms import host_os
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.environment import Environment, read_environment
from rocm_matrix.wheels.install import fetch, install
from rocm_matrix.wheels.net.mirror import local_path
from rocm_matrix.wheels.net.store import Say
from rocm_matrix.wheels.select.assemble import satisfies

_IMPORT_SECONDS = 600


class Switch(NamedTuple):
    #: Versions by name.
    remove: dict[str, str]
    add: tuple[LockedFile, ...]


def plan_switch(cell: CellResult, lock: Lock, environment: Environment, catalog: Catalog) -> Switch:
    """Other packages stay, unless the new set cannot work with the installed version."""
    if (cell.os, cell.python) != (host_os(), environment.python):
        raise UsageError(
            f"--env: {environment.interpreter} is Python {environment.python} on {host_os()}, and {cell.id} is not. "
            f"Run or lock a cell with --python {environment.python}, and use that one."
        )
    if problems := list(lock_problems(cell, lock)):
        raise BadWheels("; ".join(problems))
    if not any((Path(environment.scheme["data"]) / mark).exists() for mark in ("pyvenv.cfg", "conda-meta")):
        raise UsageError(f"--env: {environment.interpreter} is no venv or conda environment. Make one, and name that.")
    own = {Path(environment.scheme[key]).resolve() for key in ("purelib", "platlib")}
    everything = environment.distributions()
    installed = {name: each.version for name, each in everything.items() if _folder(each) in own}
    unfit = set()
    for line in lock.requirements:
        with contextlib.suppress(InvalidRequirement):
            need = Requirement(line)
            if (name := canonicalize_name(need.name)) in everything and not satisfies(
                everything[name].version, need.specifier
            ):
                unfit.add(name)
    add = tuple(
        file for file in lock.installed if file.role == "set" or file.name not in everything or file.name in unfit
    )
    replaced = {file.name for file in add}
    return Switch({n: v for n, v in installed.items() if catalog.is_channel_package(n) or n in replaced}, add)


def _folder(distribution: metadata.Distribution) -> Path:
    return Path(str(distribution.locate_file(""))).resolve()


def carry_out(
    switch: Switch, cell: CellResult, lock: Lock, environment: Environment, clients: Clients, work: Path, say: Say
) -> Check:
    """The tag check of the switched environment. `work` is on the cache's disk."""
    uv, interpreter = clients.uv, environment.interpreter
    untouched = "The environment is as it was."
    try:
        tools = [file for file in lock.files if file.role == "build"]
        fetched = fetch(replace(lock, files=(*switch.add, *tools)), clients, say)
    except (NoVerdict, OSError) as error:
        raise NoVerdict(f"{error} {untouched}") from None
    say("unpacking")
    # A rehearsal unpacks every wheel and builds the sdist, so that little can fail once the old set is gone.
    if (ended := install(fetched, uv, interpreter, f"--target={work / 'rehearsal'}")).status != 0:
        raise NoVerdict(f"the set cannot be installed. {untouched}\n{shorten(ended.output, 3000)}")
    say("switching")
    if switch.remove:
        ended = uv.pip("uninstall", f"--python={interpreter}", *switch.remove)
    if ended.status != 0 or (ended := install(fetched, uv, interpreter, "--link-mode=copy")).status != 0:
        raise NoVerdict(
            "the switch stopped half-way. Close the programs that use the environment, and run the same command "
            f"again.\n{shorten(ended.output, 3000)}"
        )
    _move_constraints(environment, lock, say)
    packages = read_environment(interpreter, isolated=True).packages()
    problems = tuple(metadata_problems(cell, lock, packages, clients.catalog))
    expected = Expectation(
        rocm=is_amd(cell.gfx), packages=packages, problems=problems, home=Path(environment.scheme["data"])
    )
    with supervising(in_existing(interpreter, None), _IMPORT_SECONDS) as supervisor:
        return assert_tag(supervisor, expected).check


def _move_constraints(environment: Environment, lock: Lock, say: Say) -> None:
    """The constraints that `best`'s commands left behind would hold pip and uv to the old set."""
    settings = [decode(path.read_bytes()) for path in Path(environment.scheme["data"]).glob("pip.*") if path.is_file()]
    for url in set(re.findall(rf"file://\S+/{re.escape(CONSTRAINTS)}", " ".join(settings))):
        if (path := local_path(url)) and path.is_file():
            write_atomically(path, "\n".join(lock.pins) + "\n")
            say(f"{path} now holds the new set")
    if CONSTRAINTS in os.environ.get("UV_CONSTRAINT", ""):
        say("UV_CONSTRAINT and PIP_CONSTRAINT may still name the old set's constraints: unset them")
