"""`pack --image` with real Podman, on images that are built here from scratch."""

import os
import shutil
import subprocess
from pathlib import Path
from zipfile import ZipFile

import pytest

from support import cli
from support.binaries import wheel_of

pytestmark = pytest.mark.skipif(os.name == "nt" or not shutil.which("podman"), reason="needs Podman on Linux")
IMAGE = "localhost/packed"


def podman(*arguments):
    return subprocess.run(["podman", *arguments], capture_output=True, encoding="utf-8", timeout=300, check=False)


def test_an_image_gives_wheels_ready_wheels_and_its_rocm_tree(tmp_path, monkeypatch):
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/root"\nrunroot = "{tmp_path}/run"\n'
    Path("storage.conf").write_text(storage, encoding="utf-8")
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
    info = podman("info")
    if info.returncode:
        pytest.skip(f"Podman does not work here: {info.stderr}")
    files = Path("context/files")
    for prefix, version in {"usr/local": "2.1.0", "opt/venv": "2.7.0a0+gitbfd8155"}.items():
        wheel = wheel_of(files / "wheels" / version, "torch", version, {"torch/tool": "x", "torch/twin": "x"})
        site = files / prefix / "lib/python3.12/site-packages"
        with ZipFile(wheel) as archive:
            archive.extractall(site)
    (site / "torch/tool").chmod(0o755)
    (site / "torch/twin").unlink()
    os.link(site / "torch/tool", site / "torch/twin")
    library = files / "opt/rocm-7.2/lib"
    library.mkdir(parents=True)
    (library / "libhip.so.7").write_bytes(b"hip")
    (library / "libhip.so").symlink_to("/opt/rocm/lib/libhip.so.7")
    (library / "outside").symlink_to(tmp_path / "storage.conf")
    (files / "opt/rocm").symlink_to("rocm-7.2")
    recipe = "FROM scratch\nCOPY files/ /\nENV PATH=/opt/venv/bin:/usr/local/bin\n"
    Path("context/Containerfile").write_text(recipe, encoding="utf-8")
    built = podman("build", "--tag", IMAGE, "context")
    assert built.returncode == 0, built.stderr

    ended = cli("pack", "--image", IMAGE, "--engine", "podman", "--copy-rocm", "/opt/rocm", "--out", "out")
    assert ended.returncode == 0, ended.stderr
    assert sorted(path.name for path in Path("out").iterdir()) == ["rocm", wheel.name]
    with ZipFile(Path("out", wheel.name)) as packed, ZipFile(wheel) as original:
        assert sorted(packed.namelist()) == sorted(original.namelist())
        assert packed.read("torch/twin") == packed.read("torch/tool") == b"x"
        assert packed.getinfo("torch/tool").external_attr >> 16 == 0o100755
    assert Path("out/rocm/lib/libhip.so").readlink() == Path("libhip.so.7")
    assert "/opt/rocm-7.2/lib/outside was left out" in ended.stderr
    assert not os.path.lexists("out/rocm/lib/outside")

    ended = cli("pack", "--image", IMAGE, "--engine", "podman", "--copy-wheels", f"/wheels/{version}", "--out", "ready")
    assert [path.read_bytes() for path in Path("ready").iterdir()] == [wheel.read_bytes()], ended.stderr
    assert cli("pack", "--image", IMAGE, "--engine", "podman", "--out", "none", "absent").returncode == 2
    assert podman("ps", "--all", "--quiet").stdout == ""
