"""Which of this host's GPUs an environment's programs get."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence

from rocm_matrix.environment.at_start import gpus as at_start
from rocm_matrix.environment.hook_files import TestedGpus
from rocm_matrix.host import system
from rocm_matrix.host.detect import detect_gpus
from rocm_matrix.host.visibility import HIP_VISIBLE, usable_gpus, visible_gpus
from rocm_matrix.results.host import Gpu

#: These list GPUs in the runtime's order.
_ORDERED_SOURCES = ("kfd", "rocminfo", "hipInfo")


def choice_for(targets: Sequence[str], tested: Mapping[str, str], gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the variables with which programs start on the first target, and see the discrete GPUs of just these.

    That is the `tested` choice, unless it does not do so on this host today.
    """
    usable = usable_gpus(gpus)
    visible = visible_gpus(gpus, tested)
    indexes = [index for target in targets for index, gpu in enumerate(usable) if gpu.gfx == target]
    if visible is None or not indexes or any(gpu.source not in _ORDERED_SOURCES for gpu in gpus):
        return dict(tested)
    shown = {gpu.gfx for gpu in visible if not gpu.integrated or gpu.gfx in targets}
    if visible and visible[0].gfx == targets[0] and shown == set(targets):
        return dict(tested)
    return {} if indexes == list(range(len(usable))) else {HIP_VISIBLE: ",".join(map(str, indexes))}


def unserved_gpus(targets: Collection[str], gpus: Sequence[Gpu]) -> list[str]:
    """Name the targets of the other discrete GPUs on a host that has one of these."""
    others = [gpu.gfx for gpu in usable_gpus(gpus) if gpu.gfx and not gpu.integrated and gpu.gfx not in targets]
    return list(dict.fromkeys(others)) if any(gpu.gfx in targets for gpu in gpus) else []


def identify(targets: Sequence[str], choice: Mapping[str, str]) -> TestedGpus | None:
    """Describe the GPUs that a choice stands for today. None where the hook would have no way to find them again."""
    gpus = detect_gpus()
    if not any(gpu.gfx in targets for gpu in gpus):
        return None
    root = str(system.root().absolute()).rstrip("/")
    listed = at_start.kfd_gpus(root)
    usable = usable_gpus(gpus)
    chosen = [gpu for gpu in visible_gpus(gpus, choice) or () if gpu.gfx in targets]
    if chosen and len(listed) == len(usable):
        identities = [listed[usable.index(gpu)] for gpu in chosen]
        return TestedGpus(choice=dict(choice), root=root, listed=listed, chosen=identities)
    if sys.platform == "win32":
        return TestedGpus(choice=dict(choice), root=None, listed=at_start.windows_adapters(), chosen=list(targets))
    return None
