"""Copying a folder of an image to this host under its own names, each of which is checked first."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from rocm_matrix.errors import UsageError
from rocm_matrix.pack.image import Image
from rocm_matrix.pack.installed import File

_NOT_ON_WINDOWS = re.compile(r'[\\:*?"<>|]|[. ](?:/|$)|(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)', re.IGNORECASE)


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
