"""Local sources: folders of wheels, where each torch build makes a cell."""

from __future__ import annotations

import os as operating_system
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.load import Matrix
from rocm_matrix.matrix.schema import LocalSource
from rocm_matrix.versions.platforms import fits


def with_wheels(matrix: Matrix, folder: str) -> Matrix:
    """The matrix with `--wheels` as its only local source."""
    path = Path(folder).expanduser().absolute()
    if not path.is_dir():
        raise UsageError(f"--wheels: {folder} is not a folder. Name the folder that holds the .whl files.")
    return replace(matrix, file=replace(matrix.file, local={"": LocalSource(wheels=str(path))}))


def local_source(matrix: Matrix, name: str, gfx: str, python: str) -> LocalSource:
    """The source with its placeholders filled in and its paths absolute."""
    source = matrix.file.local[name]
    values = {"gfx": gfx, "python": python}

    def fill(text: str) -> str:
        for key, value in values.items():  # Not str.format: a command may hold other braces.
            text = text.replace(f"{{{key}}}", value)
        return text

    values["wheels"] = str(matrix.folder / Path(fill(source.wheels)).expanduser())
    env = {}
    if source.rocm_tree:
        tree = matrix.folder / Path(fill(source.rocm_tree)).expanduser()
        values["rocm_tree"] = str(tree)
        env = {"ROCM_PATH": str(tree), "HIP_PATH": str(tree), "PATH": _before(tree / "bin", "PATH")}
        env["LD_LIBRARY_PATH"] = _before(tree / "lib", "LD_LIBRARY_PATH")
    env |= {key: fill(value) for key, value in source.env.items()}
    return replace(
        source,
        wheels=values["wheels"],
        rocm_tree=values.get("rocm_tree"),
        env=env,
        build=tuple(map(fill, source.build)),
    )


def _before(folder: Path, variable: str) -> str:
    return operating_system.pathsep.join(filter(None, [str(folder), operating_system.environ.get(variable)]))


def local_builds(
    matrix: Matrix, gfx: str, os: str, python: str, series: str | None
) -> Iterator[tuple[str, str | None, str | None]]:
    """Per cell: the source, the part of the id that tells it apart, and the torch version if there are several."""
    if not matrix.file.local:
        raise UsageError(f"{matrix.name}: the local channel needs a folder. Give --wheels DIR, or add [local.NAME].")
    for name in matrix.file.local:
        versions = torch_versions(Path(local_source(matrix, name, gfx, python).wheels), os, python, series)
        if len(versions) < 2:
            yield name, name or None, None
        else:
            yield from ((name, f"{name} {version}" if name else f"v{version}", version) for version in versions)


def torch_versions(folder: Path, os: str, python: str, series: str | None) -> list[str]:
    versions = set()
    for path in folder.glob("torch-*.whl"):
        try:
            _, version, _, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            continue
        if fits(tags, os, python) and f"{version.base_version}.".startswith(f"{series}." if series else ""):
            versions.add(version)
    return [str(version) for version in sorted(versions)]
