"""Turning installed packages back into wheels, from an environment or from a container image."""

from __future__ import annotations

import filecmp
import posixpath
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.pack.disk import Disk
from rocm_matrix.pack.engine import created
from rocm_matrix.pack.image import Image, Tree, absolute
from rocm_matrix.pack.installed import Files, Refused, choose, prefix_of, python_markers, read_installed
from rocm_matrix.pack.plan import Plan, plan_wheel
from rocm_matrix.pack.write import Packed, write_wheels
from rocm_matrix.wheels.environment import Environment

__all__ = ["ImageRequest", "Outcome", "pack_environment", "pack_image"]
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "platform_machine": "x86_64"}


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    packed: tuple[Packed, ...] = ()
    #: Ready wheels, and the ROCm tree.
    copied: tuple[Path, ...] = ()
    #: Files in the folders of the wheel set that no packed wheel lists.
    added: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class ImageRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Paths are those inside the image."""

    image: str
    engine: str | None = None
    env: str | None = None
    wheels: tuple[str, ...] = ()
    rocm: str | None = None


def pack_environment(environment: Environment, named: Sequence[str], out: Path, catalog: Catalog) -> Outcome:
    disk = Disk()
    infos = [
        posixpath.normpath(info.absolute().as_posix())
        for folder in environment.search_path
        for pattern in ("*.dist-info", "*.egg-info")
        for info in sorted(folder.glob(pattern))
    ]
    where = f"the environment of {environment.interpreter}"
    plans, notes = _plan(disk, infos, named, python_markers(environment.python), catalog, where)
    return _write(disk, plans, notes, named, out, catalog)


def pack_image(request: ImageRequest, named: Sequence[str], out: Path, catalog: Catalog) -> Outcome:
    if request.rocm and (out / "rocm").exists():
        raise UsageError(f"--copy-rocm: {out / 'rocm'} is there already. Remove it, or choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    with (
        created(request.image, request.engine) as container,
        tempfile.TemporaryDirectory(prefix=".pack-", dir=out) as staging,
    ):
        image = Image(container, Path(staging))
        ready = _ready_wheels(image, request.wheels)
        plans, notes = _plan_image(image, request, named, catalog) if named or not ready else ([], [])
        if twice := set(ready) & {plan.filename for plan in plans}:
            raise UsageError(f"{min(twice)} would be both copied and packed. Leave its package out of the names.")
        tree = Tree(image.resolve(request.rocm) or request.rocm, Path(staging, "rocm")) if request.rocm else None
        paths = [*ready.values(), *(member.path for plan in plans for member in plan.members)]
        image.fetch(paths, _folders(plans, catalog), tree)
        copied = [_copy(image, path, out / name) for name, path in ready.items()]
        outcome = _write(image, plans, notes, named, out, catalog)
        if tree:
            copied.append(tree.copy.rename(out / "rocm"))
            notes += [
                f"{path} was left out: it leads out of the tree, or cannot be made here" for path in tree.left_out
            ]
        return replace(outcome, copied=tuple(copied), notes=tuple(notes))


def _ready_wheels(image: Image, places: Sequence[str]) -> dict[str, str]:
    """By file name."""
    ready: dict[str, str] = {}
    for place in places:
        folder = image.resolve(place) or place
        itself = posixpath.join(image.resolve(posixpath.dirname(absolute(place))), posixpath.basename(place))
        found = [path for path in image.ready if path == itself or path.startswith(folder.rstrip("/") + "/")]
        if not found:
            raise UsageError(f"--copy-wheels: {image.container.image} has no wheel at {place}. {_elsewhere(image)}")
        for path in found:
            if (other := ready.setdefault(posixpath.basename(path), path)) != path:
                raise UsageError(f"--copy-wheels: {other} and {path} have one name. Name the folder of just one.")
    return ready


def _elsewhere(image: Image) -> str:
    folders = sorted({posixpath.dirname(path) for path in image.ready})
    return f"There are wheels in: {', '.join(folders[:10])}." if folders else "It holds no wheel files at all."


def _copy(image: Image, path: str, target: Path) -> Path:
    if not (file := image.find(path)):
        raise UsageError(f"--copy-wheels: {path} is a link to nothing in the image. Name the wheel's real place.")
    if target.exists() and not filecmp.cmp(file.path, target, shallow=False):
        raise UsageError(f"--copy-wheels: another {target} is there already. Move it, or choose another --out.")
    return shutil.copyfile(file.path, file.path.with_suffix(".ready")).replace(target)


def _plan_image(
    image: Image, request: ImageRequest, named: Sequence[str], catalog: Catalog
) -> tuple[list[Plan], list[str]]:
    sites: dict[str, list[str]] = {}
    for info in sorted(image.infos):
        if (site := posixpath.dirname(info)).endswith(("/site-packages", "/dist-packages")):
            sites.setdefault(site, []).append(info)
    wanted = canonicalize_name(named[0]) if named else "torch"
    holding = [
        site
        for site, infos in sites.items()
        if any(canonicalize_name(re.split(r"-|\.egg-info", posixpath.basename(info))[0]) == wanted for info in infos)
    ]
    if not holding and request.rocm and not named:
        return [], [f"{request.image} has no torch to pack"]
    if not holding:
        raise UsageError(f"{wanted} is not installed in {request.image}. Try --copy-wheels. {_elsewhere(image)}")
    site = _choose_site(image, holding, request.env, wanted)
    # Some systems keep compiled packages in lib64 and the others in lib.
    twins = (site, site.replace("/lib64/", "/lib/"), site.replace("/lib/", "/lib64/"))
    infos = [info for twin in dict.fromkeys(twins) for info in sites.get(twin, ())]
    python = re.search(r"/python(\d\.\d+)", site)
    markers = _LINUX | (python_markers(python[1]) if python else {})
    return _plan(image, infos, named, markers, catalog, f"{site} of {request.image}")


def _choose_site(image: Image, holding: list[str], env: str | None, wanted: str) -> str:
    """The one that was named, or the only one, or the one whose Python comes first on the image's PATH."""
    if not env and len(holding) == 1:
        return holding[0]
    for place in [env] if env else [posixpath.dirname(each.rstrip("/")) for each in image.container.search_path()]:
        real = image.resolve(place).rstrip("/")
        if len(chosen := [site for site in holding if real in (site, prefix_of(site))]) == 1:
            return chosen[0]
        if chosen:
            break
    raise UsageError(f"{image.container.image} has {wanted} in {', '.join(holding)}. Name one with --image-env.")


