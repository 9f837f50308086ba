"""Whether a folder of wheels holds the very files that a sign-off covers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rocm_matrix.analysis.gate.record import SignedResult, SignOff
from rocm_matrix.analysis.gate.remarks import Remark, blocks, count, flag
from rocm_matrix.errors import UsageError
from rocm_matrix.files import file_digest
from rocm_matrix.records import storage
from rocm_matrix.records.lock import Lock

_PACKAGE_ENDINGS = (".whl", ".tar.gz", ".zip")


class Wheelhouse(NamedTuple):
    #: The sha256 of each wheel and sdist, by its path within the folder.
    hashes: dict[Path, str]
    #: The locks that `lock --download` put there. A plain folder of wheels has none.
    locks: list[Lock]


class Verification(NamedTuple):
    passed: bool
    summary: str
    remarks: list[Remark]


def read_wheelhouse(folder: Path) -> Wheelhouse:
    """Hash the packages in a folder, at any depth, and read its locks."""
    packages = sorted(path for path in folder.rglob("*") if path.name.endswith(_PACKAGE_ENDINGS) and path.is_file())
    if not packages:
        raise UsageError(f"--verify: {folder} holds no wheels. Name a folder of them, as `lock --download` makes.")
    hashes = {path.relative_to(folder): file_digest(path) for path in packages}
    locks = [storage.read_json(path, Lock) for path in sorted(folder.glob(f"{storage.CELLS}/*/{storage.LOCK}"))]
    return Wheelhouse(hashes, locks)


def verify(wheelhouse: Wheelhouse, signoff: SignOff) -> Verification:
    """Compare a wheelhouse with a sign-off: no file may be added, changed or missing."""
    tested = [each for each in signoff.evidence if each.action != "lock" and each.wheels]
    remarks = []
    if not signoff.passed:
        remarks.append(blocks("sign-off", f"it did not pass: {signoff.summary}"))
    remarks += _unsigned_files(wheelhouse, tested)
    if wheelhouse.locks:
        remarks += _judge_locks(wheelhouse, tested)
    else:
        remarks += _missing_set_files(wheelhouse, tested)
    remarks = list(dict.fromkeys(remarks))

    if count(remarks, "blocks"):
        return Verification(False, f"Not verified: {count(remarks, 'blocks')} blocking.", remarks)
    summary = f"Verified: {len(wheelhouse.hashes)} files agree with the sign-off of {signoff.signed}."
    if wheelhouse.locks:
        summary += f" They cover {len(wheelhouse.locks)} of its {len(signoff.required)} cells."
    return Verification(True, summary, remarks)


def _unsigned_files(wheelhouse: Wheelhouse, tested: Sequence[SignedResult]) -> Iterator[Remark]:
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
            yield blocks(path.name, "the sign-off has no hash for it, because it was never fetched")
        elif hashes:
            yield blocks(path.name, f"its bytes differ from those that were signed: sha256 {digest}")
        elif path.name in unrecorded_tools:
            yield flag(path.name, "it only builds the `rocm` sdist, and older sign-offs do not record such files")
        else:
            yield blocks(path.name, "it is not in the sign-off")


def _judge_locks(wheelhouse: Wheelhouse, tested: Sequence[SignedResult]) -> Iterator[Remark]:
    present = {(path.name, digest) for path, digest in wheelhouse.hashes.items()}
    for lock in wheelhouse.locks:
        signed = [result.wheels for result in tested if result.cell == lock.cell]
        if not signed:
            yield blocks(lock.cell, "this cell is not in the sign-off")
        elif not any(_installs(lock, wheels) for wheels in signed):
            yield blocks(lock.cell, "its lock names other files than those that were signed")
        for file in lock.files:
            if (file.filename, file.sha256) not in present:
                yield blocks(file.filename, "the wheelhouse lacks the file that its lock names")
    locked = {lock.cell for lock in wheelhouse.locks}
    for result in tested:
        if result.cell not in locked:
            yield flag(result.cell, "it was signed, and is not in this wheelhouse")


def _installs(lock: Lock, wheels: Mapping[str, str | None]) -> bool:
    locked = {file.filename: file.sha256 for file in lock.installed}
    return locked.keys() == wheels.keys() and all(wheels[name] in (digest, None) for name, digest in locked.items())


def _missing_set_files(wheelhouse: Wheelhouse, tested: Sequence[SignedResult]) -> Iterator[Remark]:
    present = {path.name for path in wheelhouse.hashes}
    for result in tested:
        for name in result.wheel_set or result.wheels:
            if name not in present:
                yield blocks(name, "it was signed, and is missing")
