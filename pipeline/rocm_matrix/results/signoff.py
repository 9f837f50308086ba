"""The sign-off: the gate's verdict, and the evidence that it rests on. `signoff.json` is these types."""

from __future__ import annotations

from typing import Literal

import msgspec

from rocm_matrix.matrix.schema import Policy
from rocm_matrix.results.types import SCHEMA, CellResult, Device, ProjectVersion

Effect = Literal["blocks", "waived", "flag"]


class Remark(msgspec.Struct, frozen=True, kw_only=True):
    """`blocks` fails the gate, `waived` would have, and `flag` only asks for a look."""

    effect: Effect
    #: A cell's id, or a key of the matrix file.
    about: str
    text: str


class SignedResult(msgspec.Struct, frozen=True, kw_only=True):
    """One result that the verdict rests on."""

    cell: str
    level: str
    action: str
    status: str
    suite: str | None = None
    #: The checks that `--skip` left out.
    skipped: tuple[str, ...] = ()
    run: str
    started: str | None
    host: str | None
    device: Device | None
    matrix_sha256: str | None
    #: The sha256 of each installed file, by name; None for one that was never fetched.
    wheels: dict[str, str | None]
    #: The names of those files that make up the wheel set, without its dependencies.
    wheel_set: tuple[str, ...] | None = None
    #: The sha256 of each file that only served to build the `rocm` sdist. None where they were not recorded.
    build_tools: dict[str, str | None] | None = None
    settings: dict[str, str] | None = None
    project: ProjectVersion | None = None


class SignOff(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    passed: bool
    summary: str
    #: UTC, in ISO 8601.
    signed: str
    matrix: str | None
    matrix_sha256: str | None
    #: Its waivers include those of the waivers file.
    policy: Policy | None
    waivers_sha256: str | None = None
    #: The options that chose the matrix file's cells.
    selection: tuple[str, ...] = ()
    #: The cells that the file requires, and that those options left out.
    left_out: tuple[str, ...] = ()
    #: The versions of torch that were tested, with the age of each nightly.
    builds: tuple[str, ...] = ()
    #: The level that each required cell had to reach.
    required: dict[str, str]
    remarks: tuple[Remark, ...]
    evidence: tuple[SignedResult, ...]


def signed_result(result: CellResult, level: str) -> SignedResult:
    """Keep of a result what a sign-off records."""
    files = result.lock.files if result.lock else ()
    return SignedResult(
        cell=result.id,
        level=level,
        action=result.action,
        status=result.status,
        suite=result.suite,
        skipped=tuple(check.name for check in result.left_out),
        run=result.run,
        started=result.started,
        host=result.host.name if result.host else None,
        device=result.device,
        matrix_sha256=result.matrix_sha256,
        wheels={file.filename: file.sha256 for file in files if file.role != "build"},
        wheel_set=tuple(file.filename for file in files if file.role == "set"),
        build_tools={file.filename: file.sha256 for file in files if file.role == "build"},
        settings=result.settings,
        project=result.project,
    )
