"""Finding and reading a matrix file, and bringing each of its values to its one spelling."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocm_matrix.matrix import toml_tables
from rocm_matrix.matrix.axis_values import ALL, read_axis, read_settings_axis
from rocm_matrix.matrix.catalog import Catalog, Channel, load_catalog
from rocm_matrix.matrix.cell import LOCAL, id_part, is_amd
from rocm_matrix.matrix.schema import AXES, Axes, MatrixFile, Variant, Waiver, WaiversFile
from rocm_matrix.util.errors import UsageError, nearest
from rocm_matrix.util.files import shipped_matrices, user_path
from rocm_matrix.util.text import sniff_encoding

MAX_BYTES = 1_000_000
A = TypeVar("A", bound=Axes)
#: A BOM, or an ASCII character with its zero byte.
_UTF16_START = rb"\xff\xfe|[^\0]\0"
#: A line in UTF-16, or one in UTF-8, which also ends where UTF-16 begins.
_LINE = re.compile(rb"(?s)(?P<utf16>(?=%b)(?:..)*?(?:\n\0|.?\Z))|(?:(?!%b)[^\n])+|\n" % (_UTF16_START, _UTF16_START))


class Matrix(msgspec.Struct, frozen=True, kw_only=True):
    """A checked matrix file, with the catalog as the file amends it."""

    #: The name or path that the user gave.
    name: str
    #: What relative paths in the file start from.
    folder: Path
    sha256: str
    #: Its policy's waivers end with those of the waivers file.
    file: MatrixFile
    catalog: Catalog
    #: None if the policy names no waivers file, or if that does not exist yet.
    waivers_sha256: str | None = None
    waivers_in_their_file: int = 0


def load_matrix(name: str) -> Matrix:
    """Read and check a matrix file, given by its path or by the name of a shipped one."""
    path = _find(name)
    content = _read(path, name)
    file = toml_tables.convert(_parse(content, name), MatrixFile, name)
    catalog = amended_catalog(load_catalog(), file, name)
    file = normalized(file, catalog, name)
    digest = hashlib.sha256(content).hexdigest()
    return _with_waivers_file(Matrix(name=name, folder=path.parent, sha256=digest, file=file, catalog=catalog))


def _read(path: Path, name: str) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{name}: cannot be read ({error.strerror}). Check the path and its permissions.") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{name}: larger than 1 MB, which no matrix file is. Check the path, or split the file.")
    return content


def _with_waivers_file(matrix: Matrix) -> Matrix:
    """Add the waivers of the file that the policy names. It may be named before it exists, and then waives nothing."""
    policy = matrix.file.policy
    if policy is None or policy.waivers is None:
        return matrix
    path = matrix.folder / user_path(policy.waivers)
    if not os.path.lexists(path):
        return matrix
    content = _read(path, f"{matrix.name}: policy.waivers: {policy.waivers}")
    waivers = read_waivers(content, policy.waivers, matrix)
    return replace(
        matrix,
        file=replace(matrix.file, policy=replace(policy, waive=(*policy.waive, *waivers))),
        waivers_sha256=hashlib.sha256(content).hexdigest(),
        waivers_in_their_file=len(waivers),
    )


def read_waivers(content: bytes, name: str, matrix: Matrix) -> tuple[Waiver, ...]:
    """Read and check the content of a waivers file. `name` is that file's, for errors."""
    try:
        tables = _parse(content, name)
    except UsageError:
        recoded = _in_one_encoding(content)
        if recoded is None:
            raise
        tables = _parse(recoded, name)
    file = toml_tables.convert(tables, WaiversFile, name)
    return _Reader(matrix.file, matrix.catalog, name).tables(file.policy.waive, "policy.waive")


def _in_one_encoding(content: bytes) -> bytes | None:
    """Return as UTF-8 a file that several shells have appended to, or None if it is not text.

    The `>>` of PowerShell 5 writes UTF-16 and that of other shells UTF-8, whatever the file holds already.
    """
    try:
        lines = [found[0].decode("utf-16-le" if found["utf16"] else "utf-8") for found in _LINE.finditer(content)]
    except UnicodeDecodeError:
        return None
    return "".join(line.replace("\ufeff", "") for line in lines).encode()


def no_matrix() -> Matrix:
    """Give an empty matrix, for commands that need the catalog but no cells."""
    return Matrix(name="", folder=Path.cwd(), sha256="", file=MatrixFile(), catalog=load_catalog())


