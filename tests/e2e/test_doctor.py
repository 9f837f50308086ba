import json

from support import cli, on_linux
from support.hosts import put, sysroot


def doctor(*arguments):
    ended = cli("doctor", "--json", *arguments)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def test_a_host_without_gpus():
    found = doctor()
    assert found["gpus"] == []
    assert [finding["kind"] for finding in found["findings"]] == ["gpu-not-found"]


def test_every_gpu_is_listed_and_nothing_is_changed(tmp_path):
    sysroot(tmp_path / "sysroot", "gfx1036", "gfx1100", "gfx942", None)
    before = sorted(tmp_path.rglob("*"))
    gpus = doctor()["gpus"]
    assert [gpu["gfx"] for gpu in gpus] == ["gfx1036", "gfx1100", "gfx942", None]
    assert [gpu["integrated"] for gpu in gpus] == [True, False, None, None]
    assert sorted(tmp_path.rglob("*")) == before


@on_linux
def test_errors_come_first_with_their_fix(tmp_path):
    root = sysroot(tmp_path / "sysroot", "gfx1031")
    (root / "dev/kfd").chmod(0)
    shown = cli("doctor", env={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}).stdout
    assert "gfx1031, 17.2 GB, discrete" in shown
    assert shown.index("error: This user has no") < shown.index("usermod") < shown.index("gfx1031 appear as gfx1030")
    assert shown.count("error: ") == 1


@on_linux
def test_the_host_is_held_against_the_chosen_release(tmp_path):
    put(sysroot(tmp_path / "sysroot", "gfx1100"), "opt/rocm/.info/version", "7.0.1\n")

    def kinds(rocm, python):
        findings = doctor("--rocm", rocm, "--channel", "stable", "--python", python)["findings"]
        return [each["kind"] for each in findings if each["kind"] != "disk-full"]

    assert kinds("7.2", "3.14") == ["system-rocm", "python-without-wheels"]
    assert kinds("7.14", "3.12") == []


@on_linux
def test_a_fix_is_given_once(tmp_path):
    sysroot(tmp_path / "sysroot", "gfx1100")
    assert cli("doctor", env={"HIP_VISIBLE_DEVICES": "1"}).stdout.count("Set HIP_VISIBLE_DEVICES=0.") == 1


def test_a_snapshot_that_is_not_there():
    ended = cli("doctor", env={"ROCM_MATRIX_SYSROOT": "nowhere"})
    assert ended.returncode == 2
    assert "nowhere is not a folder" in ended.stderr
