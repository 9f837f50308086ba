"""Packing a container image: its installed packages, its ready wheels and its ROCm tree."""

from __future__ import annotations

import filecmp
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.matrix.platforms import marker_environment
from rocm_matrix.pack.image import Image, absolute, created_container
from rocm_matrix.pack.installed import File, prefix_of
from rocm_matrix.pack.packing import Packer, PackPlan, PackResult, member_paths
from rocm_matrix.util.errors import UsageError

_MOST_FOLDERS_NAMED = 10
_NOT_ON_WINDOWS = re.compile(r'[\\:*?"<>|]|[. ](?:/|$)|(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)', re.IGNORECASE)


class ImageRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What to take from which image. Paths are those inside the image."""

    image: str
    engine: str | None = None
    env: str | None = None
    wheels: tuple[str, ...] = ()
    rocm: str | None = None


def pack_image(request: ImageRequest, named: Sequence[str], out: Path, catalog: Catalog) -> PackResult:
    """Pack and copy what the request names into the folder `out`. The image is read, and never run."""
    if request.rocm and (out / "rocm").exists():
        raise UsageError(f"--copy-rocm: {out / 'rocm'} is there already. Remove it, or choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    with (
        created_container(request.image, request.engine) as container,
        tempfile.TemporaryDirectory(prefix=".pack-", dir=out) as staging,
    ):
        image = Image(container, Path(staging))
        packer = Packer(image, named, catalog)
        ready = _find_ready_wheels(image, request.wheels)
        plan = PackPlan()
        if named or not ready:
            plan = _plan(image, packer, request)
        for wheel in plan.wheels:
            if wheel.filename in ready:
                advice = "Leave its package out of the names."
                raise UsageError(f"{wheel.filename} would be both copied and packed. {advice}")

        wanted = {*ready.values(), *member_paths(plan)}
        tree = None
        if request.rocm:
            tree = TreeCopy(image, request.rocm, Path(staging, "rocm"))
            image.fetch([*wanted, *tree.hard_links], packer.set_folders(plan), tree.root)
            tree.make()
        else:
            image.fetch(wanted, packer.set_folders(plan))

        copied = [_copy_wheel(image, path, out / name) for name, path in ready.items()]
        result = packer.write(plan, out)
        notes = list(result.notes)
        if tree:
            copied.append(tree.destination.rename(out / "rocm"))
            for path in tree.left_out:
                notes.append(f"{path} was left out: it leads out of the tree, or cannot be made here")
        return replace(result, copied=tuple(copied), notes=tuple(notes))


def _find_ready_wheels(image: Image, places: Sequence[str]) -> dict[str, str]:
    """Find the wheel files at or under these places, by file name."""
    ready: dict[str, str] = {}
    for place in places:
        as_folder = (image.resolve(place) or place).rstrip("/") + "/"
        as_file = posixpath.join(image.resolve(posixpath.dirname(absolute(place))), posixpath.basename(place))
        paths = [path for path in image.wheel_files if path == as_file or path.startswith(as_folder)]
        if not paths:
            raise UsageError(f"--copy-wheels: {image.name} has no wheel at {place}. {_where_wheels_are(image)}")
        for path in paths:
            first = ready.setdefault(posixpath.basename(path), path)
            if first != path:
                raise UsageError(f"--copy-wheels: {first} and {path} have one name. Name the folder of just one.")
    return ready


def _where_wheels_are(image: Image) -> str:
    folders = sorted({posixpath.dirname(path) for path in image.wheel_files})
    if not folders:
        return "It holds no wheel files at all."
    return f"There are wheels in: {', '.join(folders[:_MOST_FOLDERS_NAMED])}."


def _copy_wheel(image: Image, path: str, target: Path) -> Path:
    file = image.find(path)
    if not file:
        raise UsageError(f"--copy-wheels: {path} is a link to nothing in the image. Name the wheel's real place.")
    if target.exists() and not filecmp.cmp(file.path, target, shallow=False):
        raise UsageError(f"--copy-wheels: another {target} is there already. Move it, or choose another --out.")
    partial = shutil.copyfile(file.path, file.path.with_suffix(".ready"))
    return partial.replace(target)


def _plan(image: Image, packer: Packer, request: ImageRequest) -> PackPlan:
    infos_by_site: dict[str, list[str]] = {}
    for info in sorted(image.info_folders):
        site = posixpath.dirname(info)
        if site.endswith(("/site-packages", "/dist-packages")):
            infos_by_site.setdefault(site, []).append(info)
    wanted = canonicalize_name(packer.named[0]) if packer.named else "torch"
    sites = [site for site, infos in infos_by_site.items() if wanted in map(_package_name, infos)]
    if not sites and request.rocm and not packer.named:
        return PackPlan(notes=[f"{image.name} has no torch to pack"])
    if not sites:
        raise UsageError(f"{wanted} is not installed in {image.name}. Try --copy-wheels. {_where_wheels_are(image)}")

    site = _choose_site(image, sites, request.env, wanted)
    # Some systems keep compiled packages in lib64 and the others in lib.
    spellings = (site, site.replace("/lib64/", "/lib/"), site.replace("/lib/", "/lib64/"))
    infos = []
    for spelling in dict.fromkeys(spellings):
        infos += infos_by_site.get(spelling, [])
    python = re.search(r"/python(\d\.\d+)", site)
    markers = marker_environment("linux", python[1] if python else None)
    return packer.plan(infos, markers, f"{site} of {image.name}")


def _package_name(info_folder: str) -> str:
    stem = posixpath.basename(info_folder).removesuffix(".egg-info")
    return canonicalize_name(stem.partition("-")[0])


def _choose_site(image: Image, sites: list[str], env: str | None, wanted: str) -> str:
    """Choose the one that was named, or the only one, or the one whose Python comes first on the image's PATH."""
    if env:
        prefixes = [env]
    elif len(sites) == 1:
        return sites[0]
    else:
        prefixes = [posixpath.dirname(folder.rstrip("/")) for folder in image.container.search_path()]
    for prefix in prefixes:
        real_prefix = image.resolve(prefix).rstrip("/")
        matching = [site for site in sites if real_prefix in (site, prefix_of(site))]
        if len(matching) == 1:
            return matching[0]
        if matching:
            break
    raise UsageError(f"{image.name} has {wanted} in {', '.join(sites)}. Name one with --image-env.")


