"""A classifier with ResNet's stem and MobileNetV3's blocks: depthwise, grouped and dilated convolutions."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from ..lazy import Tensor

CLASSES = 10
_WIDTH = 16


def _convolution(kernel: int, activation: nn.Module, groups: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(_WIDTH, _WIDTH, kernel, padding="same", dilation=dilation, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), activation)


class SqueezeAndExcite(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(_WIDTH, 8), nn.ReLU(), nn.Linear(8, _WIDTH), nn.Hardsigmoid())

    def forward(self, images: Tensor) -> Tensor:
        pooled = F.adaptive_avg_pool2d(images, 1).flatten(1)
        return images * self.gate(pooled)[:, :, None, None]


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, _WIDTH, 7, stride=2, padding=3, bias=False),
            nn.BatchNorm2d(_WIDTH),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        self.block = nn.Sequential(
            _convolution(1, nn.Hardswish(inplace=True)),
            _convolution(5, nn.ReLU6(), groups=_WIDTH),
            SqueezeAndExcite(),
            _convolution(3, nn.LeakyReLU(0.1), groups=4, dilation=2),
        )
        self.head = nn.Sequential(
            nn.AvgPool2d(2),
            nn.AdaptiveAvgPool2d(3),
            nn.Flatten(),
            nn.Linear(9 * _WIDTH, 32),
            nn.Hardswish(),
            nn.Dropout(0.2, inplace=True),
            nn.Linear(32, CLASSES),
            nn.Dropout(0.1),
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.stem(images)
        output = self.block(features).clone()
        output += features
        return self.head(output)


def with_random_statistics(model: Classifier) -> Classifier:
    """Give the batch norms the statistics of a trained model. With the initial ones they change nothing."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean = torch.randn(_WIDTH) / 4
            module.running_var = torch.rand(_WIDTH) + 0.25
    return model
