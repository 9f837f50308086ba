"""What a Python has installed, read without importing any of it."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from rocm_matrix.util import process
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import short_digest
from rocm_matrix.util.text import decode

# The empty line ends whatever a .pth file may have printed.
_DESCRIBE = (
    "import json,sys,sysconfig; print(); print(json.dumps([sys.version_info[:2], sys.path, sysconfig.get_paths()]))"
)
_TIMEOUT_SECONDS = 60
# Some file systems round a file's time to two seconds.
_CLOCK_SLACK_SECONDS = 2
_INFO_FOLDERS = ("*.dist-info", "*.egg-info", "EGG-INFO")


class RecordEntry(NamedTuple):
    """One row of a package's RECORD."""

    #: With forward slashes. Most are relative to site-packages.
    path: str
    #: `sha256=...`, or empty.
    digest: str


class InstalledPackage(msgspec.Struct, frozen=True, kw_only=True):
    #: In its canonical form.
    name: str
    #: Empty if the metadata is missing or damaged.
    version: str
    requires: tuple[str, ...]
    #: Its `.dist-info` or `.egg-info`. This is a POSIX string, since it may be in a container image.
    info: str

    @property
    def site(self) -> str:
        return posixpath.dirname(self.info)

    def read(self, name: str) -> str:
        """Read a file of `info` from this host's disk. A missing or unreadable one is empty."""
        return _read(Path(self.info, name))

    def record(self) -> list[RecordEntry]:
        """List the rows of RECORD, as this host's disk has it. A missing or damaged one has none."""
        try:
            return parse_record(self.read("RECORD").replace("\0", ""))
        except csv.Error:
            return []

    def recorded_paths(self) -> list[str]:
        return [entry.path for entry in self.record()]

    def was_edited(self) -> bool:
        """Say whether one of its files on this host's disk is gone, or is newer than the RECORD that lists it."""
        try:
            installed_at = Path(self.info, "RECORD").stat().st_mtime + _CLOCK_SLACK_SECONDS
            sources = [path for path in self.recorded_paths() if not path.endswith(".pyc")]
            return any(Path(self.site, path).stat().st_mtime > installed_at for path in sources)
        except OSError:
            return True


class Environment(msgspec.Struct, frozen=True, kw_only=True):
    """A Python, and where its packages are."""

    #: Not resolved: a venv's interpreter is a link, and its target knows nothing of the venv.
    interpreter: Path
    python: str
    search_path: tuple[Path, ...]
    #: As `sysconfig.get_paths()`: `purelib`, `scripts`, `data` and so on.
    scheme: dict[str, str]

    @property
    def top(self) -> Path:
        """The folder of the venv, the conda environment or the embedded Python."""
        return Path(self.scheme["data"])

    def installed(self) -> dict[str, InstalledPackage]:
        """Return the packages by name. Of two with one name, the first on the path is the one that imports."""
        packages: dict[str, InstalledPackage] = {}
        for package in packages_in(self.search_path):
            if package.version:
                packages.setdefault(package.name, package)
        return packages

    def packages(self) -> dict[str, str]:
        """Return the installed versions by name, in alphabetical order."""
        return {name: package.version for name, package in sorted(self.installed().items())}

    def digest_of(self, is_wanted: Callable[[str], bool]) -> str | None:
        """Make a short name for the files of some packages. None if a RECORD does not tell them, as of an editable."""
        digests = []
        for name, package in sorted(self.installed().items()):
            if not is_wanted(name):
                continue
            try:
                entries = parse_record(package.read("RECORD"))
            except csv.Error:
                return None
            if not entries or any(entry.path.startswith("__editable__") for entry in entries):
                return None
            # Scripts and `.dist-info` differ from one install of a wheel to the next.
            own = [entry for entry in entries if not entry.path.startswith("..") and ".dist-info/" not in entry.path]
            digests += [name, package.version, *sorted(entry.digest for entry in own if entry.digest)]
        return short_digest(" ".join(digests)) if digests else None


def describe_python(interpreter: Path, *, isolated: bool = False) -> Environment:
    """Ask a Python about itself. `isolated` ignores PYTHONPATH and the user's own site-packages."""
    flags = ["-B", "-I"] if isolated else ["-B"]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    try:
        captured = process.capture([str(interpreter), *flags, "-c", _DESCRIBE], env=env, timeout=_TIMEOUT_SECONDS)
        answers = [line for line in decode(captured.stdout).splitlines() if line.startswith("[[")]
        if not answers:
            raise ValueError(process.describe_end(captured.exit_code, _TIMEOUT_SECONDS))
        (major, minor), search_path, scheme = json.loads(answers[-1])
    except (OSError, ValueError) as error:
        raise UsageError(
            f"--env: {interpreter} does not run as Python ({error}). Name a working environment."
        ) from None
    return Environment(
        interpreter=interpreter,
        python=f"{major}.{minor}",
        search_path=tuple(Path(_in_our_locale(entry)) for entry in search_path if entry),
        scheme={key: _in_our_locale(folder) for key, folder in scheme.items()},
    )


def packages_in(folders: Iterable[Path]) -> Iterator[InstalledPackage]:
    """Read the packages in some folders. An interrupted install can leave two of one name."""
    for folder, pattern in itertools.product(folders, _INFO_FOLDERS):
        for info in sorted(folder.absolute().glob(pattern)):
            description = _read(info / "METADATA") or _read(info / "PKG-INFO") or _read(info)
            package = parse_package(info.as_posix(), description)
            if not package.requires and package.read("requires.txt"):
                package = replace(package, requires=tuple(metadata.PathDistribution(info).requires or ()))
            yield package


def parse_package(info: str, description: str) -> InstalledPackage:
    """Read the text of a package's METADATA or PKG-INFO. Without one, the name is that of its `info` folder."""
    fields, _ = parse_email(description.partition("\n\n")[0])  # The rest may be a whole README.
    name = fields.get("name", "").strip() or PurePosixPath(info).stem.partition("-")[0]
    return InstalledPackage(
        name=canonicalize_name(name),
        version=fields.get("version", "").strip(),
        requires=tuple(fields.get("requires_dist", ())),
        info=info,
    )


def parse_record(text: str) -> list[RecordEntry]:
    """Read the text of a RECORD. Raises csv.Error if it is no table."""
    entries = []
    for path, *rest in filter(None, csv.reader(io.StringIO(text))):
        entries.append(RecordEntry(path.replace("\\", "/"), rest[0] if rest else ""))
    return entries


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _in_our_locale(path: str) -> str:
    """Respell a path from another Python, which may decode file names otherwise than this one does."""
    return os.fsdecode(path.encode("utf-8", errors="surrogateescape"))
