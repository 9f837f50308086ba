"""Planning and writing the wheels of the chosen packages, and doing that for an environment on this host."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.platforms import host_os, marker_environment
from rocm_matrix.pack.installed import (
    CannotPack,
    File,
    FileSystem,
    WheelPlan,
    choose_packages,
    plan_wheel,
    prefix_of,
    read_installed,
)
from rocm_matrix.pack.write import PackedWheel, WheelContent, write_wheels
from rocm_matrix.wheels.installed import Environment, packages_in


class PackResult(msgspec.Struct, frozen=True, kw_only=True):
    """What `pack` wrote, and what it has to say about it."""

    packed: tuple[PackedWheel, ...] = ()
    #: Ready wheels, and the ROCm tree.
    copied: tuple[Path, ...] = ()
    #: Files in the folders of the wheel set that no packed wheel lists.
    unlisted: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class PackPlan(NamedTuple):
    wheels: Sequence[WheelPlan] = ()
    notes: Sequence[str] = ()


class Packer(NamedTuple):
    """Packs the packages in `named` or, if there are none, the wheel set with all that it requires."""

    files: FileSystem
    named: Sequence[str]
    catalog: Catalog

    def plan(self, info_folders: list[str], markers: Mapping[str, str], where: str) -> PackPlan:
        """Choose among the installed packages, and plan a wheel for each. `where` names the environment."""
        installed = read_installed(self.files, info_folders)
        chosen, notes = choose_packages(installed, self.named, markers, self.catalog, where)
        wheels = []
        for package in chosen:
            try:
                wheels.append(plan_wheel(self.files, package))
            except CannotPack as refusal:
                notes.append(self._leave_out(package.name, refusal))
        return PackPlan(wheels, notes)

    def write(self, plan: PackPlan, out: Path) -> PackResult:
        """Write the planned wheels."""
        notes = list(plan.notes)
        contents = []
        for wheel in plan.wheels:
            try:
                contents.append(self._find_content(wheel))
            except CannotPack as refusal:
                notes.append(self._leave_out(wheel.package.name, refusal))
        unlisted = self._unlisted_files(plan)
        out.mkdir(parents=True, exist_ok=True)
        return PackResult(packed=tuple(write_wheels(contents, out)), unlisted=tuple(unlisted), notes=tuple(notes))

    def set_folders(self, plan: PackPlan) -> set[str]:
        """List the top folders of the wheel set, where people put kernel files and libraries by hand."""
        folders: set[str] = set()
        for wheel in plan.wheels:
            if self.catalog.is_channel_package(wheel.package.name):
                top_names = {member.name.partition("/")[0] for member in wheel.members}
                folders.update(f"{wheel.package.site}/{name}" for name in top_names if name.isidentifier())
        return folders

    def _find_content(self, wheel: WheelPlan) -> WheelContent:
        found = {}
        for member in wheel.members:
            file = self.files.find(member.path, wheel.package.site)
            if file:
                found[member.path] = file
        return WheelContent(wheel, found)

    def _unlisted_files(self, plan: PackPlan) -> list[str]:
        present: set[str] = set()
        for folder in self.set_folders(plan):
            present.update(self.files.under(folder))
        return sorted(path for path in present - member_paths(plan) if not path.endswith(".pyc"))

    def _leave_out(self, name: str, refusal: CannotPack) -> str:
        """Give the note for an ordinary dependency, which an index can supply. Any other refusal is raised."""
        if self.named or self.catalog.is_channel_package(name):
            raise refusal
        return f"{name} was left out, and must come from an index. {refusal}"


def member_paths(plan: PackPlan) -> set[str]:
    """List the installed paths of every file that the plan packs."""
    paths: set[str] = set()
    for wheel in plan.wheels:
        paths.update(member.path for member in wheel.members)
    return paths


def pack_environment(environment: Environment, named: Sequence[str], out: Path, catalog: Catalog) -> PackResult:
    """Pack packages of an environment on this host into the folder `out`."""
    info_folders = [posixpath.normpath(package.info) for package in packages_in(environment.search_path)]
    packer = Packer(Disk(), named, catalog)
    markers = marker_environment(host_os(), environment.python)
    plan = packer.plan(info_folders, markers, f"the environment of {environment.interpreter}")
    return packer.write(plan, out)


class Disk:
    """This host's disk, as a `FileSystem`."""

    def __init__(self) -> None:
        self._allowed_by_site: dict[str, tuple[str, ...]] = {}

    def find(self, path: str, site: str) -> File | None:
        real_path = os.path.realpath(path)
        if not real_path.startswith(self._allowed_folders(site)):
            raise CannotPack(
                f"{path} is a link to {real_path}, outside its environment. "
                "Replace it with a copy, or reinstall the package without symbolic links."
            )
        try:
            mode = Path(real_path).stat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(mode):
            return None
        return File(Path(real_path), executable=bool(mode & 0o111))

    def under(self, folder: str) -> Iterator[str]:
        for subfolder, _, names in os.walk(folder):
            for name in names:
                yield Path(subfolder, name).as_posix()

    def _allowed_folders(self, site: str) -> tuple[str, ...]:
        """Give the real paths of `site` and of its environment, each ending in a separator."""
        if site not in self._allowed_by_site:
            real_paths = [os.path.realpath(f"{folder}/") for folder in (site, prefix_of(site))]
            self._allowed_by_site[site] = tuple(path.rstrip(os.sep) + os.sep for path in real_paths)
        return self._allowed_by_site[site]
