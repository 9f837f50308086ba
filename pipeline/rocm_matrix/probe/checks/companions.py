"""torch together with NumPy, torchvision and torchaudio."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from ..accuracy import TOLERANCE, equal, within
from ..context import CheckContext, normal
from ..lazy import Tensor, torch
from ..outcomes import Metrics, NotClaimed, Wrong
from ..registry import VISION, check

# No overlap of boxes with whole-numbered corners is within rounding of this.
_MOST_OVERLAP = 0.45678


def installed(name: str) -> Any:
    """Import a package, or skip the check if it is absent. One that is there and does not import fails the check."""
    if importlib.util.find_spec(name) is None:
        raise NotClaimed(f"{name} is not installed")
    return importlib.import_module(name)


@check("numpy", capability="numpy")
def numpy_round_trip(context: CheckContext) -> Metrics:
    """Take an array to the device and back. A torch that was built for another NumPy imports with only a warning."""
    array = installed("numpy").arange(1000, dtype="float32")
    doubled = context.put(torch.from_numpy(array)) * 2
    if doubled.cpu().numpy().tolist() != list(range(0, 2000, 2)):
        raise Wrong("wrong values: an array changed on its way from NumPy to the device and back")
    return {}


@check("torchvision", capability="torchvision", uses=VISION, avoid="torchvision's own operators, such as NMS")
def nms(context: CheckContext) -> Metrics:
    """Suppress overlapping boxes. That runs torchvision's own device code, which comes in a wheel of its own."""
    torchvision = installed("torchvision")
    count = 300
    corners = torch.randint(100, (count, 2))
    sizes = torch.randint(10, 40, (count, 2))
    boxes = torch.cat([corners, corners + sizes], dim=1).float()
    scores = torch.randperm(count).float()
    got = torchvision.ops.nms(context.put(boxes), context.put(scores), _MOST_OVERLAP)
    equal("the list of boxes that NMS keeps", context.fetch(got), _boxes_to_keep(boxes.double(), scores))
    return {}


def _boxes_to_keep(boxes: Tensor, scores: Tensor) -> Tensor:
    starts, ends = boxes.chunk(2, dim=1)
    shared_sides = torch.minimum(ends[:, None], ends) - torch.maximum(starts[:, None], starts)
    intersections = shared_sides.clamp(min=0).prod(2)
    areas = (ends - starts).prod(1)
    unions = areas[:, None] + areas - intersections
    overlapping = intersections / unions > _MOST_OVERLAP
    kept: list[int] = []
    for box in scores.argsort(descending=True).tolist():
        if not overlapping[box, kept].any():
            kept.append(box)
    return torch.tensor(kept)


@check("torchaudio", capability="torchaudio", uses=("audio",))
def spectrogram(context: CheckContext) -> Metrics:
    """Compare a spectrogram with the FFT of each windowed frame."""
    window, hop = 400, 200
    transform = installed("torchaudio").transforms.Spectrogram(n_fft=window, hop_length=hop, power=1.0, center=False)
    sound = normal(2, 16000)
    frames = sound.double().unfold(1, window, hop) * torch.hann_window(window, dtype=torch.float64)
    want = torch.fft.rfft(frames).abs().transpose(1, 2)
    got = transform.to(context.device)(context.put(sound))
    return within("the spectrogram", context.fetch(got), want, TOLERANCE["float32"])
