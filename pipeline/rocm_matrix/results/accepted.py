"""Which stored failures a policy has accepted, for the commands that are given no matrix file."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rocm_matrix.results import storage
from rocm_matrix.results.evidence import owner
from rocm_matrix.results.search import find_results
from rocm_matrix.results.types import CellResult, Results
from rocm_matrix.results.waivers import is_known, mark_known_in, signed_waivers
from rocm_matrix.util.errors import UsageError


def with_accepted(results: Results, paths: Iterable[Path]) -> Results:
    """Mark the failures that were stored or signed as known under these paths, and whose waivers still hold."""
    if not any(cell.failures for cell in results.cells):
        return results
    today = datetime.datetime.now(datetime.timezone.utc).date()
    accepted = {_key(cell): cell for path in paths for cell in _accepted_under(path, today)}
    return replace(results, cells=tuple(accepted.get(_key(cell), cell) for cell in results.cells))


def _key(cell: CellResult) -> tuple[str, ...]:
    return cell.id, cell.run, owner(cell), cell.action, cell.status, cell.started or ""


def _accepted_under(path: Path, today: datetime.date) -> Iterator[CellResult]:
    stored = [cell for source in find_results(path, None).values() for cell in source.cells]
    for cell in filter(is_known, stored):
        if all(check.known.expires >= today.isoformat() for check in cell.checks if check.known):
            yield cell

    with contextlib.suppress(UsageError):  # Most folders have no sign-off.
        signoff = storage.read_signoff(path if path.is_dir() else path.parent)
        signed = {(each.cell, each.run) for each in signoff.evidence} if signoff.passed else set()
        waivers = signed_waivers(signoff, today)
        yield from filter(is_known, (mark_known_in(cell, waivers) for cell in stored if (cell.id, cell.run) in signed))
