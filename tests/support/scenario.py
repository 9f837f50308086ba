"""A stand-in release on the replica, and what its torch did."""

import json
from pathlib import Path

from support import standins
from support.replica import MULTI_ARCH

SELECTED = ["--rocm", "7.14", "--channel", "multi-arch"]


def publish(replica, *targets, **options):
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.0", targets=targets or ("gfx1151",), **options))


def faults(planted=None):
    """The variables that plant these faults in the stand-in torch, and trace its checks."""
    return {"STANDIN_FAULTS": json.dumps(planted or {}), "STANDIN_TRACE": Path("trace.jsonl").absolute()}


def trace():
    path = Path("trace.jsonl")
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def hang(marker="hanging"):
    """Code that leaves its process id in a link's target, and then hangs."""
    return f"os.symlink(str(os.getpid()), {str(Path(marker).absolute())!r}); time.sleep(600)"


def two_releases(replica, *targets):
    """Two cells per target."""
    publish(replica, *targets)
    replica.publish(MULTI_ARCH, standins.multi_arch_set("7.14.1", targets=targets or ("gfx1151",)))
    return ["--rocm", "7.14,7.14.1", "--channel", "multi-arch"]
