"""Images that no engine would build, from a stand-in engine that exports a given tar file."""

import io
import os
import sys
import tarfile
from pathlib import Path
from zipfile import ZipFile

import pytest

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.pack.from_image import ImageRequest, pack_image
from rocm_matrix.util.errors import NoVerdict, UsageError
from support.binaries import wheel_of

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in engine is a script with a #! line")
SITE = "opt/venv/lib/python3.12/site-packages"
ENGINE = """
import os, sys
with open("calls", "a", encoding="utf-8") as calls:
    print(sys.argv[1], file=calls)
if sys.argv[1] == "export":
    sys.stdout.buffer.write(open("image.tar", "rb").read())
if sys.argv[1] == os.environ.get("FAILING"):
    sys.exit("it broke")
"""


def symlink(target):
    return tarfile.SYMTYPE, str(target)


def hard_link(target):
    return tarfile.LNKTYPE, str(target)


def torch_in(site, version="2.9.1"):
    with ZipFile(wheel_of(Path("made"), "torch", version, {"torch/a": "a", "torch/b": "b"})) as wheel:
        return {f"{site}/{name}": wheel.read(name) for name in wheel.namelist()}


def pack(entries, *named, cut=None, **options):
    with tarfile.open("image.tar", "w") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                entry.size = len(content)
                entry.mode = 0o4755
                archive.addfile(entry, io.BytesIO(content))
            else:
                entry.type, entry.linkname = content
                archive.addfile(entry)
    if cut:
        os.truncate("image.tar", cut)
    engine = Path("engine").absolute()
    engine.write_text(f"#!{sys.executable} -S{ENGINE}", encoding="utf-8")
    engine.chmod(0o755)
    return pack_image(ImageRequest(image="image", engine=str(engine), **options), named, Path("out"), load_catalog())


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "host").mkdir()
    path = tmp_path / "host/secret"
    path.write_bytes(b"of the host")
    yield path
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"of the host"


def test_links_are_followed_in_the_image_and_the_container_never_starts():
    entries = {"pkgs/a": b"a", "store/b": b"b", "link": symlink("../../store"), **torch_in(SITE)}
    entries |= {f"{SITE}/torch/a": hard_link("pkgs/a"), f"{SITE}/torch/b": symlink("/link/b"), f"{SITE}/torch/c": b""}
    result = pack(entries)
    with ZipFile(result.packed[0].wheel) as wheel:
        assert wheel.read("torch/a") == b"a"
        assert wheel.read("torch/b") == b"b"
    assert result.packed[0].changed == ()
    assert result.unlisted == (f"/{SITE}/torch/c",)
    assert Path("calls").read_text(encoding="utf-8").split() == ["create", "export", "export", "rm"]


@pytest.mark.parametrize("link", [symlink, hard_link])
def test_links_never_lead_to_the_host(secret, link):
    entries = torch_in(SITE) | {f"{SITE}/torch/a": link(secret), f"{SITE}/torch/b": symlink("b")}
    assert pack(entries).packed[0].missing == ("torch/a", "torch/b")


def test_nothing_of_a_tree_leaves_the_output_folder(secret):
    result = pack(
        {
            "shared": b"shared",
            "opt/rocm/lib/real": b"real",
            "opt/rocm/hard": hard_link("shared"),
            "opt/rocm/lib64": symlink("/opt/rocm/lib"),
            "opt/rocm/host": symlink(secret.parent),
            "opt/rocm/up": symlink("../../host"),
            "opt/rocm/up/secret": b"written through a link",
            "opt/rocm/stolen": hard_link(secret),
            "opt/rocm/lib/real/below": b"below a file",
            "opt/rocm/../../../../host/new": b"dots",
            f"{secret.parent}/absolute": b"absolute",
            "opt/rocm/device": (tarfile.CHRTYPE, ""),
        },
        rocm="/opt/rocm",
    )
    tree = Path("out/rocm").absolute()
    assert [path.name for path in Path("out").iterdir()] == ["rocm"]
    assert all(path.resolve().is_relative_to(tree) for path in tree.rglob("*"))
    assert sorted(path.name for path in tree.iterdir()) == ["hard", "lib", "lib64", "up"]
    assert (tree / "lib64/real").read_bytes() == b"real"
    assert (tree / "hard").read_bytes() == b"shared"
    assert (tree / "hard").stat().st_mode & 0o7777 == 0o755
    assert sum("was left out" in note for note in result.notes) == 4
    with pytest.raises(UsageError, match="is there already"):
        pack({}, rocm="/opt/rocm")


def test_of_several_environments_the_user_names_one():
    entries = torch_in(SITE) | torch_in("usr/local/lib/python3.12/dist-packages", "2.1.0")
    with pytest.raises(UsageError, match="Name one with --image-env"):
        pack(entries)
    assert pack(entries, env="/usr/local/").packed[0].wheel.name == "torch-2.1.0-py3-none-any.whl"


def test_ready_wheels_are_copied_and_named_packages_packed():
    ready = {"w/a-1-py3-none-any.whl": b"a", "w/sdk/rocm-7.2.1.tar.gz": b"sdk", "w/notes.txt": b"", "x/b-1.whl": b"b"}
    result = pack(torch_in(SITE) | ready | {"dist": symlink("w")}, "torch", wheels=("/dist", "/x/b-1.whl"))
    assert [path.read_bytes() for path in result.copied] == [b"a", b"sdk", b"b"]
    assert len(list(Path("out").iterdir())) == 4


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "torch is not installed in image"),
        ({"wheels": ("/dist",)}, "There are wheels in: /w/1, /w/2"),
        ({"wheels": ("/w",)}, "have one name"),
        ({"rocm": "/opt/rocm"}, "has no files in /opt/rocm"),
    ],
)
def test_what_the_image_lacks_is_said(options, said):
    with pytest.raises(UsageError, match=said):
        pack({"w/1/a-1.whl": b"", "w/2/a-1.whl": b""}, **options)
    assert list(Path("out").iterdir()) == []


@pytest.mark.parametrize(("failing", "cut"), [("create", None), ("export", None), ("export", 1024), ("", 700)])
def test_a_failing_engine_gives_no_verdict_and_leaves_nothing(monkeypatch, failing, cut):
    monkeypatch.setenv("FAILING", failing)
    with pytest.raises(NoVerdict, match="it broke" if failing else "could not export"):
        pack(torch_in(SITE), cut=cut)
    assert list(Path("out").iterdir()) == []
    assert Path("calls").read_text(encoding="utf-8").split()[-1] == "rm"
