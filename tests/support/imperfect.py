"""Two nights of real runs of stand-in wheels, with lasting faults on every GPU, as published builds have.

The hosts are pretended and the rates are planted. alpha and beta have a gfx1151, gamma has a gfx1100, and no host has
the matrix's gfx942. The second nightly breaks a convolution and a test of the project on gamma, and halves beta's rate.
"""

from support import PYTHON, hosts, standins
from support.fleet import WRONG, on_host, reporting_rate
from support.replica import MULTI_ARCH, NEXT_NIGHTLY

BENCH = "bench[gemm-float16]"
NIGHTLIES = ("10.3.0a20261101", "10.3.0a20261102")
_GPUS = {"alpha": "gfx1151", "beta": "gfx1151", "gamma": "gfx1100"}
_MATRIX = f"""
[matrix]
rocm = "latest"
channel = ["multi-arch", "nightly"]
gfx = ["gfx942", "gfx1100", "gfx1151"]
os = "linux"
python = "{PYTHON}"

[project]
requirements = ["pytest"]
commands = [["pytest", "-q", "test_project.py"]]
"""
_PROJECT = """
import os, pytest, torch
def test_one(): pass
def test_two(): assert not (os.environ["STANDIN_GPUS"] == "gfx1100" and torch.__version__.endswith("1102"))
@pytest.mark.skip(reason="later")
def test_later(): pass
"""
# One cause on every GPU, with a line of its own on each.
_NO_KERNEL = "raise RuntimeError('HIP error: invalid device function on ' + os.environ['STANDIN_GPUS'])"
_LASTING = {"fft[nd]": _NO_KERNEL, "limits[conv1d-float16]": WRONG, "float8[product]": WRONG}


def _publish(replica, index, release, faults):
    targets = tuple(sorted(set(_GPUS.values())))
    replica.publish(index, standins.multi_arch_set(release, targets=targets, code=f"FAULTS = {faults!r}"))


def _night(folder, number, faults_by_host, *options):
    """Run on every host, and merge their results into `night-NUMBER/merged`."""
    runs = []
    for name, gfx in _GPUS.items():
        runs.append(f"night-{number}/{name}")
        arguments = ["run", "--matrix", "m.toml", "--out", runs[-1], *options]
        ended = on_host(folder, *arguments, name=name, gpus=(gfx,), faults=faults_by_host.get(name))
        assert ended.returncode == 1, ended.stdout + ended.stderr
    ended = on_host(folder, "report", *runs, "--out", f"night-{number}/merged", "--history-dir", "history")
    assert ended.returncode == 1, ended.stdout + ended.stderr


def play(folder, replica):
    """Fill a folder with both nights. The first has only the nightly, and the second also a release."""
    hosts.put(folder, "m.toml", _MATRIX)
    hosts.put(folder, "test_project.py", _PROJECT)
    _publish(replica, NEXT_NIGHTLY, NIGHTLIES[0], _LASTING | {BENCH: reporting_rate(100)})
    _night(folder, 1, {}, "--channel", "nightly")

    _publish(replica, NEXT_NIGHTLY, NIGHTLIES[1], _LASTING | {BENCH: reporting_rate(100)})
    _publish(replica, MULTI_ARCH, "7.14.1", {"limits[conv1d-float16]": WRONG, BENCH: reporting_rate(80)})
    halved = reporting_rate(50)
    only_in_nightly = "if '10.3' in sys.modules['torch'].__version__: {}\nelse: {}"
    faults = {
        "beta": {BENCH: only_in_nightly.format(halved, reporting_rate(80))},
        "gamma": {"conv2d[float16]": only_in_nightly.format(WRONG, "pass"), "model[video-float16]": WRONG},
    }
    _night(folder, 2, faults)