class TreeCopy:
    """The copy of one folder. Fetch `root` and `hard_links` from the image, then call `make`."""

    def __init__(self, image: Image, folder: str, destination: Path) -> None:
        self.root = (image.resolve(folder) or folder).rstrip("/") + "/"
        self.destination = destination.resolve()
        self.hard_links = [path for path in image.hard_links if path.startswith(self.root)]
        self.left_out: list[str] = []
        self._image = image
        self._file_count = 0

    def make(self) -> None:
        """Make the files, and then the symbolic links, so that nothing is written through a link."""
        for path, file in self._image.stored_under(self.root).items():
            self._add_file(path, file)
        for path in self.hard_links:
            self._add_copy_of_target(path)
        if self._file_count == 0:
            raise UsageError(f"--copy-rocm: {self._image.name} has no files in {self.root}. Name ROCm's folder.")
        for path in self._image.symlinks:
            if path.startswith(self.root):
                self._add_symlink(path)

    def _add_file(self, path: str, file: File) -> None:
        place = self._prepare_place(path)
        if place is None:
            return
        try:
            os.link(file.path, place)
        except OSError:  # Not every file system has hard links.
            shutil.copyfile(file.path, place)
        place.chmod(0o755 if file.executable else 0o644)
        self._file_count += 1

    def _add_copy_of_target(self, link: str) -> None:
        file = self._image.find(link)
        if file:
            self._add_file(link, file)
        else:
            self.left_out.append(link)

    def _add_symlink(self, path: str) -> None:
        real_path = self._image.resolve(path)
        stays_in_tree = f"{real_path}/".startswith(self.root)
        target = self._place_of(real_path) if stays_in_tree else None
        if target is None or not target.exists():
            self.left_out.append(path)
            return
        place = self._prepare_place(path)
        if place is None:
            return
        try:
            place.symlink_to(os.path.relpath(target, place.parent), target.is_dir())
        except OSError:  # Windows keeps symbolic links for privileged users.
            self._add_copy_of_target(path)

    def _place_of(self, path: str) -> Path | None:
        """Give the place of an entry in the copy. None if this host cannot have such a name."""
        relative = path[len(self.root) :]
        if os.name == "nt" and _NOT_ON_WINDOWS.search(relative):
            return None
        return self.destination / relative

    def _prepare_place(self, path: str) -> Path | None:
        """Make the folder of an entry and give its place, or note that the entry is left out."""
        place = self._place_of(path)
        # A file system that ignores case can make one entry the parent or the twin of another.
        if place and place.parent.resolve() == place.parent and not os.path.lexists(place):
            try:
                place.parent.mkdir(parents=True, exist_ok=True)
                return place
            except (FileExistsError, NotADirectoryError):
                pass
        self.left_out.append(path)
        return None
