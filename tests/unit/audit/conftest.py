import pytest

from rocm_matrix.audit import audit_wheels
from rocm_matrix.matrix.catalog import load_catalog
from support.binaries import wheel_of


@pytest.fixture
def wheel(tmp_path):
    return lambda *arguments, **options: wheel_of(tmp_path / "wheels", *arguments, **options)


@pytest.fixture
def audit(tmp_path):
    """The checks by name."""

    def run(*files, gfx="gfx1151", os="linux"):
        checks = audit_wheels(files, gfx=gfx, os=os, catalog=load_catalog(), scan_cache=tmp_path / "memo")
        assert all(bool(check.diagnosis) == (check.status not in ("passed", "skipped")) for check in checks)
        return {check.name: check for check in checks}

    return run
