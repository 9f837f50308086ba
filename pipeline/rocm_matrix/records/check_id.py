"""The id of a check, and its one written form: `gemm`, `gemm[float16]`, `gemm[float16,gpu1]` or `train[gpu1]`."""

from __future__ import annotations

import re

import msgspec
from msgspec.structs import replace

_GPU_SUFFIX = re.compile(r"(?:^|,)gpu([0-9]{1,4})$")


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
