import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.pack import write
from rocm_matrix.pack.packing import pack_environment
from rocm_matrix.wheels.installed import Environment
from support.binaries import wheel_of


def pack(site, files, outside=None, **options):
    """Install a torch of these files, and pack it. `outside` holds an installer's files beside site-packages."""
    site = Path(site).absolute()
    with zipfile.ZipFile(wheel_of(Path("made"), "torch", "1", files, **options)) as wheel:
        wheel.extractall(site)
    for name, content in (outside or {}).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content)
        with (site / "torch-1.dist-info/RECORD").open("a", encoding="utf-8") as record:
            record.write(name.replace("/", "\\" if "Scripts" in name else "/") + ",,\n")
    environment = Environment(interpreter=Path(sys.executable), python="3.12", search_path=(site,), scheme={})
    return pack_environment(environment, [], Path("out"), load_catalog()).packed[0].wheel


def test_a_windows_environment():
    outside = {"../../Scripts/torchrun.exe": b"launcher", "../../Scripts/tool.py": b"#!C:\\v\\Scripts\\python.exe\r\nx"}
    info = {"entry_points.txt": "[console_scripts]\r\ntorchrun = torch:main\r\n"}
    path = pack("venv/Lib/site-packages", {"torch/a": "a"}, outside, info=info, tag="cp312-cp312-win_amd64")
    assert path.name == "torch-1-cp312-cp312-win_amd64.whl"
    with zipfile.ZipFile(path) as wheel:
        scripts = {name: wheel.read(name) for name in wheel.namelist() if ".data/" in name}
    assert scripts == {"torch-1.data/scripts/tool.py": b"#!python\nx"}


@pytest.mark.parametrize(
    ("installed", "packed"),
    [
        (b"#!/opt/venv/bin/python3.12 -u\nx", b"#!python -u\nx"),
        (b"#!/bin/sh\n'''exec' '/long path/bin/python' \"$0\" \"$@\"\n' '''\nx", b"#!python\nx"),
        (b"#!C:\\v\\Scripts\\pythonw.exe -u\r\nx\r\n", b"#!pythonw -u\nx\r\n"),
        (b"#!/usr/bin/env python\nx", b"#!/usr/bin/env python\nx"),
        (b"\x7fELF", b"\x7fELF"),
    ],
)
def test_a_script_forgets_the_python_of_its_environment(installed, packed):
    with zipfile.ZipFile(pack("venv/lib/python3.12/site-packages", {}, {"../../../bin/tool": installed})) as wheel:
        assert wheel.read("torch-1.data/scripts/tool") == packed


def test_large_members_get_zip64_and_uv_installs_them(monkeypatch):
    data = bytes(range(256)) * 100
    with monkeypatch.context() as patched:
        patched.setattr(zipfile, "ZIP64_LIMIT", 10_000)
        path = pack("site", {"torch/large": data})
    assert path.read_bytes()[30 + len("torch/large") :].startswith(struct.pack("<HHQ", 1, 16, len(data)))
    options = ["--offline", "--no-cache", "--python", sys.executable, "--target", "target"]
    subprocess.run([find_uv_bin(), "pip", "install", *options, path], check=True, timeout=120)
    assert Path("target/torch/large").read_bytes() == data


def test_a_failed_write_leaves_no_half_of_a_wheel(monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(write, "_set_mode", full)
    with pytest.raises(OSError, match="No space"):
        pack("site", {"torch/a": "a"})
    assert list(Path("out").iterdir()) == []
