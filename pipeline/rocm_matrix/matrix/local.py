"""Local sources: folders of wheels, where each torch build makes a cell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from os import environ, pathsep
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.platforms import fits
from rocm_matrix.matrix.schema import LocalSource
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import fit_for_search_path, user_path


class LocalBuild(NamedTuple):
    #: The source's key in the matrix file.
    source: str
    #: What tells its cell from the other local ones.
    label: str | None
    #: The torch version, where the folder holds several.
    pins: dict[str, str]


def with_wheels(matrix: Matrix, folder: str) -> Matrix:
    """Give the matrix with `--wheels` as its only local source."""
    path = user_path(folder).absolute()
    if not path.is_dir():
        raise UsageError(f"--wheels: {folder} is not a folder. Name the folder that holds the .whl files.")
    return replace(matrix, file=replace(matrix.file, local={"": LocalSource(wheels=str(path))}))


def local_source(matrix: Matrix, name: str, gfx: str, python: str) -> LocalSource:
    """Give a source with its placeholders filled in and its paths absolute."""
    source = matrix.file.local[name]
    values = {"gfx": gfx, "python": python}
    values["wheels"] = str(matrix.folder / user_path(_fill(source.wheels, values)))
    env = {}
    if source.rocm_tree:
        tree = matrix.folder / user_path(_fill(source.rocm_tree, values))
        values["rocm_tree"] = str(tree)
        env = {
            "ROCM_PATH": str(tree),
            "HIP_PATH": str(tree),
            "PATH": _first_on(tree / "bin", "PATH"),
            "LD_LIBRARY_PATH": _first_on(tree / "lib", "LD_LIBRARY_PATH"),
        }
    env |= {key: _fill(value, values) for key, value in source.env.items()}
    build = tuple(_fill(word, values) for word in source.build)
    return replace(source, wheels=values["wheels"], rocm_tree=values.get("rocm_tree"), env=env, build=build)


def _fill(text: str, values: Mapping[str, str]) -> str:
    for key, value in values.items():  # Not str.format: a command may hold other braces.
        text = text.replace("{" + key + "}", value)
    return text


def _first_on(folder: Path, variable: str) -> str:
    """Put a folder before those that a search path already lists."""
    folder = fit_for_search_path(folder)
    if not environ.get(variable):
        return str(folder)
    return f"{folder}{pathsep}{environ[variable]}"


def local_builds(matrix: Matrix, gfx: str, os: str, python: str, series: str | None) -> Iterator[LocalBuild]:
    """List the builds of every local source. A folder that has no torch yet counts as one build."""
    if not matrix.file.local:
        raise UsageError(f"{matrix.name}: the local channel needs a folder. Give --wheels DIR, or add [local.NAME].")
    for name in matrix.file.local:
        folder = Path(local_source(matrix, name, gfx, python).wheels)
        versions = torch_versions(folder, os, python, series)
        if len(versions) < 2:
            yield LocalBuild(name, name or None, {})
            continue
        for version in versions:
            label = f"{name} {version}" if name else f"v{version}"
            yield LocalBuild(name, label, {"torch": version})


def torch_versions(folder: Path, os: str, python: str, series: str | None) -> list[str]:
    """List the versions of the folder's torch wheels that fit, oldest first."""
    versions = set()
    for path in folder.glob("torch-*.whl"):
        try:
            _, version, _, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            continue
        in_series = not series or f"{version.base_version}.".startswith(f"{series}.")
        if in_series and fits(tags, os, python):
            versions.add(version)
    return [str(version) for version in sorted(versions)]