def _plan(
    files: Files, infos: list[str], named: Sequence[str], markers: Mapping[str, str], catalog: Catalog, where: str
) -> tuple[list[Plan], list[str]]:
    chosen, notes = choose(read_installed(files, infos), named, markers, catalog, where)
    plans = []
    for package in chosen:
        try:
            plans.append(plan_wheel(files, package))
        except Refused as refusal:
            notes.append(_excuse(refusal, package.name, named, catalog))
    return plans, notes


def _excuse(refusal: Refused, name: str, named: Sequence[str], catalog: Catalog) -> str:
    """An ordinary dependency can be had from an index. Any other refusal stands."""
    if named or catalog.is_channel_package(name):
        raise refusal
    return f"{name} was left out, and must come from an index. {refusal}"


def _write(
    files: Files, plans: list[Plan], notes: list[str], named: Sequence[str], out: Path, catalog: Catalog
) -> Outcome:
    jobs = []
    for plan in plans:
        try:
            found = {each.path: file for each in plan.members if (file := files.find(each.path, plan.package.site))}
            jobs.append((plan, found))
        except Refused as refusal:
            notes.append(_excuse(refusal, plan.package.name, named, catalog))
    listed = {member.path for plan in plans for member in plan.members}
    present = (path for folder in _folders(plans, catalog) for path in files.under(folder))
    added = sorted(path for path in present if path not in listed and not path.endswith(".pyc"))
    out.mkdir(parents=True, exist_ok=True)
    return Outcome(packed=tuple(write_wheels(jobs, out)), added=tuple(added), notes=tuple(notes))


def _folders(plans: list[Plan], catalog: Catalog) -> set[str]:
    """Those of the wheel set, where people put kernel files and libraries by hand."""
    return {
        f"{plan.package.site}/{top}"
        for plan in plans
        if catalog.is_channel_package(plan.package.name)
        for top in {member.name.partition("/")[0] for member in plan.members}
        if top.isidentifier()
    }
