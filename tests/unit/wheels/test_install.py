"""What is installed is what was hashed, whatever has happened to the cache."""

import itertools
import os
import sys
from pathlib import Path

import pytest

from rocm_matrix.matrix.platforms import host_os
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.wheels.fetch import fetch
from rocm_matrix.wheels.install import install, install_folders
from rocm_matrix.wheels.select.locking import lock_cell
from support import PYTHON
from support import replica as at
from support import standins as make
from support.channels import cell

CODE = b"answer = 42\n"
UNPACKED = Path("cache/unpacked-by-uv")


def publish(replica, files=None, requires=()):
    torch = make.wheel("torch", "2.12.0+cpu", files or {"torch/__init__.py": CODE}, requires=requires)
    replica.publish(at.PYTORCH.format("cpu"), [torch])
    replica.pages[f"/{at.USER_INDEX}/setuptools/"] = {}  # It is large, and only wanted.


@pytest.fixture
def installed(replica, new_run, tmp_path):
    """Lock the reference cell in a new run, install it into a new folder, and return that."""
    publish(replica)
    numbers = itertools.count()

    def install_anew():
        clients = new_run()
        lock = lock_cell(cell("none", "reference", "cpu", host_os(), PYTHON), clients, print)
        target = tmp_path / f"target-{next(numbers)}"
        completed = install(fetch(lock, clients, print), clients.uv, Path(sys.executable), f"--prefix={target}")
        assert completed.exit_code == 0, completed.output
        return install_folders(Path(sys.executable), [f"--prefix={target}"]).purelib

    return install_anew


def overwrite_unnoticed(path, content):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(CODE + b"answer = 0\n"),
        lambda path: path.write_bytes(b""),
        lambda path: overwrite_unnoticed(path, b"answer = 41"),
        lambda path: path.unlink(),
        lambda path: path.with_name("added.py").write_bytes(CODE),
    ],
    ids=["appended", "truncated", "same size and date", "deleted", "added"],
)
def test_a_changed_unpacked_file_does_not_reach_the_next_install(installed, damage):
    installed()
    (unpacked,) = UNPACKED.rglob("torch/__init__.py")
    damage(unpacked)
    package = installed() / "torch"
    assert [path.name for path in package.iterdir()] == ["__init__.py"]
    assert (package / "__init__.py").read_bytes() == CODE


def test_an_install_under_a_prefix_is_checked_too(replica, new_run, tmp_path):
    publish(replica)
    clients = new_run()
    fetched = fetch(lock_cell(cell("none", "reference", "cpu", host_os(), PYTHON), clients, print), clients, print)
    for prefix in (tmp_path / "first", tmp_path / "second"):
        install(fetched, clients.uv, Path(sys.executable), f"--prefix={prefix}", "--link-mode=copy")
        assert next(prefix.rglob("torch/__init__.py")).read_bytes() == CODE
        next(UNPACKED.rglob("torch/__init__.py")).write_bytes(b"")


def test_any_of_uvs_own_files_may_be_cut(installed):
    installed()
    kinds = {path.suffix or path.name for path in UNPACKED.rglob("*") if path.is_file() and path.stat().st_size}
    assert {"METADATA", "RECORD", "WHEEL", ".msgpack"} <= kinds
    for kind in kinds:
        for path in UNPACKED.rglob(f"*{kind}"):
            if path.is_file():
                os.truncate(path, path.stat().st_size // 2)
        assert (installed() / "torch/__init__.py").read_bytes() == CODE, kind


def test_a_stored_wheel_that_decayed_without_a_trace_is_downloaded_again(installed, new_run, tmp_path):
    clients = new_run()
    lock = lock_cell(cell("none", "reference", "cpu", host_os(), PYTHON), clients, print)
    fetched = fetch(lock, clients, print)
    overwrite_unnoticed(fetched.paths[lock.files[0].url], bytes(60))
    completed = install(fetched, clients.uv, Path(sys.executable), f"--prefix={tmp_path / 'target'}")
    assert completed.exit_code == 0, completed.output
    assert next(Path("target").rglob("torch/__init__.py")).read_bytes() == CODE


def test_a_wheel_without_a_hash_that_was_damaged_on_its_way_is_an_error_and_is_not_kept(replica, new_run, tmp_path):
    name, build = make.wheel("torch", "2.12.0+cpu", {"torch/data": os.urandom(5000)})
    damaged = bytearray(build())
    damaged[1000] ^= 0xFF
    replica.files[f"/{name}"] = bytes(damaged)
    link = f'<a href="{replica.url}/{name.replace("+", "%2B")}">torch</a>'
    replica.pages[f"/{at.PYTORCH.format('cpu')}/torch/"] = {name: link}

    clients = new_run()
    fetched = fetch(lock_cell(cell("none", "reference", "cpu", host_os(), PYTHON), clients, print), clients, print)
    with pytest.raises(NoVerdict, match="damaged at torch/data"):
        install(fetched, clients.uv, Path(sys.executable), f"--prefix={tmp_path / 'target'}")
    assert list(Path("cache/store").glob("*/torch-*")) == []


def test_a_file_that_keeps_vanishing_is_the_hosts_fault(installed, monkeypatch):
    monkeypatch.setattr("rocm_matrix.wheels.verify.checksum", lambda path: None)
    with pytest.raises(NoVerdict, match="also after unpacking again"):
        installed()


def test_unusual_but_sound_wheels_raise_no_alarm(replica, installed):
    files = {
        "torch/__init__.py": CODE,
        "torch/größe #1.py": CODE,
        "torch/empty": b"",
        "torch/__pycache__/shipped.pyc": CODE,
        "shared/__init__.py": b"# torch's\n",
        "torch-2.12.0+cpu.data/scripts/tool": b"#!python\nprint()\n",
        "torch-2.12.0+cpu.data/platlib/moved.py": CODE,
        "torch-2.12.0+cpu.data/data/share/notes.txt": CODE,
        "torch-2.12.0+cpu.data/headers/torch.h": CODE,
    }
    publish(replica, files, requires=["other"])
    replica.publish(at.USER_INDEX, [make.wheel("other", "1.0", {"shared/__init__.py": "# other's\n"})])
    assert (installed() / "moved.py").read_bytes() == CODE


def test_files_are_not_installed_as_links_into_the_cache_whatever_the_shell_says(installed, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    assert not (installed() / "torch" / "__init__.py").is_symlink()
