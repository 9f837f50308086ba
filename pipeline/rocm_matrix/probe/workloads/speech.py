"""A speech model: Whisper's convolutions, a conformer block, recurrent layers with dropout, and a vocoder."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from ..lazy import Tensor
from .diffusion import Attention

BANDS = 20
_WIDTH = 32
_WINDOW = 400
_HOP = 160


def log_spectrogram(sound: Tensor) -> Tensor:
    window = torch.hann_window(_WINDOW, device=sound.device)
    power = torch.stft(sound, _WINDOW, _HOP, window=window, return_complex=True).abs() ** 2
    bands = power[:, 1:].unflatten(1, (BANDS, -1)).mean(2)
    decibels = bands.clamp(min=1e-10).log10()
    return torch.maximum(decibels, decibels.max() - 8.0) - decibels.mean()


class SpeechModel(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(BANDS, _WIDTH, 3, stride=2, padding=1), nn.GELU())
        self.attention = Attention(_WIDTH, heads=2, head_size=64)
        self.mixing = nn.Sequential(
            nn.Conv1d(_WIDTH, 2 * _WIDTH, 7, padding=3, groups=_WIDTH),
            nn.GLU(dim=1),
            nn.InstanceNorm1d(_WIDTH, affine=True),
            nn.SiLU(),
        )
        self.lstm = nn.LSTM(_WIDTH, _WIDTH // 2, num_layers=2, dropout=dropout, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(_WIDTH, _WIDTH, num_layers=2, dropout=dropout, batch_first=True)
        self.durations = nn.Sequential(nn.Linear(_WIDTH, 4), nn.Softplus())
        self.letters = nn.Linear(_WIDTH, 29)
        self.vocoder = nn.Sequential(
            nn.ConvTranspose1d(_WIDTH, 8, 8, stride=4, padding=2),
            nn.ELU(),
            nn.ReflectionPad1d(3),
            nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 2, 3, dilation=3)),
            nn.Tanh(),
        )

    def forward(self, spectrogram: Tensor) -> tuple[Tensor, ...]:
        """Give each frame's log-probabilities of letters and its durations, and a waveform."""
        frames = self.attention(self.front(spectrogram).transpose(1, 2))
        frames = frames + self.mixing(frames.transpose(1, 2).contiguous()).transpose(1, 2)
        frames, _ = self.lstm(frames)
        frames, _ = self.gru(frames)
        letters = F.log_softmax(self.letters(frames), dim=-1)
        return letters, self.durations(frames), self.vocoder(frames.transpose(1, 2).contiguous())
