"""Publicly reported bugs of builds, from known-bugs.toml: which ones a build has, and which one a failure resembles.

They only advise. No status depends on them, and no check is left out because of one.
"""

from __future__ import annotations

import datetime
import functools
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rocm_matrix.matrix.catalog import Table, read_facts
from rocm_matrix.matrix.cell import is_amd
from rocm_matrix.matrix.versions import full_name, parse_release, read_tag, satisfies, series, within
from rocm_matrix.results.check_id import CheckId
from rocm_matrix.results.types import BugLink, Check, Diagnosis


class BuildFacts(NamedTuple):
    """What is known of a build and of where it runs. None is unknown, and rules no bug out."""

    gfx: str | None
    #: `linux` or `windows`.
    os: str | None
    #: The ROCm release, such as `7.14.1`. The tag of `torch` stands in for it.
    release: str | None = None
    #: torch's whole version, such as `2.12.0+rocm7.14.1`.
    torch: str | None = None

    @property
    def rocm(self) -> str | None:
        """The ROCm release with all three numbers, if either field names one."""
        release = parse_release(self.release or "") or read_tag(self.torch or "").release
        return full_name(release) if release else None

    @property
    def date(self) -> datetime.date | None:
        """The day of a nightly build."""
        tag = read_tag(self.torch or "")
        return tag.date if tag.stage == "nightly" else None


class BuildRange(Table, frozen=True):
    """Some builds that have a bug. known-bugs.toml explains the keys."""

    releases: str = ""
    torch: str = ""
    nightlies: tuple[datetime.date, datetime.date] | None = None

    def holds(self, build: BuildFacts) -> bool:
        """Return whether a build is one of these. Its release must be known, but its torch need not be."""
        if self.releases and not (build.rocm and within(build.rocm, self.releases)):
            return False
        if self.torch and build.torch and not satisfies(series(build.torch), self.torch):
            return False
        if self.nightlies is None:
            return True
        first, last = self.nightlies
        return build.date is not None and first <= build.date <= last


class KnownBug(Table, frozen=True, kw_only=True):
    """One entry of known-bugs.toml, which explains the keys."""

    id: str = ""
    summary: str
    builds: tuple[BuildRange, ...]
    targets: tuple[str, ...] = ("*",)
    os: Literal["linux", "windows"] | None = None
    spoils: Literal["ordinary", "extreme"]
    checks: tuple[str, ...]
    kinds: tuple[str, ...]
    phrases: tuple[str, ...] = ()
    last_good: str = ""
    cured_in: str = ""
    workaround: str = ""
    sources: tuple[str, ...]

    @property
    def link(self) -> BugLink:
        return BugLink(id=self.id, summary=self.summary, url=self.sources[0])

    @property
    def advice(self) -> str:
        """What helped those who reported it. It is empty if nothing is known to."""
        sentences = []
        if self.last_good:
            sentences.append(f"Go back to {self.last_good}.")
        if self.cured_in:
            sentences.append(f"{'Or move' if sentences else 'Move'} on to {self.cured_in} or later.")
        if self.workaround:
            sentences.append(f"To stay on this build: {self.workaround}" if sentences else self.workaround)
        return " ".join(sentences)

    def affects(self, check: str) -> bool:
        """Return whether it can make a check fail, such as `limits[linalg-float64]`."""
        name = str(CheckId.parse(check).on_gpu(None))
        return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in self.checks)

    def fits_host(self, build: BuildFacts) -> bool:
        """Return whether neither the target nor the OS rules it out."""
        if self.os and build.os and self.os != build.os:
            return False
        return build.gfx is None or (is_amd(build.gfx) and any(fnmatchcase(build.gfx, each) for each in self.targets))

    def is_in(self, build: BuildFacts) -> bool:
        """Return whether it was reported of such a build, on such a host."""
        return self.fits_host(build) and any(builds.holds(build) for builds in self.builds)


class _File(Table, frozen=True):
    bugs: dict[str, KnownBug]


@functools.cache
def load_known_bugs() -> tuple[KnownBug, ...]:
    return tuple(replace(bug, id=name) for name, bug in read_facts("known-bugs", _File).bugs.items())


def bugs_of(build: BuildFacts) -> list[KnownBug]:
    """Return a build's known bugs. This needs no download: a release, or torch's version from a lock, is enough."""
    return [bug for bug in load_known_bugs() if bug.is_in(build)]


def is_known_bad(build: BuildFacts) -> bool:
    """Return whether a build is reported to spoil ordinary work, so that other builds should be tried first."""
    return any(bug.spoils == "ordinary" for bug in bugs_of(build))


def with_known_bug(check: Check, build: BuildFacts) -> Check:
    """Return a diagnosed check with the link and the advice of the build's bug that makes it fail in this way."""
    is_about_the_wheels = check.status in ("failed", "warning") and check.warning_reason != "host-fault"
    if check.diagnosis is None or check.diagnosis.known_bug or not is_about_the_wheels:
        return check
    kinds = {cause.kind for cause in (check.diagnosis, *check.alternatives)}
    for bug in bugs_of(build):
        if bug.affects(check.name) and not kinds.isdisjoint(bug.kinds):
            return replace(check, diagnosis=_led_by(bug, check.diagnosis))
    return check


def with_known_bug_of_log(diagnosis: Diagnosis, build: BuildFacts, phrases: Collection[str]) -> Diagnosis:
    """Return a log's diagnosis with the bug that the log resembles. `phrases` are those that the log holds.

    If the log does not show the build, a bug that prints the same is only mentioned, after the usual fix.
    """
    of_kind = [bug for bug in load_known_bugs() if diagnosis.kind in bug.kinds and bug.fits_host(build)]
    printing_the_same = [bug for bug in of_kind if any(phrase in phrases for phrase in bug.phrases)]
    without_phrases = [bug for bug in of_kind if not bug.phrases and bug.spoils == "ordinary" and build.gfx]
    for bug in printing_the_same + without_phrases:
        if bug.is_in(build):
            return _led_by(bug, diagnosis)
    if printing_the_same and build.rocm is None:
        bug = printing_the_same[0]
        fix = f"{diagnosis.fix} If the known bug fits your build: {bug.advice}" if bug.advice else diagnosis.fix
        return replace(diagnosis, fix=fix, known_bug=bug.link)
    return diagnosis


def _led_by(bug: KnownBug, diagnosis: Diagnosis) -> Diagnosis:
    fix = f"{bug.advice} If that is not it: {diagnosis.fix}" if bug.advice else diagnosis.fix
    return replace(diagnosis, fix=fix, known_bug=bug.link)
