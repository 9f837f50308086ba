"""The local channel, and audits from the command line."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from rocm_matrix.wheels.net.partial import FIRST_PIECE_BYTES
from support import PY, cells, checks, cli, hosts, on_linux, only_cell, standins, statuses
from support.binaries import fat_library
from support.replica import MULTI_ARCH
from support.scenario import SELECTED, faults, publish, trace

pytestmark = [on_linux, pytest.mark.slow]
SOURCE_BUILDS = [
    *standins.plain_set("2.7.0a0+gitbfd8155", "0.22.0+9eb57cd", None),
    *standins.plain_set("2.9.0a0+git1c57644", "0.24.0a0+c85f008", None),
]


@pytest.fixture(autouse=True)
def one_gpu(gpus, replica):
    gpus("gfx1151")


def test_each_build_in_a_folder_is_a_cell_with_its_own_companions():
    standins.write("dist", SOURCE_BUILDS)
    assert cli("run", "--wheels", "dist", "--gfx", "host", "--suite", "smoke").returncode == 0
    assert {name: cell["packages"]["torchvision"] for name, cell in cells().items()} == {
        f"local-gfx1151-linux-{PY}-v2_7_0a0_gitbfd8155": "0.22.0+9eb57cd",
        f"local-gfx1151-linux-{PY}-v2_9_0a0_git1c57644": "0.24.0a0+c85f008",
    }


def test_a_cpu_build_in_the_folder_fails_the_tag_and_a_cuda_gpu_is_no_gfx_target():
    standins.write("dist", [standins.torch("2.7.0a0+gitbfd8155", hip=None, cuda="13.0")])
    assert cli("run", "--wheels", "dist", "--gfx", "host").returncode == 1
    assert statuses(only_cell())["tag"] == "failed"
    ended = cli("run", "--wheels", "dist", "--gfx", "cuda", "--suite", "smoke")
    assert ended.returncode == 0
    assert only_cell()["device"]["gfx"] == "cuda"
    assert "No ROCm cell ran" in ended.stdout


def source(build, more=""):
    text = '[matrix]\nrocm = 7.14\nchannel = ["local", "stable"]\n[run]\nsuite = "smoke"\n'
    text += '[local.mine]\nwheels = "out/{gfx}"\n'
    hosts.put("work", "m.toml", f"{text}build = {json.dumps(build)}\n{more}")
    return ["--matrix", "work/m.toml"]


def test_a_build_command_runs_when_wheels_are_missing_or_on_request_and_sits_beside_published_cells(replica):
    publish(replica)
    standins.write("work/made", SOURCE_BUILDS[:2])
    script = "import shutil, sys; print('for', sys.argv[1]); shutil.copytree('made', sys.argv[2], dirs_exist_ok=True)"
    options = source(
        [sys.executable, "-c", script, "{gfx}", "{wheels}"], 'rocm-tree = "tree"\nenv = { EXTRA = "{rocm_tree}/x" }'
    )
    local = f"local-gfx1151-linux-{PY}-mine"
    built = []
    for more in ([], [], ["--rebuild"]):
        assert cli("run", *options, *more, env=faults()).returncode == 0
        built.append(statuses(cells()[local]).get("build"))
    assert built == ["passed", None, "passed"]
    assert "for gfx1151" in cells()[local]["log"]
    assert len(cells()) == 2
    env, tree = trace()[-1]["env"], str(Path("work/tree").absolute())
    assert env["ROCM_PATH"] == tree
    assert env["LD_LIBRARY_PATH"].split(":")[0] == f"{tree}/lib"
    assert env["EXTRA"] == f"{tree}/x"


def test_a_failed_build_is_the_cells_result_and_its_leftovers_are_not_trusted():
    standins.write("work/made", SOURCE_BUILDS[:1])
    script = "import shutil, sys; shutil.copytree('made', sys.argv[1], dirs_exist_ok=True); sys.exit('linker error')"
    for _ in range(2):
        assert cli("run", *source([sys.executable, "-c", script, "{wheels}"]), "--channel", "local").returncode == 1
        assert "linker error" in checks(only_cell())["build"]["output"]


@pytest.mark.skipif(not shutil.which("podman"), reason="needs Podman")
def test_a_build_command_can_be_a_container_build(tmp_path):
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/graph"\nrunroot = "{tmp_path}/r"\n'
    env = {"CONTAINERS_STORAGE_CONF": hosts.put(tmp_path, "storage.conf", storage)}
    standins.write("work/gfx1151", SOURCE_BUILDS[:2])
    hosts.put("work", "Containerfile", "FROM scratch\nARG GFX\nCOPY $GFX /\n")
    ended = cli(
        "run",
        *source(["podman", "build", "--build-arg=GFX={gfx}", "--output={wheels}", "."]),
        "--channel",
        "local",
        env=env,
    )
    assert ended.returncode == 0, ended.stderr
    assert statuses(only_cell())["build"] == "passed"


def test_an_audit_needs_no_gpu_fetches_each_file_once_and_never_passes(replica):
    publish(replica, "gfx942", "gfx1100")
    empty = standins.wheel("amd-torch-device-gfx1100", "2.12.0+rocm7.14.0", {}, tag=standins.native())
    replica.publish(MULTI_ARCH, [empty])
    assert cli("audit", *SELECTED, "--gfx", "gfx942,gfx1100", "-j", "2").returncode == 1
    sound, hollow = cells().values()
    assert sound["status"] == "resolved"
    assert "1 of 1" in checks(sound)["device-code"]["message"]
    assert hollow["status"] == "failed"
    assert statuses(hollow)["device-code"] == "failed"
    ranges = [part for _, path, part in replica.requests if "/torch-" in path]
    assert ranges.count(f"bytes=0-{FIRST_PIECE_BYTES - 1}") == 1
    assert not Path("cache/venvs").exists()


def test_an_audit_of_a_folder_sees_the_faults_that_choosing_would_avoid():
    library = {"torch/lib/libtorch_hip.so": fat_library("gfx11-generic")}
    standins.write("dist", standins.plain_set("2.9.1+rocm7.2.0", "0.25.0+rocm7.2.0", None, files=library))
    assert cli("audit", "--wheels", "dist", "--gfx", "gfx1102,gfx1201").returncode == 1
    found = [(statuses(cell)["set"], statuses(cell)["device-code"]) for cell in cells().values()]
    assert found == [("failed", "passed"), ("failed", "failed")]


def test_an_environment_is_audited_without_being_imported():
    torch = standins.write("dist", [standins.torch("2.9.1+rocm7.2.0", code="raise SystemExit('imported')")])
    subprocess.run([sys.executable, "-m", "uv", "venv", "-q", f"--python={sys.executable}", "env"], check=True)
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", "--python=env", "--no-deps", *torch.iterdir()], check=True
    )
    assert cli("audit", "--env", "env", "--gfx", "gfx1151,gfx942").returncode == 1
    assert [cell["status"] for cell in cells().values()] == ["resolved", "failed"]


def test_a_wheel_whose_library_cannot_be_inflated_fails_its_audit():
    (wheel,) = standins.write("dist", [standins.torch("2.9.1+rocm7.2.0")]).iterdir()
    with zipfile.ZipFile(wheel) as archive:
        member = archive.getinfo("torch/lib/libtorch_hip.so")
    content = bytearray(wheel.read_bytes())
    content[member.header_offset + 30 + len(member.filename) + member.compress_size // 2] ^= 0xFF
    wheel.write_bytes(content)
    assert cli("audit", "--wheels", "dist", "--gfx", "gfx1151").returncode == 1
    assert [statuses(only_cell())[name] for name in ("set", "device-code")] == ["failed", "warning"]


def test_resuming_does_not_keep_the_pass_of_a_wheel_that_was_replaced():
    options = ["--wheels", "dist", "--gfx", "host", "--suite", "smoke", "--resume"]
    exit_codes = []
    for hip in ("7", None):
        standins.write("dist", [standins.torch("2.7.0a0+gitbfd8155", hip=hip)])
        exit_codes.append(cli("run", *options).returncode)
    assert exit_codes == [0, 1]


def test_a_runner_builds_the_local_cells_that_the_planning_host_did_not():
    standins.write("work/made", SOURCE_BUILDS[:1])
    script = "import shutil, sys; shutil.copytree('made', sys.argv[1], dirs_exist_ok=True)"
    options = [*source([sys.executable, "-c", script, "{wheels}"]), "--channel", "local"]
    cli("lock", *options, "--no-build", "--out", "locks")
    assert not Path("work/out").exists()
    assert cli("run", *options, "--locks", "locks").returncode == 0
    assert statuses(only_cell())["build"] == "passed"


def test_pack_replaces_only_its_own_wheels():
    (original,) = standins.write("dist", [standins.wheel("torch", "2.9.1")]).iterdir()
    subprocess.run([sys.executable, "-m", "uv", "venv", "-q", f"--python={sys.executable}", "env"], check=True)
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", "--python=env", original], check=True)
    before = original.read_bytes()
    assert [cli("pack", "--env", "env", "--out", out).returncode for out in ("dist", "new", "new")] == [2, 0, 0]
    assert original.read_bytes() == before
