"""Whether a folder of wheels holds the very files that a sign-off covers."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocm_matrix.matrix.versions import full_name, read_tag
from rocm_matrix.results import storage
from rocm_matrix.results.evidence import torch_version
from rocm_matrix.results.faults import mark_worse
from rocm_matrix.results.gate.rulings import Ruling, blocks, flag
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.signoff import SignedResult, SignOff
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.results.waivers import is_known, mark_known_in, signed_waivers
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import file_digest

_PACKAGE_ENDINGS = (".whl", ".tar.gz", ".zip")


class Wheelhouse(NamedTuple):
    #: The sha256 of each wheel and sdist, by its path within the folder.
    hashes: dict[Path, str]
    #: The locks that `lock --download` put there. A plain folder of wheels has none.
    locks: list[Lock]


def read_wheelhouse(folder: Path) -> Wheelhouse:
    """Hash the packages in a folder, at any depth, and read its locks."""
    packages = sorted(path for path in folder.rglob("*") if path.name.endswith(_PACKAGE_ENDINGS) and path.is_file())
    if not packages:
        raise UsageError(f"--verify: {folder} holds no wheels. Name a folder of them, as `lock --download` makes.")
    hashes = {path.relative_to(folder): file_digest(path) for path in packages}
    locks = [storage.read_json(path, Lock) for path in sorted(folder.glob(f"{storage.CELLS}/*/{storage.LOCK}"))]
    return Wheelhouse(hashes, locks)


def verify(wheelhouse: Wheelhouse, signoff: SignOff) -> list[Ruling]:
    """Compare a wheelhouse with a sign-off: no file may be added, changed or missing."""
    tested = [each for each in signoff.evidence if each.action != "lock" and each.wheels]
    rulings = []
    if not signoff.passed:
        rulings.append(blocks("signoff-failed", "sign-off", summary=signoff.summary))
    rulings += _unsigned_files(wheelhouse, tested)
    if wheelhouse.locks:
        rulings += _judge_locks(wheelhouse, tested)
    else:
        rulings += _missing_set_files(wheelhouse, tested)
    return rulings


def _unsigned_files(wheelhouse: Wheelhouse, tested: Sequence[SignedResult]) -> Iterator[Ruling]:
    signed: dict[str, set[str | None]] = {}
    for result in tested:
        for name, digest in (result.wheels | (result.build_tools or {})).items():
            signed.setdefault(name, set()).add(digest)
    unrecorded_tools: set[str] = set()
    if any(result.build_tools is None for result in tested):
        unrecorded_tools = {file.filename for lock in wheelhouse.locks for file in lock.files if file.role == "build"}

    for path, digest in wheelhouse.hashes.items():
        hashes = signed.get(path.name, set())
        if digest in hashes:
            continue
        if hashes == {None}:
            yield blocks("file-unhashed", path.name)
        elif hashes:
            yield blocks("file-changed", path.name, digest=digest)
        elif path.name in unrecorded_tools:
            yield flag("tool-unrecorded", path.name)
        else:
            yield blocks("file-unsigned", path.name)


def _judge_locks(wheelhouse: Wheelhouse, tested: Sequence[SignedResult]) -> Iterator[Ruling]:
    present = {(path.name, digest) for path, digest in wheelhouse.hashes.items()}
    for lock in wheelhouse.locks:
        signed = [result.wheels for result in tested if _is_lock_of(result, lock)]
        if not signed:
            yield blocks("cell-unsigned", lock.cell)
        elif not any(_installs(lock, wheels) for wheels in signed):
            yield blocks("lock-changed", lock.cell)
        for file in lock.files:
            if (file.filename, file.sha256) not in present:
                yield blocks("locked-file-missing", file.filename)
    for result in tested:
        if not any(_is_lock_of(result, lock) for lock in wheelhouse.locks):
            yield flag("signed-cell-missing", result.cell)


def _is_lock_of(result: SignedResult, lock: Lock) -> bool:
    """Say whether a lock is that of a signed cell, also if it was made before the candidate was pinned."""
    if result.cell == lock.cell:
        return True
    return _without_release(result.cell) == _without_release(lock.cell) and _installs(lock, result.wheels)


def _installs(lock: Lock, wheels: Mapping[str, str | None]) -> bool:
    locked = {file.filename: file.sha256 for file in lock.installed}
    return locked.keys() == wheels.keys() and all(wheels[name] in (digest, None) for name, digest in locked.items())


def _missing_set_files(wheelhouse: Wheelhouse, tested: Sequence[SignedResult]) -> Iterator[Ruling]:
    present = {path.name for path in wheelhouse.hashes}
    for result in tested:
        for name in result.wheel_set or ():
            if name not in present:
                yield blocks("signed-file-missing", name)


def later_failures(signoff: SignOff, results: Results, today: datetime.date) -> Iterator[Ruling]:
    """Block where the signed wheels have since failed in a way that the sign-off's waivers do not cover."""
    waivers = signed_waivers(signoff, today)
    signed_runs = {(_without_release(each.cell), each.run) for each in signoff.evidence}
    required = set(map(_without_release, signoff.required))
    signed_files = {digest for each in signoff.evidence for digest in each.wheels.values()}
    for result in mark_worse(results).all_cells:
        cell = _without_release(result.id)
        if result.status != "failed" or result.lock is None or (cell, result.run) in signed_runs:
            continue
        has_signed_wheels = cell in required and all(file.sha256 in signed_files for file in result.lock.wheel_set)
        if has_signed_wheels and not any(is_known(mark_known_in(each, waivers)) for each in (result, _pinned(result))):
            yield blocks("failed-since", result)


def _without_release(cell_id: str) -> str:
    """Return what the ids of one wheel set share, whether `rocm` was `latest`, `10.1` or `10.1.0rc2`."""
    return cell_id.partition("-")[2] if cell_id.startswith("rocm") else cell_id


def _pinned(result: CellResult) -> CellResult:
    """Return a result as that of the cell which selects its release candidate, since a waiver may name that cell."""
    tag = read_tag(torch_version(result) or "")
    if tag.release is None or tag.candidate is None:
        return result
    return replace(result, rocm=f"{full_name(tag.release)}rc{tag.candidate}")
