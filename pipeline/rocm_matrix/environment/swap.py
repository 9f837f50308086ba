"""Exchanging files of an environment for others by renames alone, which need no space and can be reversed."""

from __future__ import annotations

import errno
import os
import posixpath
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from rocm_matrix.environment.inventory import Removal, with_bytecode
from rocm_matrix.util.files import rename_patiently


class Swap(msgspec.Struct, frozen=True, kw_only=True):
    """Paths to take out of an environment, and paths to put in. All are relative to its top folder."""

    #: The folder that holds what comes in, laid out like the environment.
    incoming_folder: str
    #: The folder that receives what goes out, laid out likewise.
    outgoing_folder: str
    outgoing: tuple[str, ...]
    incoming: tuple[str, ...]

    def carry_out(self, top: Path) -> None:
        """Move everything out, and then everything in."""
        for path in self.outgoing:
            kept = top / self.outgoing_folder / path
            kept.parent.mkdir(parents=True, exist_ok=True)
            move(top / path, kept)
        for path in self.incoming:
            rename_patiently(top / self.incoming_folder / path, top / path)

    def roll_back(self, top: Path) -> None:
        """Reverse as much as was carried out. It goes by where the files are, so it can be cut off and repeated."""
        for path in self.incoming:
            origin = top / self.incoming_folder / path
            if not os.path.lexists(origin) and os.path.lexists(top / path):
                rename_patiently(top / path, origin)
        for path in self.outgoing:
            kept = top / self.outgoing_folder / path
            if os.path.lexists(kept):
                move(kept, top / path)

    def is_complete(self, top: Path) -> bool:
        all_out = all(os.path.lexists(top / self.outgoing_folder / path) for path in self.outgoing)
        return all_out and not any(os.path.lexists(top / self.incoming_folder / path) for path in self.incoming)


def plan_swap(
    top: Path,
    removal: Removal,
    incoming_folder: Path,
    outgoing_folder: Path,
    *,
    files: Iterable[str] = (),
    unwanted: Collection[str] = (),
) -> Swap:
    """Plan to take out the packages of `removal` and the `files`, and to put in what `incoming_folder` holds.

    Of that, the `unwanted` paths are left out.
    """
    leaving = with_bytecode(top, {*removal.paths(), *files})
    outgoing = {os.path.normcase(path): path for path in leaving if os.path.lexists(top / path)}
    incoming = []
    pending = [entry.name for entry in incoming_folder.iterdir()]
    while pending:
        path = pending.pop()
        if path in unwanted:
            continue
        is_taken = os.path.lexists(top / path) and os.path.normcase(path) not in outgoing
        both_are_folders = (top / path).is_dir() and _is_real_folder(incoming_folder / path)
        if is_taken and both_are_folders and not removal.is_unclaimed_package_path(path):
            pending += [f"{path}/{entry.name}" for entry in (incoming_folder / path).iterdir()]
            continue
        if is_taken:
            outgoing[os.path.normcase(path)] = path
        incoming.append(path)
    outermost = [path for path in outgoing.values() if not _has_ancestor_in(path, outgoing)]
    return Swap(
        incoming_folder=incoming_folder.relative_to(top).as_posix(),
        outgoing_folder=outgoing_folder.relative_to(top).as_posix(),
        outgoing=tuple(sorted(outermost)),
        incoming=tuple(sorted(incoming)),
    )


def _has_ancestor_in(path: str, paths: dict[str, str]) -> bool:
    folder = posixpath.dirname(path)
    while folder:
        if os.path.normcase(folder) in paths:
            return True
        folder = posixpath.dirname(folder)
    return False


def move(source: Path, target: Path) -> None:
    """Rename a file or folder. A folder that cannot go in one step, or whose target exists, goes entry by entry."""
    if not (_is_real_folder(source) and _is_real_folder(target)):
        try:
            rename_patiently(source, target)
            return
        except OSError as error:
            # A container's overlay file system does not rename a folder that came with the image.
            if error.errno != errno.EXDEV or not _is_real_folder(source):
                raise
        target.mkdir(mode=source.stat().st_mode & 0o7777)
    for entry in list(source.iterdir()):
        move(entry, target / entry.name)
    source.rmdir()


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
