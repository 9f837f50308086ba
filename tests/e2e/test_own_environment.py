"""An environment stays the user's own: nothing of theirs is lost or shown, and they get what was verified."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from rocm_matrix.environment import users
from rocm_matrix.environment.find import read_environment
from rocm_matrix.environment.journal import open_journal
from rocm_matrix.environment.settings import read_settings
from support import cells, checks, cli, on_linux, only_cell, standins
from support.environments import (
    InProcess,
    append,
    change_settings,
    install,
    installed,
    make_venv,
    pip,
    site_packages,
    snapshot,
    start_python,
)
from support.hosts import put
from support.replica import MULTI_ARCH
from support.scenario import SELECTED, publish

pytestmark = [on_linux, pytest.mark.slow, pytest.mark.usefixtures("one_gpu")]
CUDA_TORCH = standins.torch("2.7.0", hip=None, cuda="12.6")
TARGETS = (
    "from torch import cuda; "
    "print(*(cuda.get_device_properties(n).gcnArchName[:7] for n in range(cuda.device_count())))"
)
NEEDS_A_VARIABLE = "if not os.getenv('TORCH_CURE'): FAULTS['train'] = 'raise Wrong(\"did not learn\")'"


def succeed(*arguments):
    ended = InProcess(*arguments)
    assert ended.code == 0, ended.output
    return ended


def setup(*options):
    return succeed("setup", "--env", "env", "--checks", "train", "--yes", *options)


def stored():
    return read_settings(read_environment(Path("env")))


def use_without_a_run():
    succeed("lock", *SELECTED, "--gfx", "host")
    return succeed("use", only_cell()["id"], "--env", "env", "--yes")


def test_undo_asks_before_it_displaces_the_users_work_and_keeps_it(replica):
    publish(replica)
    make_venv("env", [CUDA_TORCH])
    shared = put(Path.cwd(), "shared.env", "# mine\n")
    Path("env/rocm-settings.env").symlink_to(shared)
    use_without_a_run()
    install("env", [standins.wheel("numpy", "1.26")])
    put(site_packages(), "torch/lib/my-kernels.dat", "by hand")
    append(site_packages() / "torchvision/__init__.py", "# my patch")
    before = snapshot()
    declined = InProcess("use", "--undo", "--env", "env")
    assert declined.code == 3
    assert "my-kernels.dat" in declined.text
    assert snapshot() == before

    assert "numpy 1.26" in succeed("use", "--undo", "--env", "env", "--yes").text
    assert installed() == {"torch": "2.7.0", "numpy": "1.26"}
    saved = sorted(path.name for path in Path("env/rocm-matrix-saved").rglob("*") if path.is_file())
    assert saved == ["__init__.py", "my-kernels.dat"]
    assert Path("env/rocm-settings.env").is_symlink()


def test_clean_names_the_kept_copies_and_forget_spares_a_file_that_was_added_by_hand(replica, monkeypatch):
    publish(replica)
    make_venv("env", [CUDA_TORCH])
    put(site_packages(), "torch/notes.txt", "by hand")
    use_without_a_run()
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("reports")
        assert "use --forget --env " in succeed("clean", "--dry-run").text
    succeed("use", "--forget", "--env", "env", "--yes")
    assert [path.name for path in Path("env/rocm-matrix-saved").rglob("*.*") if path.is_file()] == ["notes.txt"]
    assert "--forget" not in succeed("clean", "--dry-run").text


def test_a_secret_in_the_settings_is_kept_and_reaches_no_output(replica):
    secret = "hf_Zx8Kq2LmN4"
    publish(replica, code="FAULTS['train'] = 'raise Wrong(os.environ[\"HF_TOKEN\"])'")
    make_venv()
    put("env", "rocm-settings.env", f"HF_TOKEN={secret}\n")
    succeed("lock", *SELECTED, "--gfx", "host")
    used = cli("use", only_cell()["id"], "--env", "env", "--yes")
    checked = cli("check", "--env", "env", "--checks", "train", env={"PYTHONINSPECT": "1"})
    assert (used.returncode, checked.returncode) == (0, 1)
    assert "Traceback" not in checked.stderr
    reports = "".join(path.read_text(errors="replace") for path in Path("reports").rglob("*") if path.is_file())
    assert secret not in used.stdout + checked.stdout + checked.stderr + reports
    assert stored() == {"HF_TOKEN": secret}
    assert cli("check", "--env", "env", "--checks", "numpy", env={"PYTHONINSPECT": "1"}).returncode == 0


@pytest.mark.parametrize("has_torch", [False, True])
def test_of_the_shells_variables_only_one_that_a_check_needs_is_stored(replica, monkeypatch, has_torch):
    publish(replica, code=NEEDS_A_VARIABLE)
    make_venv("env", [standins.torch("2.12.0+rocm7.14.0", code=NEEDS_A_VARIABLE)] if has_torch else [])
    for name in ("TRITON_INTERPRET", "HIPPO_DB", "TORCH_CURE"):
        monkeypatch.setenv(name, "1")
    assert "HIPPO_DB" in setup("--rocm", "7.14").text.partition("checks passed")[0]
    assert stored() == {"TORCH_CURE": "1"}
    assert bool(replica.sent) != has_torch
    assert "(constraint) torch==2.12.0" in pip("env", "install", "torch>=99").stdout


def test_use_leaves_out_what_only_happened_to_be_set(replica, monkeypatch):
    publish(replica)
    with monkeypatch.context() as shell:
        for name in ("HIP_LAUNCH_BLOCKING", "CC", "MIOPEN_ENABLE_LOGGING", "MIOPEN_FIND_MODE"):
            shell.setenv(name, "1")
        succeed("run", *SELECTED, "--gfx", "host", "--checks", "train")
    make_venv()
    assert "left out: CC=1 HIP_LAUNCH_BLOCKING=1" in succeed("use", "best", "--env", "env", "--yes").text
    assert stored() == {"MIOPEN_FIND_MODE": "1"}


def test_check_runs_without_what_a_plain_start_does_not_get():
    needs_a_library = "if 'mine' not in os.getenv('LD_LIBRARY_PATH', ''): FAULTS['numpy'] = 'raise Wrong(\"no\")'"
    make_venv("env", [standins.torch("2.12.0+rocm7.14.0", code=f"{NEEDS_A_VARIABLE}\n{needs_a_library}")])
    change_settings(read_environment(Path("env")), {"TORCH_CURE": "1"})
    append("env/rocm-settings.env", "LD_LIBRARY_PATH=/mine")
    assert InProcess("check", "--env", "env", "--checks", "train,numpy").code == 1
    assert checks(only_cell())["train"]["status"] == "passed"
    assert "LD_LIBRARY_PATH" in checks(only_cell())["host[settings]"]["message"]
    assert InProcess("tune", "--env", "env", "--try", "LD_LIBRARY_PATH=/mine", "--apply").code == 2

    (site_packages() / "_rocm_matrix_settings.py").unlink()
    assert InProcess("check", "--env", "env", "--checks", "train").code == 1
    assert "TORCH_CURE" in checks(only_cell())["host[settings]"]["message"]


def test_programs_keep_their_gpu_when_the_hosts_gpus_change(gpus):
    def change_host(*targets):
        shutil.rmtree("sysroot/sys")
        gpus(*targets)

    change_host("gfx1036", "gfx1100")
    make_venv("env", [standins.torch("2.12.0+rocm7.14.0")])
    setup()
    for targets in (("gfx1036", "gfx1100"), ("gfx1100", "gfx1036"), ("gfx1100",)):
        change_host(*targets)
        assert start_python(TARGETS) == "gfx1100"
    succeed("check", "--env", "env", "--checks", "train")
    change_host("gfx1036")
    assert (
        "is gone"
        in subprocess.run(["env/bin/python", "-c", "import torch"], capture_output=True, text=True, check=True).stderr
    )


def test_two_different_discrete_gpus_are_both_served_or_one_is_hidden(replica, gpus):
    gpus("gfx1100", "gfx1201")
    publish(replica, "gfx1100", "gfx1201")
    make_venv()
    assert "gfx1201, which is hidden" in setup(*SELECTED, "--gfx", "gfx1100").text
    assert start_python(TARGETS) == "gfx1100"
    succeed("use", "--undo", "--env", "env")

    assert "also serves this host's gfx1201" in setup(*SELECTED).text
    assert {"amd-torch-device-gfx1100", "amd-torch-device-gfx1201"} <= installed().keys()
    assert start_python(TARGETS) == "gfx1100 gfx1201"


def test_a_change_and_a_check_keep_clear_of_each_other():
    environment = read_environment(make_venv())
    with users.running_on(environment):
        assert "is running on" in InProcess("use", "--undo", "--env", "env").text
    with open_journal(environment):
        for command in ("check", "tune"):
            assert "is changing" in InProcess(command, "--env", "env").text


def test_a_replaced_torch_says_so_with_a_command_that_restores_it(replica):
    publish(replica)
    make_venv()
    use_without_a_run()
    start = ["env/bin/python", "-c", "import torch"]
    install("env", [CUDA_TORCH])
    (line,) = subprocess.run(start, capture_output=True, text=True, check=True).stderr.splitlines()
    assert "torch 2.7.0 has replaced the tested 2.12.0+rocm7.14.0" in line
    succeed(*shlex.split(line.partition("restore it: rocm-matrix ")[2]), "--yes")
    assert subprocess.run(start, capture_output=True, text=True, check=True).stderr == ""


def test_an_explicit_choice_is_honoured_and_an_upgrade_must_be_no_worse(replica):
    publish(replica)
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.1"))
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.2", code="FAULTS['float64'] = 'raise Wrong(\"no\")'"))
    make_venv("env", [standins.torch("2.11.0+rocm7.13.0")])
    setup(*SELECTED)
    assert installed()["torch"].endswith("7.14.0")

    upgrade = ["setup", "--env", "env", "--upgrade", "--rocm", "7.14.0,7.14.1,7.14.2", "--channel", "multi-arch", "-y"]
    assert "worse than the present torch in: float64" in succeed(*upgrade).text
    assert installed()["torch"].endswith("7.14.1")


def test_a_venv_that_is_made_again_gets_the_set_that_passed_here(replica):
    publish(replica)
    setup(*SELECTED)
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.0", "2.12.1", "0.27.1"))
    shutil.rmtree("env")
    setup()
    assert installed()["torch"] == "2.12.0+rocm7.14.0"
    assert [cell["status"] for cell in cells().values()].count("passed") == 1
