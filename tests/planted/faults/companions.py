from importlib.machinery import ModuleSpec
from types import SimpleNamespace

from planted import Fault, modules, replace, spoil
from rocm_matrix.probe.lazy import torch


def nms(boxes, scores, limit):
    kept = []
    for candidate in scores.argsort(descending=True).tolist():
        box, others = boxes[candidate], boxes[kept]
        shared = (torch.minimum(box[2:], others[:, 2:]) - torch.maximum(box[:2], others[:, :2])).clamp(min=0).prod(1)
        union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
        if not (shared / union > limit).any():
            kept.append(candidate)
    return torch.tensor(kept)


class Spectrogram:
    def __init__(self, n_fft, hop_length, power, center):
        self.options = {"n_fft": n_fft, "hop_length": hop_length, "center": center}

    def to(self, device):
        return self

    def __call__(self, sound):
        window = torch.hann_window(self.options["n_fft"])
        return torch.stft(sound, window=window, return_complex=True, **self.options).abs()


def package(name, **members):
    return modules({name: SimpleNamespace(__spec__=ModuleSpec(name, None), **members)})


def keep_every_box(boxes, scores, limit):
    return scores.argsort(descending=True)


TORCHVISION = package("torchvision", ops=SimpleNamespace(nms=nms))
TORCHAUDIO = package("torchaudio", transforms=SimpleNamespace(Spectrogram=Spectrogram))

FAULTS = [
    Fault("numpy", spoil("torch.from_numpy", lambda numbers: numbers + 1)),
    Fault("torchvision", replace("torchvision.ops.nms", keep_every_box), stand_ins=(TORCHVISION,)),
    Fault("torchaudio", spoil("torch.stft", lambda spectrum: spectrum.roll(1, 1)), stand_ins=(TORCHAUDIO,)),
]
