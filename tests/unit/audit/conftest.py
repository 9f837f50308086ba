import pytest

from rocm_matrix.audit.checks import audit_wheels
from rocm_matrix.audit.set_check import Platform
from rocm_matrix.matrix.catalog import load_catalog
from support.binaries import KERNEL, wheel_of


@pytest.fixture
def wheel(tmp_path):
    """Make a wheel of a name, a version and files."""

    def make(*arguments, **options):
        return wheel_of(tmp_path / "wheels", *arguments, **options)

    return make


@pytest.fixture
def torch(wheel):
    """Make a torch wheel with this main library, and with other files by path."""

    def make(main_library, **other_files):
        return wheel("torch", "2.13.0+rocm10.0.0", {"torch/__init__.py": "", KERNEL: main_library, **other_files})

    return make


@pytest.fixture
def audit(tmp_path):
    """Audit wheels, and give the checks by name."""

    def run(*files, gfx="gfx1151", os="linux"):
        checks = audit_wheels(files, Platform(gfx, os, "3.12"), load_catalog(), tmp_path / "scan-cache")
        for check in checks:
            needs_diagnosis = check.status not in ("passed", "skipped")
            assert bool(check.diagnosis) == needs_diagnosis
        return {check.name: check for check in checks}

    return run
