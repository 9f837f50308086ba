"""The id of a check, and the names of those that the pipeline records itself.

An id has one written form: `gemm`, `gemm[float16]`, `gemm[float16,gpu1]` or `train[gpu1]`.
"""

from __future__ import annotations

import re

import msgspec
from msgspec.structs import replace

_GPU_SUFFIX = re.compile(r"(?:^|,)gpu([0-9]{1,4})$")
HOST = "host"
BUILD = "build"
RESOLVE = "resolve"
DOWNLOAD = "download"
INSTALL = "install"
TAG = "tag"
DEVICE = "device"
#: In order. Nothing is tried after one of these fails, so they cannot be waived, and they alone verify no GPU work.
STAGES = (HOST, BUILD, RESOLVE, DOWNLOAD, INSTALL, TAG, DEVICE)
#: The stages that every passing run of a cell records.
RUN_STAGES = (RESOLVE, INSTALL, TAG, DEVICE)
#: The check that an audit of the installed or downloaded binaries records.
DEVICE_CODE = "device-code"
#: The name of every check that comes from comparing the calls of the user's own program.
SHADOW = "shadow"
#: The name of every check of a package that the user installed beside torch.
ADDON = "addon"
#: The name of every check that comes from the user's own project.
PROJECT = "project"


class CheckId(msgspec.Struct, frozen=True):
    """A check's name, its variant, and the index of its GPU where a cell ran on each GPU in turn."""

    name: str
    variant: str | None = None
    gpu: int | None = None

    @classmethod
    def parse(cls, text: str) -> CheckId:
        """Read the written form. A variant may hold anything, since a project's test names end up in it."""
        name, bracket, rest = text.partition("[")
        if not bracket:
            return cls(name)
        details = rest.removesuffix("]")
        suffix = _GPU_SUFFIX.search(details)
        if suffix is None:
            return cls(name, details)
        variant = details[: suffix.start()]
        return cls(name, variant or None, int(suffix[1]))

    def __str__(self) -> str:
        details = []
        if self.variant is not None:
            details.append(self.variant)
        if self.gpu is not None:
            details.append(f"gpu{self.gpu}")
        if not details:
            return self.name
        return f"{self.name}[{','.join(details)}]"

    def on_gpu(self, gpu: int | None) -> CheckId:
        """Return the id of the same check on one GPU, or on no particular GPU for None."""
        return replace(self, gpu=gpu)

    def covers(self, other: CheckId) -> bool:
        """Say whether this id, as a user typed it, names `other`. Case is ignored, and an omitted part matches all."""
        if self.name.lower() != other.name.lower():
            return False
        if self.variant is not None and self.variant.lower() != (other.variant or "").lower():
            return False
        return self.gpu is None or self.gpu == other.gpu
