"""A cell's own copy of the project's sources.

Build tools write beside the sources, and reuse what they find there. In a shared folder, one cell would therefore
load what was compiled for another cell's torch.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from rocm_matrix.cell.project.version import ask_git
from rocm_matrix.results.storage import PLAN
from rocm_matrix.util.text import decode

_COMPILED_LANGUAGES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx", ".rs")
_BUILD_FILES = ("pyproject.toml", "setup.py", "CMakeLists.txt", "meson.build", "Makefile")
_BINARIES = (".so", ".pyd", ".o")
#: A folder with one of these is an environment, a cache, a build tree or a run's output.
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt", "build.ninja", PLAN)
_LEFTOVER = re.compile(r".*(?:/__pycache__|\.egg-info|/build/(?:lib|(?:lib|temp|bdist)\.[^/]+))")
#: A larger file, such as a model's weights, is linked.
_LARGEST_COPIED_BYTES = 16 << 20


def has_compiled_sources(folder: Path, ignored: Collection[Path]) -> bool:
    """Return whether a folder is a project with code for a compiler."""
    if not any((folder / name).is_file() for name in _BUILD_FILES):
        return False
    hidden = set(folder.glob(".*"))
    return any(path.suffix in _COMPILED_LANGUAGES for path in _walk(folder, {*ignored, *hidden}))


class SourceCopy:
    """Copies of some folders, each with the rest of its git checkout. What lies beside them is linked."""

    def __init__(self, folders: Sequence[Path], target: Path) -> None:
        checkouts = {_checkout_of(folder) for folder in folders}
        self._trees = [tree for tree in checkouts if checkouts.isdisjoint(tree.parents)]
        self._top = Path(os.path.commonpath([tree.parent for tree in self._trees]))
        self._target = target

    def place_of(self, path: Path) -> Path:
        """Return where a path is in the copy. One that was not copied stays as it is."""
        if any(path.is_relative_to(tree) for tree in self._trees):
            return self._target / path.relative_to(self._top)
        return path

    def make(self, ignored: Collection[Path], *, with_binaries: bool) -> None:
        """Copy the files, without what earlier builds left. A binary that git tracks always counts as a source."""
        for tree in self._trees:
            listed = ask_git(tree, "ls-files", "-z", "--recurse-submodules") or ""
            tracked = {tree / name for name in listed.split("\0")}
            self.place_of(tree).mkdir(parents=True, exist_ok=True)
            for path in _walk(tree, ignored):
                if with_binaries or path.suffix not in _BINARIES or path in tracked:
                    self._copy(path)
        self._link_surroundings()

    def times(self) -> dict[Path, int]:
        """Return when each file of the copy was last written."""
        paths = (path for tree in self._trees for path in _walk(self.place_of(tree), ()))
        return {path: path.lstat().st_mtime_ns for path in paths if path.is_file()}

    def _copy(self, path: Path) -> None:
        copy = self.place_of(path)
        if path.name == ".git":  # Versions are often made from the history.
            copy.write_bytes(b"gitdir: " + os.fsencode(_git_folder(path)))
        elif path.is_symlink():
            self._link(path, self.place_of(Path(os.path.realpath(path))))
        elif path.is_dir():
            copy.mkdir()
        elif path.is_file() and os.access(path, os.R_OK):
            if path.stat().st_size > _LARGEST_COPIED_BYTES:
                self._link(path, path)
            else:
                shutil.copy2(path, copy)

    def _link(self, path: Path, destination: Path) -> None:
        try:
            self.place_of(path).symlink_to(destination, target_is_directory=path.is_dir())
        except OSError:  # Windows lets few users make links.
            copy = shutil.copytree if path.is_dir() else shutil.copy2
            copy(path, self.place_of(path))

    def _link_surroundings(self) -> None:
        """Keep paths such as `../data` working."""
        parents = {parent for tree in self._trees for parent in tree.parents if parent.is_relative_to(self._top)}
        for parent in parents:
            with contextlib.suppress(OSError):
                for neighbour in parent.iterdir():
                    link = self._target / neighbour.relative_to(self._top)
                    if not os.path.lexists(link):
                        link.symlink_to(neighbour, target_is_directory=neighbour.is_dir())


def _checkout_of(folder: Path) -> Path:
    """Return the top of the git checkout that tracks a folder's files, or else the folder."""
    top = ask_git(folder, "rev-parse", "--show-toplevel")
    if top and ask_git(folder, "ls-files") and folder.is_relative_to(Path(top).resolve()):
        return Path(top).resolve()
    return folder


def _git_folder(dot_git: Path) -> Path:
    """Follow the `.git` file of a submodule or a worktree."""
    if dot_git.is_dir():
        return dot_git
    return dot_git.parent / decode(dot_git.read_bytes()).removeprefix("gitdir:").strip()


def _walk(tree: Path, ignored: Collection[Path]) -> Iterator[Path]:
    """Yield a tree's files, links and folders, each folder before what it holds. `.git` is not entered."""
    for parent, folders, files in os.walk(tree):
        kept = [name for name in folders if not _is_generated(Path(parent, name), ignored)]
        folders[:] = [name for name in kept if name != ".git"]
        for name in (*kept, *files):
            yield Path(parent, name)


def _is_generated(folder: Path, ignored: Collection[Path]) -> bool:
    if folder in ignored or _LEFTOVER.fullmatch(folder.as_posix()):
        return True
    return any(os.path.lexists(folder / mark) for mark in _MARKS)
