"""Reading and writing `pylock.toml` (PEP 751), in which uv and we pass exact files to each other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import tomli
import tomli_w
from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel, Pylock, PylockValidationError
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from rocm_matrix.matrix.platforms import rank
from rocm_matrix.results.lock import LockedFile, Role
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.redaction import redact
from rocm_matrix.wheels.net.urls import filename_of, local_path, split_credentials


def format_pylock(files: Iterable[LockedFile], copies: Mapping[str, Path] | None = None) -> str:
    """Return the `pylock.toml` of hashed files. With `copies`, by URL, it names those instead of the originals."""
    packages = []
    for file in sorted(files, key=lambda file: file.name):
        assert file.sha256
        url = redact(file.url) if copies is None else copies[file.url].as_uri()
        name = canonicalize_name(file.name)
        hashes = {"sha256": file.sha256}
        if file.filename.endswith(".whl"):
            wheel = PackageWheel(name=file.filename, url=url, size=file.size, hashes=hashes)
            packages.append(Package(name=name, version=Version(file.version), wheels=[wheel]))
        else:
            sdist = PackageSdist(name=file.filename, url=url, size=file.size, hashes=hashes)
            packages.append(Package(name=name, version=Version(file.version), sdist=sdist))
    lock = Pylock(lock_version=Version("1.0"), created_by="rocm-matrix", packages=packages)
    return tomli_w.dumps(lock.to_dict())


def read_pylock(path: Path, os: str, python: str, role: Role) -> list[LockedFile]:
    """Return the closest-fitting wheel of each package in a `pylock.toml` that uv wrote."""
    try:
        lock = Pylock.from_dict(tomli.loads(path.read_text(encoding="utf-8")))
    except PylockValidationError as error:
        raise NoVerdict(f"uv's list of dependencies cannot be read: {error}. Check your package index.") from None
    return [_closest_wheel(package, path.parent, os, python, role) for package in lock.packages]


def _closest_wheel(package: Package, folder: Path, os: str, python: str, role: Role) -> LockedFile:
    entries: list[PackageWheel | PackageArchive] = list(package.wheels or ())
    if package.archive:
        entries.append(package.archive)

    by_rank: dict[int, LockedFile] = {}
    for entry in entries:
        url = entry.url or (folder / str(entry.path)).resolve().as_uri()
        filename = filename_of(url)
        if not filename.endswith(".whl"):
            continue
        _, version, _, tags = parse_wheel_filename(filename)
        wheel_rank = rank(tags, os, python)
        if wheel_rank is None or wheel_rank in by_rank:
            continue
        path = local_path(url)
        by_rank[wheel_rank] = LockedFile(
            name=package.name,
            version=str(version),
            filename=filename,
            url=split_credentials(url)[0],
            role=role,
            sha256=entry.hashes.get("sha256"),
            size=path.stat().st_size if path else entry.size,
        )
    if not by_rank:
        raise NoVerdict(f"{package.name} has no wheel for {os} and Python {python} on your index.")
    return by_rank[min(by_rank)]
