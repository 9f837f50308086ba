"""A lock: the exact files of one cell."""

from __future__ import annotations

from typing import Literal

import msgspec

from rocm_matrix.util.files import short_digest

#: `set` is the wheel set from the cell's channel. `build` files only serve to build the `rocm` sdist.
Role = Literal["set", "dependency", "build"]


class LockedFile(msgspec.Struct, frozen=True, kw_only=True):
    """One wheel or sdist. `sha256` is known once an index gave it or the file was fetched."""

    name: str
    version: str
    filename: str
    url: str
    role: Role = "set"
    sha256: str | None = None
    size: int | None = None
    #: The page that lists the file, if its link may be signed. A lock on disk holds no signature, so it is read again.
    page: str | None = None


class Lock(msgspec.Struct, frozen=True, kw_only=True):
    """A wheel set and its dependencies, for one OS and Python."""

    schema: int = 1
    cell: str
    #: The ROCm release that was found; None where neither the tag nor the folder names one.
    release: str | None = None
    #: The layout of the source that the set came from.
    layout: str = ""
    #: The day of a nightly build, as YYYY-MM-DD.
    date: str | None = None
    #: Whether a companion was paired by rank, because the catalog lacks the torch series.
    guessed: bool = False
    #: What the `rocm` sdist must be told at build time, on per-family layouts.
    family: str | None = None
    files: tuple[LockedFile, ...] = ()
    #: What the set asks of other packages.
    requirements: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def wheel_set(self) -> tuple[LockedFile, ...]:
        return tuple(file for file in self.files if file.role == "set")

    @property
    def installed(self) -> tuple[LockedFile, ...]:
        """The files that end up in a venv."""
        return tuple(file for file in self.files if file.role != "build")

    @property
    def packages(self) -> dict[str, str]:
        return {file.name: file.version for file in self.installed}

    @property
    def pins(self) -> list[str]:
        """The constraints that hold the wheel set fixed."""
        return [f"{file.name}=={file.version}" for file in self.wheel_set]

    def fits_with(self, other: Lock) -> bool:
        """Say whether two targets' sets can be in one environment: all that they share is the very same file."""
        urls = {file.name: file.url for file in self.wheel_set}
        return self.family == other.family and all(
            urls.get(file.name, file.url) == file.url for file in other.wheel_set
        )

    def joined_with(self, other: Lock) -> Lock:
        """Return this lock with the packages that only the other one has."""
        names = {file.name for file in self.files}
        more = [file for file in other.files if file.name not in names]
        return msgspec.structs.replace(self, files=(*self.files, *more))

    @property
    def build_env(self) -> dict[str, str]:
        """The variables to build the sdist with. Without them it asks the host's GPU, and may pick another family."""
        return {"ROCM_SDK_TARGET_FAMILY": self.family} if self.family else {}

    @property
    def digest(self) -> str:
        """A short name for exactly these files."""
        return short_digest(" ".join(file.sha256 or file.url for file in self.files))

    @property
    def set_digest(self) -> str:
        """A short name for the wheel set. Its dependencies do not count: a newer filelock makes no other set."""
        return short_digest(" ".join(sorted(file.sha256 or file.url for file in self.wheel_set)))

    def has_set_of(self, other: Lock) -> bool:
        """Say whether two locks name the same wheel set. One that was never fetched may be known only by its URLs."""
        if all(file.sha256 for file in (*self.wheel_set, *other.wheel_set)):
            return self.set_digest == other.set_digest
        return {file.url for file in self.wheel_set} == {file.url for file in other.wheel_set}
