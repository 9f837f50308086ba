import contextlib
import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import pytest
from uv import find_uv_bin

from rocm_matrix.cli.main import main
from rocm_matrix.environment.find import read_environment
from support.binaries import wheel_of

VERSION = "2.7.0a0+gitbfd8155"
DATA = f"torch-{VERSION}.data"
TORCH = {
    "torch/__init__.py": "def main():\n    print('ran')\n",
    "torch/bin/tool": "#!/bin/sh\n",
    "torch/a,b é.txt": "odd name",
    "torch/empty": "",
    f"{DATA}/scripts/helper": "#!python\nprint('helped')\n",
    f"{DATA}/data/share/torch/manual.txt": "manual",
    f"{DATA}/headers/torch.h": "header",
}


class Content(NamedTuple):
    data: bytes
    executable: bool


def pack(*arguments):
    """Run the command in this process, which saves the start of a Python."""
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        exit_code = main(["pack", *map(str, arguments)])
    return subprocess.CompletedProcess(arguments, exit_code, stderr=stderr.getvalue())


def uv(*arguments):
    ended = subprocess.run([find_uv_bin(), *map(str, arguments)], capture_output=True, timeout=600, check=False)
    assert ended.returncode == 0, ended.stderr.decode("utf-8", "replace")


def install(venv, folder, *names, python=sys.executable, installer="uv"):
    uv("venv", "--python", python, venv)
    # By path, since a host's pip settings may offer a real torch.
    options = ["--no-index", "--find-links", folder, *(next(Path(folder).glob(f"{name}-*")) for name in names)]
    if installer == "uv":
        uv("pip", "install", "--offline", "--no-cache", "--python", venv, *options)
    else:
        subprocess.run([sys.executable, "-m", "pip", "--python", venv, "install", *options], check=True, timeout=600)
    return Path(read_environment(venv).scheme["purelib"])


def contents(wheel):
    """Read each member but RECORD: its bytes, and whether it may be run."""
    members = {}
    with ZipFile(wheel) as archive:
        for member in archive.infolist():
            mode = member.external_attr >> 16
            if not member.filename.endswith("/RECORD"):
                members[member.filename] = Content(archive.read(member), os.name == "nt" or bool(mode & 0o100))
    return members


@pytest.fixture
def originals(tmp_path):
    folder = tmp_path / "originals"
    info = {
        "entry_points.txt": "[console_scripts]\ntorchrun = torch:main\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nBuild: 3b\nTag: py3-none-any\nTag: py2-none-any\n",
    }
    requires = ["toolkit[blas]", 'ancient; python_version < "3"', 'unrelated; extra == "dev"']
    executable = ["torch/bin/tool", f"{DATA}/scripts/helper"]
    wheel_of(
        folder, "torch", VERSION, TORCH, requires=requires, info=info, tag="3b-py2.py3-none-any", executable=executable
    )
    wheel_of(folder, "toolkit", "1", requires=['blas; extra == "blas"', 'unrelated; extra == "fft"'])
    wheel_of(folder, "blas", "1", {"vendor/__init__.py": "# blas"}, requires=["vendor.runtime", "toolkit"])
    wheel_of(folder, "vendor-runtime", "1", {"vendor/__init__.py": "# runtime"})
    for name in ("numpy", "torchvision", "unrelated"):
        wheel_of(folder, name, "0.22", {f"{name}/__init__.py": ""})
    return folder


@pytest.fixture
def site(originals, tmp_path):
    return install(tmp_path / "venv", originals, "torch")


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_the_set_and_what_it_requires_come_back_as_they_were(originals, tmp_path, installer):
    install(tmp_path / "venv", originals, "torch", "numpy", "torchvision", "unrelated", installer=installer)
    ended = pack("--env", "venv", "--out", "out")
    assert ended.returncode == 0
    assert ended.stderr == ""
    assert {p.name for p in Path("out").iterdir()} == {p.name for p in originals.iterdir() if "unrelated" not in p.name}
    (torch,) = Path("out").glob("torch-*")
    assert contents(torch) == contents(originals / torch.name)

    install(tmp_path / "second", "out", "torch", installer=installer)
    scripts = Path(read_environment(tmp_path / "second").scheme["scripts"])
    assert subprocess.check_output([scripts / "torchrun"], timeout=60).strip() == b"ran"
    assert pack("--env", "second", "--out", "again", "torch").stderr == ""
    assert [path.read_bytes() for path in Path("again").iterdir()] == [torch.read_bytes()]


