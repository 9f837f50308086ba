"""Real cells through a real single-node Slurm, which this starts and stops. Run by `nox -s "real(slurm)"`."""

import getpass
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import PY, PYTHON, ROOT, cells, checks, cli, command, hosts, only_cell, standins, start, wait_for
from support.replica import MULTI_ARCH

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 Features=control,gfx1151,mi300x Gres=gpu:1
GresTypes=gpu
PartitionName=gpu Nodes=ALL State=UP
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def ask(*arguments):
    return subprocess.run(arguments, capture_output=True, encoding="utf-8", check=False).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    missing = [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)]
    assert not missing, "run as root, after: apt-get install slurmctld slurmd slurm-client munge"
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        Path(home).chmod(0o755)
        host, ports = socket.gethostname().partition(".")[0], [free_port(), free_port()]
        text = CONFIGURATION.format(home=home, host=host, user=getpass.getuser(), ports=ports)
        patch.setenv("SLURM_CONF", str(hosts.put(home, "slurm.conf", text)))
        hosts.put(home, "gres.conf", "Name=gpu File=/dev/null\n")  # Slurm allocates it, and sets a GPU's variables.
        hosts.put(home, "munge.key", os.urandom(64).hex()).chmod(0o600)
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        daemons = [subprocess.Popen(["munged", "-Ff", *(f"--{k}={home}/munge.{v}" for k, v in files.items())])]
        try:
            wait_for(Path(home, "munge.socket").exists, 10)
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            wait_for(lambda: "idle" in ask("sinfo", "--noheader"), 60)
            yield
        finally:
            ask("scancel", "--me")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


@pytest.fixture
def options(reference_run):
    """Two cells of real CPU torch: the reference, and the same wheel as a local build."""
    torch = only_cell(reference_run / "reports")["lock"]["files"][0]
    source = Path(torch["url"].removeprefix("file://").replace("%2B", "+"))
    Path("wheels").mkdir()
    Path("wheels", torch["filename"]).symlink_to(next(reference_run.glob("cache/store/*/torch-*"), source))

    def write(slurm="", matrix='channel = ["reference", "local"]\ngfx = "cpu"'):
        text = f'[matrix]\n{matrix}\npython = "{PYTHON}"\n[local.mine]\nwheels = "wheels"\n[run]\nsuite = "smoke"\n'
        Path("m.toml").write_text(f'{text}{slurm}\n[slurm.gfx.cpu]\nconstraint = "control"\n', encoding="utf-8")
        return ["run", "--matrix", "m.toml", "--executor", "slurm"]

    return write


def queue():
    return dict(line.split() for line in ask("squeue", "--noheader", "--format=%j %i").splitlines())


def has_reached(cell, check):
    log = Path("reports/cells", cell, "cell.log")
    return log.exists() and f"\n{check} passed" in log.read_text(encoding="utf-8")


def test_one_cell_passes_while_the_other_is_cancelled_midway(options):
    victim = f"local-cpu-linux-{PY}-mine"
    with start(command(*options())) as process:
        wait_for(lambda: has_reached(victim, "device"), 300)
        ask("scancel", queue()[victim])
        output = process.communicate()[0]
    assert process.returncode == 3, output
    assert [cell["status"] for cell in cells().values()] == ["error", "passed"]
    made = checks(cells()[victim])
    assert made["tag"]["status"] == "passed"
    assert "CANCELLED" in made["slurm"]["message"]


def test_ctrl_c_cancels_the_jobs(options):
    with start(command(*options())) as process:
        wait_for(lambda: len(queue()) == 2 and Path(f"reports/cells/reference-cpu-linux-{PY}/cell.log").exists())
        process.send_signal(signal.SIGINT)
        process.communicate()
    wait_for(lambda: not queue())
    assert process.returncode == 3
    assert {cell["status"] for cell in cells().values()} == {"error"}


def test_a_job_that_runs_out_of_time_is_an_error(options):
    slow = '[slurm]\nminutes = 1\n[project]\ncommands = [["python", "-c", "import time; time.sleep(900)"]]'
    assert cli(*options(slow, 'channel = "reference"')).returncode == 3
    assert re.search("time limit|TIMEOUT", only_cell()["reason"])


def test_the_manuals_example_runs_on_an_allocated_gpu(replica, gpus):
    gpus("gfx942")
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.0", targets=["gfx942"]))
    manual = (ROOT / "docs/ci.md").read_text(encoding="utf-8")
    example = re.search(r"```toml\n(\[slurm\].*?)```", manual, re.DOTALL)[1]
    hosts.put(".", "cluster.toml", f'[matrix]\nrocm = "7.14"\nchannel = "stable"\ngfx = "gfx942"\n{example}')

    ended = cli("run", "--matrix", "cluster.toml", "--executor", "slurm")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert only_cell()["status"] == "passed"
    assert only_cell()["host"]["env"]["GPU_DEVICE_ORDINAL"] == "0"


def test_a_refused_job_and_a_node_without_the_gpu_are_errors(options):
    places = '[slurm.gfx.gfx1151]\nconstraint = "gfx1151"\n[slurm.gfx.gfx942]\ngres = "gpu:mi300:1"'
    assert (
        cli(*options(places, 'rocm = 7.14\nchannel = "stable"\ngfx = ["gfx1151", "gfx942", "gfx950"]')).returncode == 3
    )
    bare, refused, unplaced = cells().values()
    assert bare["status"] == "error"
    assert "node without gfx1151" in bare["reason"]
    assert refused["status"] == "error"
    assert "refused" in refused["reason"]
    assert unplaced["status"] == "skipped"
