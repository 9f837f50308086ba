"""Reading matrix files, and the cells that they and the options make."""

import pytest

from support import PY, on_linux

LEAST = """
[matrix]
rocm = ["7.2", "7.14", "10.2", "latest"]
channel = ["stable", "nightly", "multi-arch"]
gfx = ["gfx1151", "host"]
os = "linux"
"""


def points(cells, *fields):
    return {tuple(cell[field] for field in fields) for cell in cells}


def test_unserved_releases_make_no_cell_and_stable_collapses_into_multi_arch(listed):
    later = {(rocm, channel) for rocm in ("7.14", "10.2", "latest") for channel in ("multi-arch", "nightly")}
    cells = listed(LEAST)
    assert len(cells) == 7
    assert points(cells, "rocm", "channel") == {("7.2", "stable"), *later}
    assert cells[1]["tags"] == ["rocm7_14", "multi_arch", "gfx1151", "linux", "py3_12", "multi-arch"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_as_people_type_it(listed, encoding):
    text = '[matrix]\r\nrocm = [7.10, 10]\r\nchannel = "Stable"\r\nGFX = "GFX1151"\r\npython = 3.10\r\nos = "Linux"\r\n'
    ids = [cell["id"] for cell in listed(text, encoding=encoding)]
    assert ids == ["rocm7_10-stable-gfx1151-linux-py3_10", "rocm10_0-multi_arch-gfx1151-linux-py3_10"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[matrix]\nchanel = "stable"', ["matrix.chanel", "'channel'"]),
        ('[matrix]\nchannel = "nigtly"', ["matrix.channel", "'nightly'"]),
        ('[matrix]\ngfx = "gfx1511"', ["matrix.gfx", "'gfx1151'"]),
        ('[matrix]\ngfx = "gfx110X-all"', ["a family", "gfx1100"]),
        ('[matrix]\ngfx = "Radeon RX 7900 XTX"', ["a product", "'gfx1100'"]),
        ('[matrix]\ngfx = "gfx1210"', ["'gfx1201'"]),
        ('[matrix]\ngfx = "my card"', ["doctor"]),
        ('[run]\nchecks = "gem"', ["run.checks", "'gemm'"]),
        ("[matrix]\nrocm = 7.2.1", ["line 2", "quotes"]),
        ("[matrix]\nrocm = []", ["matrix.rocm", "empty"]),
        ("[matrix]\npython = 3.1", ["matrix.python", "3.12"]),
        ("[matrix]\nrocm = true", ["matrix.rocm[0]", "quotes"]),
        ('rocm = "7.2"', ["[matrix]"]),
        ('[[exclude]]\ngfx = "gfx11"', ["exclude[0].gfx"]),
        ('[run]\nsuite = "ful"', ["run.suite", "'full'"]),
        ("[run]\ntimeout = -1", ["run.timeout"]),
        ('[matrix]\npins = { torch = "newest" }', ["matrix.pins.torch"]),
        ('[project]\ncommands = ["pytest -x"]', ["project.commands[0]", "list of arguments"]),
        ('[channels.x]\nsources = [{ layout = "flat" }]', ["channels.x.sources[0]", "'url' is missing"]),
        pytest.param("#" * 1_000_001, ["1 MB"], id="large"),
        pytest.param("a = " + "[" * 5000, ["m.toml"], id="deep"),
        pytest.param(f'[matrix]\ngfx = "all"\nrocm = {[f"10.{n}" for n in range(800)]}', ["20,000"], id="many"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_the_key_and_the_way_out(refusal, text, said):
    message = refusal(text)
    for part in ["m.toml", *said]:
        assert part in message


@pytest.mark.parametrize(("rocm", "channel", "has_it"), [("7.2", "nightly", "stable"), ("7.15", "stable", "nightly")])
def test_a_release_on_the_wrong_channel_says_which_has_it(refusal, rocm, channel, has_it):
    assert f"--channel {has_it}" in refusal(None, "--rocm", rocm, "--channel", channel)


def test_the_default_matrix(listed, gpus):
    gpus("gfx1036", "gfx1102")
    common = {("latest", "multi-arch", None), ("latest", "nightly", None), ("7.14", "multi-arch", "2.12")}
    common.add(("none", "reference", None))
    linux, windows = listed(None, "--os", "linux"), listed(None, "--os", "windows")
    assert points(linux, "rocm", "channel", "torch") == {*common, ("7.2", "stable", "2.9")}
    assert points(windows, "rocm", "channel", "torch") == {
        *common,
        ("7.1.1", "stable", None),
        ("7.2.1", "stable", None),
    }
    assert {cell["gfx"] for cell in linux} == {"gfx1031", "gfx1100", "gfx1151", "gfx1201", "gfx942", "gfx1102", "cpu"}
    assert ("gfx1031", "stable") not in points(linux, "gfx", "channel")
    assert ("gfx942",) not in points(windows, "gfx")
    assert listed(None, "--gfx", "host") == listed(None, "--gfx", "gfx1102")


def test_the_full_matrix_has_every_channel_and_target(listed):
    cells = listed(None, "--matrix", "full", "--os", "linux")
    assert {cell["channel"] for cell in cells} == {"stable", "multi-arch", "nightly", "rc", "pytorch", "reference"}
    assert len(points(cells, "gfx")) == 29


@on_linux
def test_options_and_variables_replace_axes(listed, monkeypatch):
    text = LEAST + 'reference = true\npins = { torch = "2.9.1" }\n[[exclude]]\nrocm = "7.2.0"\n'
    text += (
        '[[include]]\nrocm = "7.13"\nchannel = "stable"\ngfx = "gfx942"\n[[override]]\nrocm = 7.14\ndevice-all = true'
    )
    assert points(listed(text), "rocm", "device_all") == {
        (r, r == "7.14") for r in ("7.13", "7.14", "10.2", "latest", "none")
    }
    monkeypatch.setenv("ROCM_MATRIX_GFX", "gfx1100")
    assert points(listed(text), "gfx") == {("gfx1100",), ("cpu",)}
    (alone,) = listed(text, "--rocm", "7.2", "--gfx", "gfx1201")
    assert alone["id"] == "rocm7_2-stable-gfx1201-linux-py3_12"
    assert alone["pins"] == {}
    assert [cell["id"] for cell in listed(text, "--gfx", "cpu")] == [f"reference-cpu-linux-{PY}"]


def test_a_gpu_newer_than_the_catalog_is_accepted_where_it_is_present(listed, refusal, gpus):
    assert "unknown gfx" in refusal(None, "--gfx", "gfx1310")
    gpus("gfx1310")
    assert ("gfx1310",) in points(listed(None, "--gfx", "gfx1310"), "gfx")
