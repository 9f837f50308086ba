"""Real uv, against a replica of each layout."""

import hashlib
import os
import re
from collections import Counter
from pathlib import Path

import pytest
import tomli
from packaging.pylock import Pylock

from support import PY, PYTHON, cells, checks, cli, on_linux, only_cell, statuses
from support import replica as at
from support import standins as make

pytestmark = on_linux
TORCH_72 = "2.9.1+rocm7.2.0.lw.git7e1940d4"
SET_72 = (TORCH_72, "0.24.0+rocm7.2.0.gitb919bd0c", "2.9.0+rocm7.2.0.gite3c6ee2b", "3.5.1+rocm7.2.0.gita272dfa8")


def do(action, rocm, channel, *more, gfx="gfx1151", exit_code=0, env=None):
    smoke = ["--suite", "smoke"] if action == "run" else []
    ended = cli(action, "--rocm", rocm, "--channel", channel, "--gfx", gfx, *smoke, *more, env=env)
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
    return only_cell()


def wheel_set(cell):
    return {file["name"]: file["version"] for file in cell["lock"]["files"] if file["role"] == "set"}


def publish_72(replica):
    newer = ("2.10.0+rocm7.2.0.lw.gitb6ee5fde", "0.25.0+rocm7.2.0.git82df5f59", "2.10.0+rocm7.2.0.git5047768f")
    broken = make.wheel("torchvision", "0.25.0+rocm7.2.0.gitaa35ca19", tag=make.native())
    files = [*make.plain_set(*SET_72), *make.plain_set(*newer, "3.6.0+rocm7.2.0.gitba5c1517"), broken]
    replica.publish(at.RADEON.format("7.2"), files)


def test_linux_72_with_torch_29_installs_exactly_its_hashed_lock(replica, gpus):
    gpus("gfx1151")
    publish_72(replica)
    cell = do("run", "7.2", "stable", "--torch", "2.9")
    assert (cell["id"], cell["rocm"], cell["release"]) == (
        f"rocm7_2-stable-gfx1151-linux-{PY}-torch2_9",
        "7.2",
        "7.2.0",
    )
    expected = dict(zip(("torch", "torchvision", "torchaudio", "triton"), SET_72, strict=True))
    assert cell["packages"] | {"setuptools": ""} == expected | {"filelock": "3.0", "numpy": "2.0", "setuptools": ""}
    assert ("setuptools" in cell["packages"]) == (PYTHON in ("3.10", "3.11"))
    lock = Pylock.from_dict(tomli.loads(Path("reports/cells", cell["id"], "pylock.toml").read_text(encoding="utf-8")))
    assert {package.name: str(package.version) for package in lock.packages} == cell["packages"]
    served = {hashlib.sha256(content).hexdigest() for content in replica.files.values() if not callable(content)}
    assert {package.wheels[0].hashes["sha256"] for package in lock.packages} <= served


def test_without_a_series_the_highest_torch_is_paired_with_the_torchvision_that_works(replica):
    publish_72(replica)
    assert wheel_set(do("lock", "7.2", "stable"))["torchvision"] == "0.25.0+rocm7.2.0.git82df5f59"


def test_windows_711_is_locked_from_linux_with_its_four_sdk_files(replica):
    versions = [f"{base}+rocmsdk20251116" for base in ("2.9.0", "0.24.0", "2.9.0")]
    sdk = ["rocm-sdk-core", "rocm-sdk-devel", "rocm-sdk-libraries-custom"]
    files = make.plain_set(*versions, tag=make.native("windows", "cp312"), requires=["rocm[libraries]==0.1.dev0"])
    files += [make.sdist("0.1.dev0", "custom"), *(make.wheel(n, "0.1.dev0", tag="py3-none-win_amd64") for n in sdk)]
    replica.publish(at.RADEON_WINDOWS.format("7.1.1"), files)
    cell = do("lock", "7.1.1", "stable", "--os", "windows", "--python", "3.12")
    assert (cell["status"], cell["release"]) == ("resolved", "7.1.1")
    companions = dict(zip(("torch", "torchvision", "torchaudio"), versions, strict=True))
    assert wheel_set(cell) == companions | dict.fromkeys(["rocm", *sdk], "0.1.dev0")
    other = do("lock", "7.1.1", "stable", "--os", "windows", "--python", "3.13", exit_code=3)
    assert (other["status"], "no wheel for windows and Python 3.13" in other["reason"]) == ("unavailable", True)


