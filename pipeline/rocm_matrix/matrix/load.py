"""Finding and reading a matrix file."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocm_matrix.errors import UsageError, nearest
from rocm_matrix.files import shipped_matrices
from rocm_matrix.matrix import toml_tables
from rocm_matrix.matrix.axis_values import read_axis
from rocm_matrix.matrix.catalog import Catalog, Channel, load_catalog
from rocm_matrix.matrix.cell import LOCAL, is_amd
from rocm_matrix.matrix.schema import AXES, Axes, MatrixFile, Variant
from rocm_matrix.text import sniff_encoding

MAX_BYTES = 1_000_000
A = TypeVar("A", bound=Axes)


class Matrix(msgspec.Struct, frozen=True, kw_only=True):
    """A checked matrix file, with the catalog as the file amends it."""

    #: The name or path that the user gave.
    name: str
    #: What relative paths in the file start from.
    folder: Path
    sha256: str
    file: MatrixFile
    catalog: Catalog


def load_matrix(name: str) -> Matrix:
    path = _find(name)
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{name}: cannot be read ({error.strerror}). Check the path and its permissions.") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{name}: larger than 1 MB, which no matrix file is. Check the path, or split the file.")
    file = toml_tables.convert(_parse(content, name), MatrixFile, name)
    catalog = _amend(load_catalog(), file, name)
    digest = hashlib.sha256(content).hexdigest()
    return Matrix(name=name, folder=path.parent, sha256=digest, file=_spell(file, catalog, name), catalog=catalog)


def no_matrix() -> Matrix:
    """For commands that need the catalog but no cells."""
    return Matrix(name="", folder=Path.cwd(), sha256="", file=MatrixFile(), catalog=load_catalog())


def _find(name: str) -> Path:
    given = Path(name).expanduser()
    shipped = {path.stem: path for path in shipped_matrices().glob("*.toml")}
    if given.exists() and not (given.is_dir() and name in shipped):
        return given.absolute()
    if name.removesuffix(".toml") in shipped:
        return shipped[name.removesuffix(".toml")]
    raise UsageError(f"{name}: no such matrix file. Give a path, or a shipped name. {nearest(name, sorted(shipped))}")


def _parse(content: bytes, name: str) -> dict[str, Any]:
    try:
        text = content.decode(sniff_encoding(content))
    except UnicodeDecodeError as error:
        raise UsageError(f"{name}: byte {error.start} is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    try:
        # Floats stay text, or an unquoted 7.10 would become 7.1.
        return tomli.loads(text, parse_float=str)
    except RecursionError:
        raise UsageError(f"{name}: nested too deeply to be a matrix file. Check the path.") from None
    except ValueError as error:
        found = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1].strip()[:120] if found else ""
        raise UsageError(
            f"{name}: not valid TOML: {error}: {line!r}. Names and three-part versions need straight quotes "
            """("7.2.1"), and Windows paths single ones ('C:\\wheels')."""
        ) from None


def _amend(catalog: Catalog, file: MatrixFile, name: str) -> Catalog:
    channels = catalog.channels | {key.lower().replace("_", "-"): value for key, value in file.channels.items()}
    for key, channel in file.channels.items():
        _check_channel(key, channel, channels, f"{name}: channels.{key}")
    for key in file.targets:
        if not is_amd(key):
            raise UsageError(f"{name}: targets.{key}: not a gfx target. Write it like [targets.gfx1151].")
    targets = {key: replace(value, families=value.families or (key,)) for key, value in file.targets.items()}
    return replace(catalog, channels=channels, targets=catalog.targets | targets)


def _check_channel(key: str, channel: Channel, channels: dict[str, Channel], where: str) -> None:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,39}", key, re.ASCII):
        raise UsageError(f"{where}: use only letters, digits and hyphens in a channel's name.")
    if channel.continues_as and channel.continues_as not in channels:
        raise UsageError(f"{where}.continues-as: unknown channel. {nearest(channel.continues_as, channels)}")
    for position, source in enumerate(channel.sources):
        if not source.url.startswith(("http://", "https://", "file://")):
            raise UsageError(f"{where}.sources[{position}].url: start it with https://. For a folder, use [local].")
        try:
            SpecifierSet(source.releases)
        except InvalidSpecifier:
            raise UsageError(f'{where}.sources[{position}].releases: write a range, like ">=7.9,<7.14".') from None


def _spell(file: MatrixFile, catalog: Catalog, name: str) -> MatrixFile:
    """The file with every axis value checked and in its one spelling."""
    # People build their own wheels for the very targets that the catalog has not heard of.
    other_targets = None if file.local else ()

    def axes(table: A, key: str) -> A:
        values: dict[str, Any] = {
            axis: read_axis(axis, getattr(table, axis), catalog, f"{name}: {key}.{axis}", other_targets=other_targets)
            for axis in AXES
        }
        if isinstance(table, Variant):
            values["pins"] = _read_pins(table.pins, catalog, f"{name}: {key}.pins")
            _check_variables(table.env, f"{name}: {key}.env")
        return replace(table, **values)

    def each(tables: tuple[A, ...], key: str) -> tuple[A, ...]:
        return tuple(axes(table, f"{key}[{position}]") for position, table in enumerate(tables))

    def target(key: str, table: str) -> str:
        gfx, *os = key.lower().split("-", 1)
        where = f"{name}: {table}.{key}"
        parts = read_axis("gfx", [gfx], catalog, where, other_targets=other_targets)
        return "-".join(parts + read_axis("os", os, catalog, where)).removesuffix("-linux")

    for key, source in file.local.items():
        _check_variables(source.env, f"{name}: {LOCAL}.{key}.env")
    policy = file.policy and replace(
        file.policy, require=each(file.policy.require, "policy.require"), waive=each(file.policy.waive, "policy.waive")
    )
    return replace(
        file,
        matrix=axes(file.matrix, "matrix"),
        include=each(file.include, "include"),
        exclude=each(file.exclude, "exclude"),
        override=each(file.override, "override"),
        runners={target(key, "runners"): labels for key, labels in file.runners.items()},
        slurm=replace(file.slurm, gfx={target(key, "slurm.gfx"): place for key, place in file.slurm.gfx.items()}),
        policy=policy,
    )


def _read_pins(pins: dict[str, str], catalog: Catalog, where: str) -> dict[str, str]:
    read = {}
    for package, version in pins.items():
        name = canonicalize_name(package)
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
            raise UsageError(f"{where}: {package!r} is no package name. {nearest(name, catalog.channel_packages)}")
        try:
            read[str(name)] = str(Version(version.removeprefix("==")))
        except InvalidVersion:
            raise UsageError(f'{where}.{package}: {version!r} is no version. Write one, like "2.9.1".') from None
    return read


def _check_variables(env: dict[str, str], where: str) -> None:
    for variable in env:
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise UsageError(f"{where}: {variable!r} is no variable name. Use letters, digits and underscores.")
