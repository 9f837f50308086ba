"""The packages of a wheel set, as an installer would see them on the cell's platform."""

from __future__ import annotations

from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocm_matrix.audit.coverage import processor_of
from rocm_matrix.audit.package import Package
from rocm_matrix.matrix.catalog import Catalog
from rocm_matrix.versions.markers import applicable_requirements, marker_environment
from rocm_matrix.versions.pairing import COMPANIONS
from rocm_matrix.versions.pins import pins_exactly


class Platform(NamedTuple):
    """What a wheel set is audited for. None of it need be this host's."""

    gfx: str
    os: str
    python: str

    @property
    def is_amd(self) -> bool:
        return self.gfx.startswith("gfx")


class WheelSet(NamedTuple):
    """The packages that come from a channel and have a valid version, by name."""

    packages: dict[str, Package]
    platform: Platform
    catalog: Catalog

    @property
    def gfx(self) -> str:
        """The target, without feature settings."""
        return processor_of(self.platform.gfx)

    @property
    def torch(self) -> Package:
        return self.packages["torch"]

    @property
    def companions(self) -> list[Package]:
        return [self.packages[name] for name in COMPANIONS if name in self.packages]

    def requirements(self, package: Package, extra: str = "") -> dict[str, Requirement]:
        """Give what a package requires on the platform, by name."""
        markers = marker_environment(self.platform.os, self.platform.python)
        requirements = applicable_requirements(package.requires, markers, extra)
        return {canonicalize_name(requirement.name): requirement for requirement in requirements}

    def pins(self, package: Package, other: Package) -> bool:
        """Say whether a package asks for just this version of another."""
        requirement = self.requirements(package).get(other.name)
        return requirement is not None and pins_exactly(requirement.specifier, other.version)
