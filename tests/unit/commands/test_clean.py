import errno
import os
from pathlib import Path

import pytest

from rocm_matrix.cli.main import main
from rocm_matrix.commands.clean import prune
from support.hosts import put

VENV = "venvs/0123abcd-0"


def test_files_that_stay_are_named_and_are_no_success(monkeypatch, capsys):
    held = put("cache", f"{VENV}/torch/held.dll", "12345")
    other = put("cache", f"{VENV}/torch/other.py", "123")
    unlink = Path.unlink

    def refuse_one(path, **options):
        if path.name == held.name:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", refuse_one)
    assert main(["clean"]) == 3
    output = capsys.readouterr()
    assert "held.dll: Permission denied" in output.err
    assert not other.exists()
    assert prune(Path("cache"), 0, with_recent_runs=False, dry_run=False).left_size == 5


def test_read_only_files_and_folders_are_removed():
    file = put("cache", f"{VENV}/locked/file", "123")
    file.chmod(0o444)
    file.parent.chmod(0o555)
    pruned = prune(Path("cache"), 0, with_recent_runs=False, dry_run=False)
    assert pruned.size == 3
    assert not Path("cache", VENV).exists()


@pytest.mark.skipif(os.name == "nt", reason="symbolic links need a privilege on Windows")
def test_a_link_is_removed_and_not_followed():
    outside = put("outside", "file", "mine")
    put("cache", f"{VENV}/pyvenv.cfg")
    Path("cache", VENV, "link").symlink_to(outside.parent.absolute())
    prune(Path("cache"), 0, with_recent_runs=False, dry_run=False)
    assert not Path("cache", VENV).exists()
    assert outside.exists()
