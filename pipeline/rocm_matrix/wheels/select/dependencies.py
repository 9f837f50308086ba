"""Ordinary dependencies, resolved by uv against the user's own index."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

import tomli
from packaging.utils import parse_wheel_filename

from rocm_matrix.errors import NoVerdict
from rocm_matrix.matrix.cell import Cell
from rocm_matrix.records.lock import LockedFile, Role
from rocm_matrix.text import shorten
from rocm_matrix.versions.platforms import rank, uv_platform
from rocm_matrix.wheels.clients import Clients
from rocm_matrix.wheels.net.mirror import local_path, split_credentials


def resolve(
    requirements: Sequence[str],
    cell: Cell,
    clients: Clients,
    *,
    role: Role = "dependency",
    never: Iterable[str] = (),
    folder: Path | None = None,
) -> list[LockedFile]:
    """`never` are packages that uv may not add. A `folder` that has everything spares the network."""
    if not requirements:
        return []
    lines, excluded = "\n".join(sorted(requirements)), "\n".join(sorted(never))

    def ask() -> list[LockedFile]:
        with tempfile.TemporaryDirectory(prefix="rocm-matrix-") as name:
            work = Path(name)
            (work / "requirements.in").write_text(lines, encoding="utf-8")
            (work / "excludes.in").write_text(excluded, encoding="utf-8")
            command = ["compile", "requirements.in", "--excludes=excludes.in", "--output-file=pylock.toml", "--quiet"]
            command += ["--only-binary=:all:", f"--python={sys.executable}", f"--python-version={cell.python}"]
            command += [f"--python-platform={platform}"] if (platform := uv_platform(cell.os)) else []
            for offline in (True, False) if folder else (False,):
                ended = clients.uv.pip(*command, offline=offline, links=folder, cwd=work)
                if ended.status == 0:
                    return _read(work / "pylock.toml", cell, role)
        cause = " ".join(ended.output.split())[:400]
        raise NoVerdict(
            f"the dependencies cannot be had from your package index: {cause}\n{shorten(ended.output, 3000)}"
        )

    return clients.run_cache.get(f"{role} {cell.os} {cell.python} {folder} {lines} {excluded}", list[LockedFile], ask)


def _read(pylock: Path, cell: Cell, role: Role) -> list[LockedFile]:
    files = []
    for package in tomli.loads(pylock.read_text(encoding="utf-8")).get("packages", []):
        fitting = []
        for wheel in package.get("wheels") or [package.get("archive", {})]:
            url = wheel.get("url") or (pylock.parent / wheel.get("path", "")).resolve().as_uri()
            filename = unquote(url.partition("?")[0].rpartition("/")[2])
            if not filename.endswith(".whl"):
                continue
            _, version, _, tags = parse_wheel_filename(filename)
            if (place := rank(tags, cell.os, cell.python)) is not None:
                file = LockedFile(
                    name=package["name"],
                    version=str(version),
                    filename=filename,
                    url=split_credentials(url)[0],
                    role=role,
                    sha256=wheel.get("hashes", {}).get("sha256"),
                    size=path.stat().st_size if (path := local_path(url)) else wheel.get("size"),
                )
                fitting.append((place, file))
        if not fitting:
            raise NoVerdict(f"{package['name']} has no wheel for {cell.os} and Python {cell.python} on your index.")
        files.append(min(fitting, key=lambda entry: entry[0])[1])
    return files
