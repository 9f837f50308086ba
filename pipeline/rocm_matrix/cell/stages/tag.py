"""The tag: is this the build that was asked for? In the lock, in the installed metadata, and on import."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_matrix.cell.suite import as_check
from rocm_matrix.cell.supervise.supervisor import Supervisor
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.cell import Point, is_amd
from rocm_matrix.records.lock import Lock
from rocm_matrix.records.results import Check
from rocm_matrix.versions.pairing import COMPANIONS
from rocm_matrix.versions.release import parse_release
from rocm_matrix.versions.tags import imports_as, read_tag


class Expectation(msgspec.Struct, frozen=True, kw_only=True):
    """What an environment should hold."""

    #: Whether torch must be a ROCm build.
    rocm: bool
    #: The installed distributions.
    packages: dict[str, str]
    #: What is known to be wrong before any import.
    problems: tuple[str, ...] = ()
    #: The folder that torch must be imported from.
    home: Path | None = None


def assert_tag(supervisor: Supervisor, expected: Expectation) -> tuple[Check, bool]:
    """The check, and whether torch itself is right: a broken companion does not make the other checks pointless."""
    if expected.problems:
        return Check(name="tag", status="failed", message="; ".join(expected.problems)), False
    reply = supervisor.ask("import", name="torch")
    torch = reply.values
    if reply.outcome != "passed":
        why = "it is not installed" if reply.message.endswith("No module named 'torch'") else reply.message
        return as_check("tag", replace(reply, message=f"import torch: {why}")), False
    metrics = {f"torch_{key}": value for key, value in torch.items() if key != "file"}
    tag = replace(as_check("tag", reply), message=f"torch {torch['version']}", metrics=metrics)
    if problems := list(import_problems(expected, torch)):
        return replace(tag, status="failed", message="; ".join(problems)), False
    for name in (name for name in COMPANIONS if name in expected.packages):
        reply = supervisor.ask("import", name=name)
        tag = replace(tag, seconds=tag.seconds + reply.seconds, output=f"{tag.output}\n{reply.output}".strip())
        if reply.outcome != "passed":
            return replace(tag, status=as_check("tag", reply).status, message=f"import {name}: {reply.message}"), True
    return tag, True


def lock_problems(point: Point, lock: Lock) -> Iterator[str]:
    """A lock may come from another host or another day, so it is checked like anything else."""
    if "torch" not in lock.packages:
        yield "the lock holds no torch"
        return
    torch = read_tag(lock.packages["torch"])
    if is_amd(point.gfx) and torch.platform not in ("rocm", "unknown"):
        yield f"torch {lock.packages['torch']} is not a ROCm build"
    if torch.release and parse_release(point.rocm) not in (None, torch.release):
        yield f"torch {lock.packages['torch']} is not a build of ROCm {point.rocm}"
    for name in COMPANIONS:
        if name in lock.packages and not read_tag(lock.packages[name]).agrees_with(torch):
            yield f"{name} {lock.packages[name]} is of another build than torch {lock.packages['torch']}"


def metadata_problems(point: Point, lock: Lock, installed: Mapping[str, str], catalog: Catalog) -> Iterator[str]:
    for file in lock.wheel_set:
        if not imports_as(file.version, installed.get(file.name, "")):
            found = installed.get(file.name, "none")
            yield f"the installed {file.name} ({found}) differs from the lock ({file.version})"
    for name in sorted(installed.keys() - lock.packages.keys()):
        if is_amd(point.gfx) and catalog.is_channel_package(name):
            yield f"{name} {installed[name]} is installed, which differs from the lock: it is not of this channel"


def import_problems(expected: Expectation, torch: Mapping[str, str]) -> Iterator[str]:
    """`torch` is what the probe saw. `torch.version.hip` is only required to be set: it is not the ROCm release."""
    version = torch["version"]
    if expected.rocm and (not torch.get("hip") or torch.get("cuda")):
        kind = f"a CUDA {torch['cuda']} build" if torch.get("cuda") else "a CPU build"
        yield f"torch {version} is not a ROCm build but {kind}: torch.version.hip is {torch.get('hip')}"
    elif (listed := expected.packages.get("torch")) and not imports_as(listed, version):
        source = "the lock" if expected.home else "its installed metadata"
        yield f"the imported torch ({version}) differs from {source} ({listed})"
    if expected.home and expected.home.resolve() not in Path(torch["file"]).resolve().parents:
        yield f"the imported torch differs from the lock: it lies at {torch['file']}, outside the cell's venv"
