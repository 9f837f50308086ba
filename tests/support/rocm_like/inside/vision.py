"""The set's torchvision. No set is complete without one, and the checks call only its NMS."""

from types import SimpleNamespace

import torch


def _nms(boxes, scores, most_overlap):
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    waiting = scores.argsort(descending=True)
    kept = []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        sides = torch.minimum(boxes[best, 2:], boxes[waiting, 2:]) - torch.maximum(boxes[best, :2], boxes[waiting, :2])
        shared = sides.clamp(min=0).prod(1)
        waiting = waiting[shared / (areas[best] + areas[waiting] - shared) <= most_overlap]
        kept.append(best)
    return torch.stack(kept)


ops = SimpleNamespace(nms=_nms)