def _find(name: str) -> Path:
    given = user_path(name)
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


def amended_catalog(catalog: Catalog, file: MatrixFile, name: str) -> Catalog:
    """Add the file's own channels and targets to the catalog. `name` is the file's, for errors."""
    channels = catalog.channels | {key.lower().replace("_", "-"): value for key, value in file.channels.items()}
    for key, channel in file.channels.items():
        _check_channel(key, channel, channels, f"{name}: channels.{key}")
    targets = dict(catalog.targets)
    for gfx, target in file.targets.items():
        if not is_amd(gfx):
            raise UsageError(f"{name}: targets.{gfx}: not a gfx target. Write it like [targets.gfx1151].")
        targets[gfx] = replace(target, families=target.families or (gfx,))
    return replace(catalog, channels=channels, targets=targets)


def normalized(file: MatrixFile, catalog: Catalog, name: str) -> MatrixFile:
    """Check every axis value, pin and variable of the file, and give it with each in its one spelling."""
    _check_settings(file.settings, f"{name}: settings")
    for key, source in file.local.items():
        _check_variables(source.env, f"{name}: {LOCAL}.{key}.env")
    for key, entries in file.runners.items():
        if len({isinstance(entry, str) for entry in entries}) > 1:
            raise UsageError(
                f'{name}: runners.{key}: give each runner its own list, like [["gpu", "a"], ["gpu", "b"]].'
            )
    reader = _Reader(file, catalog, name)
    policy = file.policy
    if policy:
        require = reader.tables(policy.require, "policy.require")
        policy = replace(policy, require=require, waive=reader.tables(policy.waive, "policy.waive"))
    placements = {reader.target(key, "slurm.gfx"): place for key, place in file.slurm.gfx.items()}
    return replace(
        file,
        matrix=reader.table(file.matrix, "matrix"),
        include=reader.tables(file.include, "include"),
        exclude=reader.tables(file.exclude, "exclude"),
        override=reader.tables(file.override, "override"),
        runners={reader.target(key, "runners"): labels for key, labels in file.runners.items()},
        slurm=replace(file.slurm, gfx=placements),
        policy=policy,
    )


class _Reader:
    def __init__(self, file: MatrixFile, catalog: Catalog, name: str) -> None:
        self._settings = file.settings
        self._catalog = catalog
        self._name = name
        # People build their own wheels for the very targets that the catalog has not heard of.
        self._other_targets = None if file.local else ()

    def table(self, table: A, key: str) -> A:
        where = f"{self._name}: {key}"
        values: dict[str, Any] = {axis: self._axis(axis, getattr(table, axis), f"{where}.{axis}") for axis in AXES}
        values["settings"] = read_settings_axis(table.settings, self._settings, f"{where}.settings")
        if isinstance(table, Variant):
            values["pins"] = _read_pins(table.pins, self._catalog, f"{where}.pins")
            _check_variables(table.env, f"{where}.env")
        return replace(table, **values)

    def tables(self, tables: Iterable[A], key: str) -> tuple[A, ...]:
        return tuple(self.table(table, f"{key}[{position}]") for position, table in enumerate(tables))

    def target(self, key: str, table: str) -> str:
        """Read a key such as `gfx1151` or `gfx1151-windows`."""
        gfx, _, system = key.lower().partition("-")
        where = f"{self._name}: {table}.{key}"
        parts = self._axis("gfx", [gfx], where) + self._axis("os", [system], where)
        return "-".join(parts).removesuffix("-linux")

    def _axis(self, axis: str, typed: Iterable[str], where: str) -> tuple[str, ...]:
        return read_axis(axis, typed, self._catalog, where, other_targets=self._other_targets)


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


def _check_settings(tables: dict[str, dict[str, str]], where: str) -> None:
    name_by_id_part: dict[str, str] = {}
    for name, variables in tables.items():
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name, re.ASCII) or name.lower() == ALL:
            raise UsageError(f"{where}.{name}: use up to 40 letters, digits and hyphens in a name, other than {ALL!r}.")
        first = name_by_id_part.setdefault(id_part(name), name)
        if first != name:
            raise UsageError(f"{where}.{name}: it would give the same cell ids as settings.{first}. Rename one.")
        _check_variables(variables, f"{where}.{name}")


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
