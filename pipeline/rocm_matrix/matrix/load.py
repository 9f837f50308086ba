"""Finding and reading a matrix file."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Any

import msgspec
import tomli

from rocm_matrix.errors import UsageError, nearest
from rocm_matrix.files import shipped_matrices, user_path
from rocm_matrix.matrix import toml_tables
from rocm_matrix.matrix.catalog import Catalog, load_catalog
from rocm_matrix.matrix.normalize import amended_catalog, normalized
from rocm_matrix.matrix.schema import MatrixFile
from rocm_matrix.text import sniff_encoding

MAX_BYTES = 1_000_000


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
    """Read and check a matrix file, given by its path or by the name of a shipped one."""
    path = _find(name)
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{name}: cannot be read ({error.strerror}). Check the path and its permissions.") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{name}: larger than 1 MB, which no matrix file is. Check the path, or split the file.")
    file = toml_tables.convert(_parse(content, name), MatrixFile, name)
    catalog = amended_catalog(load_catalog(), file, name)
    file = normalized(file, catalog, name)
    digest = hashlib.sha256(content).hexdigest()
    return Matrix(name=name, folder=path.parent, sha256=digest, file=file, catalog=catalog)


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