def test_a_per_family_nightly_is_the_newest_date_that_is_whole(replica, gpus):
    gpus("gfx1151")
    files = make.family_set("7.13.0a20260416") + make.family_set("7.13.0a20260410", "2.12.0", "0.27.0")
    files += make.family_set("7.13.0a20260416", "2.13.0a0", "0.28.0a0") + make.family_set(
        "7.13.0a20260417", vision=None
    )
    replica.publish(at.FAMILY_NIGHTLY.format("gfx1151"), files)
    cell = do("run", "7.13", "nightly")
    assert cell["packages"]["torch"] == "2.11.0+rocm7.13.0a20260416"
    assert cell["packages"]["rocm"] == cell["packages"]["rocm-sdk-libraries-gfx1151"] == "7.13.0a20260416"
    assert re.search(
        r"built on 2026-04-16, \d+ days ago.*Passed over: 2026-04-17 \(no torchvision", " ".join(cell["notes"])
    )


def test_families_that_share_file_names_do_not_share_files(replica):
    for family in ("gfx1151", "gfx110X-dgpu"):  # The second is the family's older name.
        replica.publish(at.FAMILY.format(family), make.family_set("7.13.0", family=family, code=f"# {family}"))
    cli("lock", "--rocm", "7.13", "--channel", "stable", "--gfx", "gfx1151,gfx1100", "--download", "house")
    first, second = (cell["lock"]["files"][0] for cell in cells().values())
    assert (first["filename"] == second["filename"], first["sha256"] == second["sha256"]) == (True, False)


def test_multi_arch_714_for_gfx1031_gets_its_own_device_wheels_only(replica, gpus):
    gpus("gfx1031")
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0", targets=("gfx1030", "gfx1031")))
    cell = do("run", "7.14", "stable", gfx="gfx1031")
    assert (cell["channel"], cell["status"]) == ("multi-arch", "passed")
    devices = {f"{prefix}-device-gfx1031" for prefix in ("amd-torch", "amd-torchvision", "rocm-sdk")}
    assert {name for name in cell["packages"] if "device" in name} == devices
    assert cell["packages"]["triton"] == "3.7.1+git0263a6a6.rocm7.14.0"


@pytest.mark.parametrize("prefix", ["amd_torch_device", "amd_torchvision_device", "rocm_sdk_device", "triton", "rocm-"])
def test_a_missing_part_of_the_set_is_caught(replica, prefix):
    replica.publish(at.MULTI_ARCH, make.without(make.multi_arch_set("7.14.0"), prefix))
    cell = do("lock", "7.14", "multi-arch", exit_code=3)
    assert (cell["status"], f"no {prefix.replace('_', '-').rstrip('-')}" in cell["reason"]) == ("unavailable", True)


def test_a_target_that_torch_has_no_extra_for_is_unavailable(replica):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    assert "amd-torch-device-gfx1201" in do("lock", "7.14", "multi-arch", gfx="gfx1201", exit_code=3)["reason"]


def test_a_shared_device_wheel_is_added_even_where_the_extra_forgets_it(replica):
    forgotten = make.wheel("amd-torch-device-gfx11", "2.12.0+rocm7.14.0", tag=make.native())
    replica.publish(at.MULTI_ARCH, [*make.multi_arch_set("7.14.0"), forgotten])
    assert "amd-torch-device-gfx11" in wheel_set(do("lock", "7.14", "multi-arch"))


def test_releases_compare_as_numbers_and_each_torch_gets_its_own_companions(replica, gpus):
    gpus("gfx1151")
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    replica.publish(at.NEXT, make.multi_arch_set("10.0.0", "2.13.0", "0.28.0", "2.11.0.2", shared="gfx115x"))
    replica.publish(at.NEXT, make.multi_arch_set("10.2.0", "2.15.0", "0.29.2", "2.11.1", shared="gfx115x"))
    replica.publish(at.NEXT, make.multi_arch_set("10.2.0", "2.14.0", "0.29.0", "2.11.0.3"))
    cell = do("run", "latest", "stable")
    assert (cell["release"], cell["packages"]["torchvision"]) == ("10.2.0", "0.29.2+rocm10.2.0")
    assert cell["packages"]["amd-torch-device-gfx115x"] == "2.15.0+rocm10.2.0"
    older = wheel_set(do("lock", "10.2", "multi-arch", "--torch", "2.14"))
    assert (older["torchvision"], older["torchaudio"]) == ("0.29.0+rocm10.2.0", "2.11.0.3+rocm10.2.0")


