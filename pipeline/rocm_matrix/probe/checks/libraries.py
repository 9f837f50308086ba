"""torch together with NumPy, torchvision and torchaudio."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from ..accuracy import TOLERANCE, compare, equal
from ..context import CheckContext, normal
from ..lazy import torch
from ..outcomes import Metrics, NotClaimed, Wrong
from ..registry import check


def installed(name: str) -> Any:
    """Only a package that is absent is skipped. One that is there and does not import fails."""
    if importlib.util.find_spec(name) is None:
        raise NotClaimed(f"{name} is not installed")
    return importlib.import_module(name)


@check("numpy", capability="numpy")
def numpy_round_trip(context: CheckContext) -> Metrics:
    """A torch that was built for another NumPy imports with only a warning."""
    array = installed("numpy").arange(1000, dtype="float32")
    back = (context.put(torch.from_numpy(array)) * 2).cpu().numpy()
    if back.tolist() != [2.0 * number for number in range(1000)]:
        raise Wrong("wrong values: an array changed on its way from NumPy to the device and back")
    return {}


@check("torchvision", capability="torchvision")
def nms(context: CheckContext) -> Metrics:
    """It has device code of its own, in a wheel of its own."""
    vision = installed("torchvision")
    count, limit = 300, 0.45678  # No overlap of whole-numbered boxes lies within rounding of this limit.
    corners = torch.randint(100, (count, 2))
    boxes = torch.cat([corners, corners + torch.randint(10, 40, (count, 2))], 1).double()
    scores = torch.randperm(count)
    sides = torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - torch.maximum(boxes[:, None, :2], boxes[:, :2])
    shared, areas = sides.clamp(min=0).prod(2), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    overlapping = shared / (areas[:, None] + areas - shared) > limit
    kept: list[int] = []
    for box in scores.argsort(descending=True).tolist():
        if not overlapping[box, kept].any():
            kept.append(box)
    got = vision.ops.nms(context.put(boxes.float()), context.put(scores.float()), limit)
    equal("the list of boxes that NMS keeps", context.fetch(got), torch.tensor(kept))
    return {}


@check("torchaudio", capability="torchaudio")
def spectrogram(context: CheckContext) -> Metrics:
    """Also the one check of the FFT library."""
    transform = installed("torchaudio").transforms.Spectrogram(n_fft=400, hop_length=200, power=1.0, center=False)
    sound = normal(2, 16000)
    frames = sound.double().unfold(1, 400, 200) * torch.hann_window(400, dtype=torch.float64)
    want = torch.fft.rfft(frames).abs().transpose(1, 2)
    got = context.fetch(transform.to(context.device)(context.put(sound)))
    return {"error": compare("the spectrogram", got, want, TOLERANCE["float32"])}
