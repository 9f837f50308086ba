"""Array code as scientists write it: particles, a field on a grid, statistics and special functions."""

from __future__ import annotations

import torch
from torch.nn import functional as F  # noqa: N812

from ..lazy import Tensor

_CELLS = 16


def move_particles(positions: Tensor, masses: Tensor) -> Tensor:
    """Take one step under softened gravity, in a periodic unit box."""
    offsets = positions[None, :] - positions[:, None]
    distances = torch.linalg.vector_norm(offsets, dim=-1)
    strengths = (distances.square() + 0.01).pow(-1.5).fill_diagonal_(0)
    accelerations = torch.einsum("ij,ijk,j->ik", strengths, offsets, masses)
    swirl = torch.linalg.cross(positions, accelerations)
    return torch.remainder(positions + 1e-4 * (accelerations + swirl), 1.0)


def diffuse_density(positions: Tensor, masses: Tensor) -> Tensor:
    """Put the masses on a grid, let them spread, and read the field at each particle."""
    edges = torch.linspace(0, 1, _CELLS + 1, dtype=positions.dtype, device=positions.device)[1:-1]
    rows, columns = torch.bucketize(positions[:, :2].contiguous(), edges).unbind(1)
    density = positions.new_zeros(_CELLS, _CELLS).index_put_((rows, columns), masses, accumulate=True)
    neighbours = torch.stack([density.roll(1, 0), density.roll(-1, 0), density.roll(1, 1), density.roll(-1, 1)])
    density = density + 0.1 * (neighbours.sum(0) - 4 * density)
    places = positions[None, None, :, :2] * 2 - 1
    return F.grid_sample(density[None, None], places, align_corners=False).flatten()


def summarise(samples: Tensor) -> list[Tensor]:
    """Compute the usual statistics of positive samples, one variable per column."""
    deviation, mean = torch.std_mean(samples, dim=0)
    standardised = (samples - mean) / deviation
    outliers = (standardised.abs() > 1).nonzero()
    return [
        torch.cov(samples.T).triu(),
        samples.median(dim=0).values,
        samples.quantile(0.9, dim=0),
        samples.cummax(0).values,
        samples.min(),
        torch.logsumexp(standardised, dim=0),
        torch.bincount(outliers[:, 1]),
        torch.unique(outliers[:, 0]),
        torch.erf(standardised),
        torch.atan2(standardised, samples),
        torch.log1p(samples).log().expm1(),
        (samples + 0.5).prod(dim=1),
        torch.sigmoid(standardised).floor_divide(0.25),
    ]