def test_a_release_and_a_torch_that_the_catalog_lacks_are_paired_by_rank(replica):
    for base, vision in (("2.19.0", "0.33.0"), ("2.18.0", "0.32.1"), ("2.15.0", "0.29.2")):
        replica.publish(at.NEXT, make.multi_arch_set("11.0.0", base, vision, "2.12.0"))
    cell = do("lock", "11.0", "stable", "--torch", "2.18")
    assert (wheel_set(cell)["torchvision"], cell["lock"]["guessed"]) == ("0.32.1+rocm11.0.0", True)


def test_10x_nightlies_and_candidates(replica, gpus):
    gpus("gfx1151")
    for release in ("10.2.0a20260918", "10.3.0a20261109"):
        replica.publish(at.NEXT_NIGHTLY, make.multi_arch_set(release, "2.15.0", "0.29.2", "2.11.1"))
    replica.publish(at.NEXT_NIGHTLY, make.multi_arch_set("10.3.0a20261109", "2.16.0a0", "0.30.0a0", "2.11.1"))
    replica.publish(at.NEXT_NIGHTLY, make.multi_arch_set("10.3.0a20261110", "2.15.0", "0.29.2", "2.11.1", os="windows"))
    for number in (3, 10):
        replica.publish(at.NEXT_RC, make.multi_arch_set(f"10.1.0rc{number}", "2.14.0", "0.29.0a0", "2.11.0.3"))
    cell = do("run", "latest", "nightly")
    assert (cell["packages"]["torch"], "2026-11-10 (no wheel" in cell["notes"][1]) == (
        "2.15.0+rocm10.3.0a20261109",
        True,
    )
    assert wheel_set(do("lock", "10.2", "nightly"))["torch"] == "2.15.0+rocm10.2.0a20260918"
    assert wheel_set(do("lock", "10.1", "rc"))["torchvision"] == "0.29.0a0+rocm10.1.0rc10"
    assert "triton" not in wheel_set(do("lock", "latest", "nightly", "--os", "windows"))


def test_pytorchs_own_index_with_sidecars_and_a_second_host(replica, gpus):
    gpus("gfx1151")
    for release in ("7.2", "12.1"):
        versions = [f"{base}+rocm{release}" for base in ("2.10.0", "0.25.0", "2.10.0")]
        replica.publish(
            at.PYTORCH.format(f"rocm{release}"), make.plain_set(*versions, "3.6.0", triton_name="triton-rocm")
        )
    assert do("lock", "latest", "pytorch")["release"] == "12.1.0"
    assert not [path for method, path, _ in replica.requests if method == "GET" and re.search(r"pytorch.*whl$", path)]
    assert do("run", "7.2", "pytorch")["packages"]["triton-rocm"] == "3.6.0"


def test_no_setting_of_pip_or_uv_lets_the_decoy_in(replica, gpus, tmp_path):
    gpus("gfx1151")
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    index = f"{replica.url}/{at.USER_INDEX}"
    same_name = make.write("links", [make.torch("2.12.0+rocm7.14.0", hip=None)]).absolute()
    Path("force.txt").write_text("torch==99.0\n", encoding="utf-8")
    Path("uv.toml").write_text('override-dependencies = ["torch==99.0"]\n[pip]\nno-build = true\n', encoding="utf-8")
    hostile = {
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
    cell = do("run", "7.14", "multi-arch", env=hostile)
    assert (cell["status"], "99.0" in cell["packages"].values()) == ("passed", False)
    assert not [path for _, path, _ in replica.requests if re.match(r"/user-index/simple/(torch|triton|rocm)", path)]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"hip": None}, "not a ROCm build but a CPU build"),
        ({"hip": None, "cuda": "13.0"}, "not a ROCm build but a CUDA"),
        ({"imports_as": "2.9.1+rocm7.1.1.git351ff442"}, "differs from the lock"),
        ({"code": "raise ImportError('libatomic.so.1: cannot open shared object file')"}, "import torch: ImportError"),
    ],
)
def test_another_build_under_a_rocm_name_fails_the_tag(replica, gpus, fault, said):
    gpus("gfx1151")
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72, **fault))
    cell = do("run", "7.2", "stable", exit_code=1)
    tag = checks(cell)["tag"]
    assert (tag["status"], said in tag["message"], tag["diagnosis"]["kind"] != "unknown") == ("failed", True, True)
    assert statuses(cell)["gemm[float16]"] == "skipped"


def test_a_torchvision_that_does_not_import_fails_the_tag(replica, gpus):
    gpus("gfx1151")
    body = {"torchvision/__init__.py": "raise RuntimeError('operator torchvision::nms does not exist')"}
    files = [*make.plain_set(*SET_72), make.wheel("torchvision", SET_72[1], body, tag=make.native())]
    replica.publish(at.RADEON.format("7.2"), files)
    assert checks(do("run", "7.2", "stable", exit_code=1))["tag"]["diagnosis"]["kind"] == "version-mismatch"


