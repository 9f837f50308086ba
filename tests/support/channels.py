"""Cells and published sets for the tests of choosing, downloading and installing."""

from rocm_matrix.matrix.cell import Cell
from support import PYTHON, cli, hosts, only_cell, standins
from support.replica import RADEON

TORCH_72 = "2.9.1+rocm7.2.0.lw.git7e1940d4"
SET_72 = (TORCH_72, "0.24.0+rocm7.2.0.gitb919bd0c", "2.9.0+rocm7.2.0.gite3c6ee2b", "3.5.1+rocm7.2.0.gita272dfa8")
NEWER_SET_72 = (
    "2.10.0+rocm7.2.0.lw.gitb6ee5fde",
    "0.25.0+rocm7.2.0.git82df5f59",
    "2.10.0+rocm7.2.0.git5047768f",
    "3.6.0+rocm7.2.0.gitba5c1517",
)


def cell(rocm, channel, gfx="gfx1151", os="linux", python=PYTHON, **more):
    return Cell(id="cell", rocm=rocm, channel=channel, gfx=gfx, os=os, python=python, **more)


def publish_72(replica):
    """Publish two sets of ROCm 7.2, and the torchvision that is known not to work."""
    broken = standins.wheel("torchvision", "0.25.0+rocm7.2.0.gitaa35ca19", tag=standins.native())
    replica.publish(RADEON.format("7.2"), [*standins.plain_set(*SET_72), *standins.plain_set(*NEWER_SET_72), broken])


def install_system_rocm():
    """Give the test's host the system ROCm that the 7.2 wheels load."""
    hosts.put("sysroot", "opt/rocm/.info/version", "7.2.0")


def one_cell(action, rocm, channel, *more, gfx="gfx1151", exit_code=0, env=None):
    """Run a command for one cell, check its exit code, and return the cell's result."""
    suite = ["--suite", "smoke"] if action == "run" else []
    ended = cli(action, "--rocm", rocm, "--channel", channel, "--gfx", gfx, *suite, *more, env=env)
    assert ended.returncode == exit_code, ended.stdout + ended.stderr
    return only_cell()
