"""Ordinary dependencies, resolved by uv against the user's own index."""

from __future__ import annotations

import functools
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from rocm_matrix.matrix.cell import Cell
from rocm_matrix.matrix.platforms import uv_platform
from rocm_matrix.results.lock import LockedFile, Role
from rocm_matrix.util import process
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.text import shorten
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.pylock import read_pylock
from rocm_matrix.wheels.select.pages import BlockPage, fetch_page
from rocm_matrix.wheels.uv import Uv

#: uv may take this many times as long as a server may stay silent. It has no deadline of its own.
_DEADLINE_FACTOR = 20
_WITHOUT_VERSIONS = re.compile(r"no\s+versions?\s+of\s+(\w[\w.-]*)")


class NoSolution(NoVerdict):
    """The user's index answered, and cannot meet the requirements."""


def resolve(
    requirements: Sequence[str],
    cell: Cell,
    clients: Clients,
    *,
    role: Role = "dependency",
    never: Iterable[str] = (),
    folder: Path | None = None,
) -> list[LockedFile]:
    """Return the wheels that meet the requirements.

    `never` are packages that uv may not add. If `folder` has everything, the network is not used.
    """
    if not requirements:
        return []
    wanted = "\n".join(sorted(requirements))
    excluded = "\n".join(sorted(never))
    question = f"{role} {cell.os} {cell.python} {folder} {wanted} {excluded}"
    ask = functools.partial(_ask_uv, clients, cell, role, wanted, excluded, folder)
    answer: list[LockedFile] | str = clients.run_cache.get(question, list[LockedFile] | str, ask)  # type: ignore[arg-type]
    if isinstance(answer, str):
        raise NoSolution(answer)
    return answer


def find_block_page(uv_output: str, clients: Clients) -> BlockPage | None:
    """Read the index pages of the packages of which uv found no version. uv takes a sign-in page for an empty one."""
    for name in dict.fromkeys(map(canonicalize_name, _WITHOUT_VERSIONS.findall(uv_output))):
        for index in clients.uv.network.indexes:
            if not index.url.startswith(("http://", "https://")):
                continue
            try:
                fetch_page(clients.http, f"{index.url.rstrip('/')}/{name}/")
            except BlockPage as blocked:
                clients.uv.empty_cache([name])
                return blocked
            except NoVerdict:  # uv has judged the index's other answers, by the user's settings.
                continue
    return None


def _ask_uv(
    clients: Clients, cell: Cell, role: Role, wanted: str, excluded: str, folder: Path | None
) -> list[LockedFile] | str:
    """Return the files, or the explanation of why there is no solution."""
    uv = clients.uv
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-") as name:
        work = Path(name)
        (work / "requirements.in").write_text(wanted, encoding="utf-8")
        (work / "excludes.in").write_text(excluded, encoding="utf-8")
        completed = _compile(uv, cell, work, folder, offline=folder is not None)
        if completed.exit_code != 0 and folder is not None:
            completed = _compile(uv, cell, work, folder, offline=False)
        if completed.exit_code == 0:
            return read_pylock(work / "pylock.toml", cell.os, cell.python, role)

    blocked = find_block_page(completed.output, clients)
    if blocked:
        raise blocked
    cause = " ".join(completed.output.split())[:400]
    if completed.exit_code is None:
        cause = process.describe_end(None, _DEADLINE_FACTOR * uv.network.timeout)
    message = f"the dependencies cannot be had from your package index: {cause}\n{shorten(completed.output, 3000)}"
    if "No solution found" in completed.output:  # uv's exit status does not tell this from other errors.
        return message
    raise NoVerdict(message)


def _compile(uv: Uv, cell: Cell, work: Path, folder: Path | None, *, offline: bool) -> process.Completed:
    arguments = [
        "compile",
        "requirements.in",
        "--excludes=excludes.in",
        "--output-file=pylock.toml",
        "--quiet",
        "--only-binary=:all:",
        f"--python={sys.executable}",
        f"--python-version={cell.python}",
    ]
    platform = uv_platform(cell.os)
    if platform:
        arguments.append(f"--python-platform={platform}")
    timeout = _DEADLINE_FACTOR * uv.network.timeout
    return uv.pip(*arguments, offline=offline, links=folder, cwd=work, timeout=timeout)