def test_a_wheel_that_is_no_zip_file_is_the_wheels_fault(replica):
    name, _ = make.torch(TORCH_72)
    replica.publish(at.RADEON.format("7.2"), [*make.plain_set(*SET_72), (name, lambda: b"not a zip" * 99)])
    assert do("lock", "7.2", "stable", exit_code=1)["status"] == "failed"


@pytest.mark.parametrize("how", [503, 429, "cut", "silent"])
def test_an_index_that_is_down_is_an_error_after_bounded_retries(replica, how):
    replica.publish(at.NEXT, make.multi_arch_set("10.0.0"))
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))  # An older release must not stand in.
    replica.fail("/pytorch/whl-next/torch/$", how)
    ended = cli(
        "lock", "--rocm", "latest", "--channel", "stable", "--gfx", "gfx1151,gfx1100", env={"UV_HTTP_TIMEOUT": 1}
    )
    assert (ended.returncode, {cell["status"] for cell in cells().values()}) == (3, {"error"})
    assert sum(path.endswith("/pytorch/whl-next/torch/") for _, path, _ in replica.requests) == 4


def test_a_passing_fault_is_retried_and_each_page_is_read_once(replica):
    targets = ("gfx1031", "gfx1100", "gfx1151")
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0", targets=targets))
    replica.fail("/torchaudio/$", 502, times=2)
    assert cli("lock", "--rocm", "7.14", "--channel", "stable", "--gfx", ",".join(targets), "-j", "3").returncode == 0
    pages = Counter(path for _, path, _ in replica.requests if path.endswith("/") and "amd.com" in path)
    assert (pages.pop(f"/{at.MULTI_ARCH}/torchaudio/"), set(pages.values())) == (3, {1})


def large_set(size=3_000_000):
    return make.plain_set(*SET_72, files={"torch/ballast": os.urandom(size)})


def test_lock_reads_only_the_edges_of_a_large_wheel(replica):
    replica.publish(at.RADEON.format("7.2"), large_set())
    torch = do("lock", "7.2", "stable")["lock"]["files"][0]
    assert torch["size"] > 3_000_000 > 20 * max(sent for path, sent in replica.sent.items() if "radeon" in path)


def test_without_ranges_lock_still_leaves_the_sdk_alone(replica):
    replica.ranges = False
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    assert "rocm-sdk-device-gfx1151" in wheel_set(do("lock", "7.14", "stable"))
    assert not list(Path("cache/store").glob("*/rocm_sdk*"))


def test_a_cut_download_resumes_also_in_the_next_run(replica, gpus):
    gpus("gfx1151")
    replica.publish(at.RADEON.format("7.2"), large_set())
    do("lock", "7.2", "stable", "--out", "reports")
    replica.fail("/torch-2", "cut", times=2)
    replica.fail("/torch-2", 500)
    assert "download was cut" in do("run", "7.2", "stable", "--locks", "reports", exit_code=3)["reason"]
    replica.mend()
    assert do("run", "7.2", "stable", "--locks", "reports")["status"] == "passed"
    assert max(replica.sent.values()) < 3_400_000


def test_a_stored_file_is_fetched_again_only_if_it_has_changed(replica, gpus):
    gpus("gfx1151")
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72))
    do("run", "7.2", "stable")
    replica.requests.clear()
    do("run", "7.2", "stable")
    assert not [path for method, path, _ in replica.requests if method == "GET" and "/torch-" in path]
    replica.publish(at.RADEON.format("7.2"), make.plain_set(*SET_72, hip=None))
    assert do("run", "7.2", "stable", exit_code=1)["status"] == "failed"


@pytest.mark.parametrize("broken", [False, True])
def test_credentials_are_used_and_never_written_down(replica, gpus, broken):
    gpus("gfx1151")
    replica.publish(at.NEXT, make.multi_arch_set("10.0.0"))
    replica.credentials = "deploy:s3cr@t"
    signed = replica.url.replace("://", "://deploy:s3cr%40t@")
    if broken:
        replica.fail("/numpy/", 400)
    env = {"ROCM_MATRIX_MIRROR": signed, "PIP_INDEX_URL": f"{signed}/{at.USER_INDEX}"}
    ended = cli("run", "--rocm", "10", "--channel", "stable", "--gfx", "host", "--suite", "smoke", env=env)
    assert ended.returncode == (3 if broken else 0), ended.stderr
    written = [path for folder in ("reports", "cache/history") for path in Path(folder).rglob("*") if path.is_file()]
    assert "s3cr" not in "".join([ended.stdout, ended.stderr, *(p.read_text(encoding="utf-8") for p in written)])


