"""Each channel's layout, from the command line to a venv: real uv, against a replica."""

import hashlib
import re
from collections import Counter
from pathlib import Path

import tomli
from packaging.pylock import Pylock

from support import PY, PYTHON, cells, cli, on_linux, only_cell
from support import replica as at
from support import standins as make
from support.channels import SET_72, install_system_rocm, one_cell, publish_72

pytestmark = on_linux


def test_linux_72_with_torch_29_installs_exactly_its_hashed_lock(replica, gpus):
    gpus("gfx1151")
    install_system_rocm()
    publish_72(replica)
    cell = one_cell("run", "7.2", "stable", "--torch", "2.9")
    assert cell["id"] == f"rocm7_2-stable-gfx1151-linux-{PY}-torch2_9"
    assert cell["rocm"] == "7.2"
    assert cell["release"] == "7.2.0"

    expected = dict(zip(("torch", "torchvision", "torchaudio", "triton"), SET_72, strict=True))
    expected |= {"filelock": "3.0", "numpy": "2.0"}
    if PYTHON in ("3.10", "3.11"):
        expected["setuptools"] = cell["packages"]["setuptools"]
    assert cell["packages"] == expected

    lock = Pylock.from_dict(tomli.loads(Path("reports/cells", cell["id"], "pylock.toml").read_text(encoding="utf-8")))
    assert {package.name: str(package.version) for package in lock.packages} == cell["packages"]
    served = {hashlib.sha256(content).hexdigest() for content in replica.files.values() if not callable(content)}
    assert {package.wheels[0].hashes["sha256"] for package in lock.packages} <= served


def test_a_per_family_sdist_is_built_for_the_cells_family(replica, gpus):
    gpus("gfx1151")
    replica.publish(at.FAMILY_NIGHTLY.format("gfx1151"), make.family_set("7.13.0a20260416"))
    packages = one_cell("run", "7.13", "nightly")["packages"]
    assert packages["rocm"] == "7.13.0a20260416"
    assert packages["rocm-sdk-libraries-gfx1151"] == "7.13.0a20260416"


def test_families_that_share_file_names_do_not_share_files(replica):
    for family in ("gfx1151", "gfx110X-dgpu"):  # The second is the family's older name.
        replica.publish(at.FAMILY.format(family), make.family_set("7.13.0", family=family, code=f"# {family}"))
    cli("lock", "--rocm", "7.13", "--channel", "stable", "--gfx", "gfx1151,gfx1100", "--download", "house")
    first, second = (cell["lock"]["files"][0] for cell in cells().values())
    assert first["filename"] == second["filename"]
    assert first["sha256"] != second["sha256"]


def test_multi_arch_714_gets_its_own_device_wheels_only_and_no_setting_lets_a_decoy_in(replica, gpus, tmp_path):
    gpus("gfx1031")
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0", targets=("gfx1030", "gfx1031")))
    index = f"{replica.url}/{at.USER_INDEX}"
    same_name = make.write("links", [make.torch("2.12.0+rocm7.14.0", hip=None)]).absolute()
    Path("force.txt").write_text("torch==99.0\n", encoding="utf-8")
    Path("uv.toml").write_text('override-dependencies = ["torch==99.0"]\n[pip]\nno-build = true\n', encoding="utf-8")
    settings = {
        "UV_NO_CONFIG": "0",
        "UV_INDEX": index,
        "UV_DEFAULT_INDEX": index,
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_FIND_LINKS": same_name,
        "UV_TORCH_BACKEND": "cpu",
        "UV_EXCLUDE_NEWER": "2020-01-01",
        "ROCM_SDK_TARGET_FAMILY": "nonsense",
        **dict.fromkeys(("UV_OVERRIDE", "UV_CONSTRAINT", "PIP_CONSTRAINT"), tmp_path / "force.txt"),
    }
    cell = one_cell("run", "7.14", "stable", gfx="gfx1031", env=settings)

    assert cell["channel"] == "multi-arch"
    assert cell["status"] == "passed"
    devices = {f"{prefix}-device-gfx1031" for prefix in ("amd-torch", "amd-torchvision", "rocm-sdk")}
    assert {name for name in cell["packages"] if "device" in name} == devices
    assert cell["packages"]["triton"] == "3.7.1+git0263a6a6.rocm7.14.0"
    assert "99.0" not in cell["packages"].values()
    assert [path for _, path, _ in replica.requests if re.match(r"/user-index/simple/(torch|triton|rocm)", path)] == []


