"""Reading `requirements` of [project]: the folders that must be built, and the parts of ROCm that they ask for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomli
from packaging.utils import canonicalize_name

from rocm_matrix.util.text import decode
from rocm_matrix.wheels.net.urls import local_path

#: The extras of `rocm` that torch does not ask for, and the package that each one brings.
SDK_PARTS = {"devel": "rocm-sdk-devel", "profiler": "rocm-profiler"}

_OPTION = re.compile(r"(-r|-e|--requirement|--editable|--group)[ =]\s*(.+)")
#: The other options whose path starts at the requirements file.
_PATH_OPTION = re.compile(r"(-c|-f|--constraint|--find-links)[ =]\s*(.+)")
_SHORT_OPTIONS = {"--requirement": "-r", "--editable": "-e"}
_FOLDER = re.compile(r"(?:[\w.-]+(?:\[(?P<named_extras>.*?)])?\s*@\s*)?(?P<place>.+?)(?:\[(?P<extras>[^\[]*)])?")
_NAME = re.compile(r"[\w.-]*")
_ROCM_EXTRAS = re.compile(r"(?i)(?<![\w.-])rocm\s*\[([^]]*)]")
_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")


class Entry(NamedTuple):
    """One requirement, from the matrix file or from a requirements file."""

    #: `-r`, `-e`, `--group`, or empty.
    option: str
    value: str

    @classmethod
    def parse(cls, text: str) -> Entry:
        match = _OPTION.fullmatch(text.strip())
        if match is None:
            return cls("", text.strip())
        return cls(_SHORT_OPTIONS.get(match[1], match[1]), match[2])


class BuildSystem(msgspec.Struct, frozen=True, rename="kebab"):
    """The table `[build-system]`. The defaults are those of a project that has none."""

    requires: tuple[str, ...] = ("setuptools",)
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


class _Metadata(msgspec.Struct, frozen=True, rename="kebab"):
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = {}


class _Pyproject(msgspec.Struct, frozen=True, rename="kebab"):
    build_system: BuildSystem = BuildSystem()
    project: _Metadata = _Metadata()
    dependency_groups: dict[str, tuple[str | dict[str, str], ...]] = {}


class LocalProject(NamedTuple):
    """A requirement that names a folder of sources."""

    folder: Path
    extras: tuple[str, ...]
    editable: bool

    @property
    def build_system(self) -> BuildSystem:
        return _read_pyproject(self.folder / "pyproject.toml").build_system

    @property
    def builds_with_torch(self) -> bool:
        """Whether its build declares torch, or imports it without saying so."""
        if "torch" in map(name_of, self.build_system.requires):
            return True
        return re.search(r"\b(?:import|from) torch\b", _read(self.folder / "setup.py")) is not None

    def as_line(self, folder: Path) -> str:
        """Return the line of a requirements file that installs it from `folder`."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        option = "-e " if self.editable else ""
        return f"{option}{folder.as_uri()}{extras}"


def name_of(requirement: str) -> str:
    """Return the canonical name with which a requirement begins."""
    return canonicalize_name(_NAME.findall(requirement.strip())[0])


def as_local_project(entry: Entry, start: Path) -> LocalProject | None:
    """Return the folder that an entry names, if it does. A bare word is a package's name, as it is for pip."""
    match = _FOLDER.fullmatch(entry.value)
    if match is None or entry.option not in ("", "-e"):
        return None
    place = match["place"]
    if not (entry.option or place.startswith(".") or "/" in place or "\\" in place):
        return None
    folder = local_path(place) if place.startswith("file:") else start / place
    if folder is None or not folder.is_dir():
        return None
    extras = _NAME.findall(match["extras"] or match["named_extras"] or "")
    return LocalProject(folder.resolve(), tuple(filter(None, extras)), editable=entry.option == "-e")


def local_projects(requirements: Iterable[str], start: Path) -> list[LocalProject]:
    """List the folders among the requirements and their files. Relative paths begin at `start`."""
    found = [as_local_project(entry, start) for entry in _with_files(requirements, start, set())]
    return [project for project in found if project]


def spelled_out(requirement: str, start: Path) -> list[Entry]:
    """Return a requirement as its entries: itself or, for a requirements file, the lines of that and of its own."""
    return [entry for entry in _with_files([requirement], start, set()) if entry.value]


def sdk_extras(requirements: Iterable[str], start: Path) -> tuple[str, ...]:
    """List the extras of `rocm` that the requirements ask for, themselves or in the projects that they name."""
    texts = []
    for entry in _with_files(requirements, start, set()):
        project = as_local_project(entry, start)
        if project:
            texts += _declared_by(project)
        elif entry.option == "--group":
            file, _, group = entry.value.rpartition(":")
            texts += _in_group(_read_pyproject(start / (file or "pyproject.toml")), group, set())
        else:
            texts.append(entry.value)
    text = "\n".join(texts)
    extras = _NAME.findall(" ".join(_ROCM_EXTRAS.findall(text)))
    return tuple(extra for extra, package in SDK_PARTS.items() if extra in extras or package in text.replace("_", "-"))


def _with_files(lines: Iterable[str], folder: Path, seen: set[Path]) -> Iterator[Entry]:
    """Yield the entries, with those of each requirements file in its place."""
    for entry in map(Entry.parse, lines):
        file = (folder / entry.value).resolve() if entry.option == "-r" else None
        if file is None or not file.is_file():
            yield entry
        elif file not in seen:
            seen.add(file)
            own_lines = [_with_full_path(line, file.parent) for line in _read(file).splitlines()]
            yield from _with_files(own_lines, file.parent, seen)


def _with_full_path(line: str, folder: Path) -> str:
    """Return a line of a requirements file in `folder`, so that it means the same in a file elsewhere."""
    match = _PATH_OPTION.fullmatch(line.strip())
    if match is None or not (folder / match[2]).exists():
        return line
    return f"{match[1]} {(folder / match[2]).resolve().as_uri()}"


def _declared_by(project: LocalProject) -> list[str]:
    """Return a project's own requirements. Those in setup.py cannot be told from its other text without running it."""
    pyproject = _read_pyproject(project.folder / "pyproject.toml")
    declared = [*pyproject.build_system.requires, *pyproject.project.dependencies]
    for extra in project.extras:
        declared += pyproject.project.optional_dependencies.get(extra, ())
    return [*declared, _read(project.folder / "setup.py"), _read(project.folder / "setup.cfg")]


def _in_group(pyproject: _Pyproject, group: str, seen: set[str]) -> Iterator[str]:
    if group in seen:
        return
    seen.add(group)
    for member in pyproject.dependency_groups.get(group, ()):
        if isinstance(member, str):
            yield member
        else:
            yield from _in_group(pyproject, member.get("include-group", ""), seen)


def _read_pyproject(file: Path) -> _Pyproject:
    """Read a pyproject.toml. What is wrong with one is left for uv to say."""
    try:
        return msgspec.convert(tomli.loads(decode(file.read_bytes())), _Pyproject)
    except (OSError, tomli.TOMLDecodeError, msgspec.ValidationError):
        return _Pyproject()


def _read(file: Path) -> str:
    """Return a file's text without its comments, or nothing if it cannot be read."""
    try:
        return _COMMENT.sub("", decode(file.read_bytes()))
    except OSError:
        return ""