def test_the_users_proxy_is_used(replica):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    env = {"PIP_PROXY": replica.url, **dict.fromkeys(("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"), "")}
    do("lock", "7.14", "stable", exit_code=3, env=env)
    assert replica.requests[0][1] == f"{replica.url}/{at.MULTI_ARCH}/torch/"  # The form of a request to a proxy.


def test_a_matrix_file_pins_adds_a_channel_and_asks_for_every_device(replica):
    for release in ("10.3.0a20261101", "10.3.0a20261102"):
        replica.publish("inhouse/simple", make.multi_arch_set(release, targets=("gfx1151", "gfx1100")))
    Path("m.toml").write_text(
        f"""
        [matrix]
        channel = "In_House"
        gfx = "gfx1151"
        device-all = true
        pins = {{ torch = "2.12.0+rocm10.3.0a20261101", numpy = "1.26" }}
        [channels.in-house]
        sources = [{{ layout = "multi-arch", url = "{replica.url}/inhouse/simple/" }}]
        """,
        encoding="utf-8",
    )
    assert cli("lock", "--matrix", "m.toml").returncode == 0
    packages = only_cell()["packages"]
    assert (packages["rocm-sdk-device-gfx1100"], packages["numpy"]) == ("10.3.0a20261101", "1.26")


def test_the_reference_prefers_a_wheel_folder_then_the_cpu_index_then_the_users_index(replica):
    def torch(env=None):
        assert cli("lock", "--channel", "reference", env=env).returncode == 0
        return only_cell()["packages"]["torch"]

    assert torch() == "99.0"
    replica.publish(at.PYTORCH.format("cpu"), make.plain_set("2.12.0+cpu", "0.27.0+cpu", None, hip=None))
    assert (torch(), only_cell()["packages"]["torchvision"]) == ("2.12.0+cpu", "0.27.0+cpu")
    unfit = make.write("unfit", [make.torch("2.11.0+cpu", tag=make.native("windows")), make.torch("2.9.1+rocm7.2.0")])
    assert torch({"UV_FIND_LINKS": unfit}) == "2.12.0+cpu"
    assert torch({"PIP_FIND_LINKS": make.write("my wheels", [make.torch("2.10.0+cpu", hip=None)])}) == "2.10.0+cpu"
    assert only_cell()["python"] == PYTHON


def test_the_newest_nightly_of_a_release_is_found_on_either_layout(replica):
    replica.publish(at.MULTI_ARCH_NIGHTLY, make.multi_arch_set("7.14.0a20260608"))
    replica.publish(at.FAMILY_NIGHTLY.format("gfx1151"), make.family_set("7.14.0a20260612"))
    assert do("lock", "7.14", "nightly")["lock"]["date"] == "2026-06-12"


@pytest.mark.parametrize("cut", ["rocm-rel-7.2/$", "/torch-2"])
def test_a_cut_is_noticed_although_the_server_gives_no_length(replica, cut):
    replica.ranges = replica.lengths = False
    publish_72(replica)
    replica.fail(cut, "cut", times=1)
    assert wheel_set(do("lock", "7.2", "stable"))["torch"] == "2.10.0+rocm7.2.0.lw.gitb6ee5fde"


def test_numpy_is_wanted_but_only_a_declared_dependency_is_required(replica):
    versions = [f"{base}+rocm7.2.0" for base in ("2.9.1", "0.24.0", "2.9.0")]
    files = [*make.plain_set(*versions), make.wheel("torchvision", versions[1], tag=make.native())]
    replica.publish(at.RADEON.format("7.2"), files)
    del replica.pages[f"/{at.USER_INDEX}/numpy/"]
    assert "cannot be had" in do("lock", "7.2", "stable")["notes"][0]
    del replica.pages[f"/{at.USER_INDEX}/filelock/"]
    assert "filelock" in checks(do("lock", "7.2", "stable", exit_code=3))["resolve"]["output"]


def test_latest_says_that_the_current_index_was_empty_and_a_sign_in_page_is_an_error(replica):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    assert "whl-next/, which lists no torch" in do("lock", "latest", "stable")["notes"][0]
    replica.pages[f"/{at.NEXT}/torch/"] = {"portal": '<form action="/login"><input type="password"></form>'}
    assert do("lock", "latest", "stable", exit_code=3)["status"] == "error"