def test_files_that_changed_since_the_install_are_reported(site, tmp_path):
    (site / "torch/empty").write_bytes(b"patched")
    (site / "torch/bin/tool").unlink()
    (site / "torch/by-hand.dat").write_bytes(b"")
    ended = pack("--env", "venv", "--out", "out", "Torch")
    assert ended.returncode == 0
    assert "changed since the install, and packed as it is now:\n  torch/empty\n" in ended.stderr
    assert "missing since the install, and left out:\n  torch/bin/tool\n" in ended.stderr
    assert "torch/by-hand.dat" in ended.stderr
    (torch,) = Path("out").iterdir()
    assert contents(torch)["torch/empty"].data == b"patched"
    with ZipFile(torch) as archive:
        rows = list(csv.reader(archive.read(f"torch-{VERSION}.dist-info/RECORD").decode().splitlines()))
        assert [row[0] for row in rows] == archive.namelist()


def spoil(site, how):
    """Change the installed torch in one way."""
    info = site / f"torch-{VERSION}.dist-info"
    secret = Path("secret").absolute()
    secret.write_text("secret", encoding="utf-8")
    entries = {"dots": os.path.relpath(secret, site), "absolute": secret, "through-link": "torch/link/secret"}
    if how in entries:
        with (info / "RECORD").open("a", encoding="utf-8") as record:
            record.write(f"{entries[how]},,\n")
    if how == "editable":
        (info / "direct_url.json").write_text(json.dumps({"dir_info": {"editable": True}}), encoding="utf-8")
    if how == "no-record":
        (info / "RECORD").unlink()
    if how == "empty-record":
        (info / "RECORD").write_text("torch/empty,,\n", encoding="utf-8")
    if how == "bad-tag":
        (info / "WHEEL").write_text("Tag: py3-none-../../x\n", encoding="utf-8")
    if how.endswith("link"):
        if os.name == "nt":
            pytest.skip("symbolic links need a privilege on Windows")
        (site / "torch/empty").unlink()
        (site / "torch/link").symlink_to(secret.parent)
        (site / "torch/empty").symlink_to(secret if how == "link" else "__init__.py")


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("editable", "torch is an editable install"),
        ("no-record", "has no RECORD"),
        ("empty-record", "RECORD is incomplete"),
        ("bad-tag", "valid name, version, build and tag"),
        *((how, "outside its environment") for how in ("dots", "absolute", "link", "through-link")),
    ],
)
def test_refusals_give_the_reason_and_write_nothing(site, how, said):
    spoil(site, how)
    ended = pack("--env", "venv", "--out", "out")
    assert ended.returncode == 2, ended.stderr
    assert said in ended.stderr
    assert not Path("out").exists()


def test_a_link_inside_the_environment_is_followed(site):
    spoil(site, "inner-link")
    assert pack("--env", "venv", "--out", "out", "torch").returncode == 0
    assert contents(next(Path("out").iterdir()))["torch/empty"].data == TORCH["torch/__init__.py"].encode()


def test_a_dependency_that_cannot_be_packed_is_named_and_the_rest_goes_on(site):
    (site / "toolkit-1.dist-info/RECORD").unlink()
    (site / "vendor_runtime-1.dist-info").rename(site / "gone")
    ended = pack("--env", "venv", "--out", "out")
    assert "toolkit was left out" in ended.stderr
    assert "blas requires vendor-runtime, which is not installed" in ended.stderr
    assert ended.returncode == 0
    assert sorted(p.name.split("-")[0] for p in Path("out").iterdir()) == ["blas", "torch"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--env", "venv", "--out", "out", "torhc"], "Did you mean 'torch'?"),
        (["--env", "nowhere", "--out", "out"], "no Python at nowhere"),
        (["--env", "venv", "--out", "venv/pyvenv.cfg"], "is not a folder"),
        (["--env", "venv", "--out", "out", "--copy-rocm", "/opt/rocm"], "Give --image"),
        (["--out", "out"], "either --env or --image"),
        (["--image=--privileged", "--out", "out"], "not the name of an image"),
        (["--image", "x", "--engine", "no-such-engine", "--out", "out"], "no program no-such-engine"),
    ],
)
def test_bad_usage(site, arguments, said):
    ended = pack(*arguments)
    assert ended.returncode == 2, ended.stderr
    assert said in ended.stderr