def test_a_named_candidate_is_a_cell_of_its_own_on_the_candidates_channel(replica, gpus):
    gpus("gfx1151")
    for number in (2, 3):
        replica.publish(at.NEXT_RC, make.multi_arch_set(f"10.1.0rc{number}", "2.14.0", "0.29.0a0", "2.11.0.3"))
    Path("m.toml").write_text('[matrix]\nrocm = "10.1.0rc2"\n[run]\nsuite = "smoke"', encoding="utf-8")
    assert cli("run", "--matrix", "m.toml").returncode == 0
    cell = only_cell()
    assert cell["id"] == f"rocm10_1rc2-rc-gfx1151-linux-{PY}"
    assert cell["packages"]["torch"] == "2.14.0+rocm10.1.0rc2"


def test_pytorchs_own_index_with_a_second_host_and_no_torchaudio(replica, gpus):
    gpus("gfx1151")
    files = make.plain_set("2.12.0+rocm7.2", "0.27.0+rocm7.2", None, "3.7.0", triton_name="triton-rocm")
    replica.publish(at.PYTORCH.format("rocm7.2"), files)
    cell = one_cell("run", "7.2", "pytorch")
    assert cell["packages"]["triton-rocm"] == "3.7.0"
    assert "torchaudio is left out: this build has none." in cell["notes"]


def test_an_index_that_is_blocked_is_an_error_and_no_older_release_stands_in(replica):
    replica.publish(at.NEXT, make.multi_arch_set("10.0.0"))
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    replica.fail("/pytorch/whl-next/torch/$", at.PORTAL)
    assert one_cell("lock", "latest", "stable", exit_code=3)["status"] == "error"


def test_cells_that_run_at_once_read_each_page_once(replica):
    targets = ("gfx1031", "gfx1100", "gfx1151")
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0", targets=targets))
    assert cli("lock", "--rocm", "7.14", "--channel", "stable", "--gfx", ",".join(targets), "-j", "3").returncode == 0
    pages = Counter(path for _, path, _ in replica.requests if path.endswith("/") and "amd.com" in path)
    assert set(pages.values()) == {1}


def test_a_matrix_file_pins_adds_a_channel_and_asks_for_every_device_and_its_lock_must_meet_the_pins(replica, gpus):
    gpus("gfx1151")
    for release in ("10.3.0a20261101", "10.3.0a20261102"):
        replica.publish("inhouse/simple", make.multi_arch_set(release, targets=("gfx1151", "gfx1100")))
    matrix = f"""
        [matrix]
        channel = "In_House"
        gfx = "gfx1151"
        device-all = true
        pins = {{ torch = "2.12.0+rocm10.3.0a20261101", numpy = "1.26" }}
        [channels.in-house]
        sources = [{{ layout = "multi-arch", url = "{replica.url}/inhouse/simple/" }}]
    """
    Path("m.toml").write_text(matrix, encoding="utf-8")
    assert cli("lock", "--matrix", "m.toml", "--out", "locks").returncode == 0
    packages = only_cell("locks")["packages"]
    assert packages["rocm-sdk-device-gfx1100"] == "10.3.0a20261101"
    assert packages["numpy"] == "1.26"

    Path("m.toml").write_text(matrix.replace("20261101", "20261102"), encoding="utf-8")
    assert cli("run", "--matrix", "m.toml", "--locks", "locks").returncode == 3
    assert "which is pinned to 2.12.0+rocm10.3.0a20261102" in only_cell()["reason"]
