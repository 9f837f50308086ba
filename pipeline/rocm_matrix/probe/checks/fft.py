"""Fourier transforms. rocFFT compiles a kernel for each length, on this host."""

from __future__ import annotations

import functools
import math

from ..accuracy import TOLERANCE
from ..cases import Case, run_cases
from ..context import CheckContext, normal
from ..lazy import Tensor, torch
from ..outcomes import Metrics
from ..registry import check


def _by_definition(signal: Tensor, dimensions: int = 1) -> Tensor:
    """Transform the last dimensions by multiplying with the matrix of the discrete Fourier transform."""
    result = signal.to(torch.complex128)
    for axis in range(-dimensions, 0):
        length = signal.shape[axis]
        steps = torch.arange(length, dtype=torch.float64)
        matrix = torch.exp(-2j * math.pi / length * torch.outer(steps, steps))
        result = (result.movedim(axis, -1) @ matrix).movedim(-1, axis)
    return result


def _half_spectrum(signal: Tensor, dimensions: int = 1) -> Tensor:
    return _by_definition(signal, dimensions)[..., : signal.shape[-1] // 2 + 1]


def _complex(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.complex64)


def _inverse_of_real(name: str, signal: Tensor, dimensions: int) -> Case:
    spectrum = _half_spectrum(signal, dimensions).to(torch.complex64)
    return Case(f"fft.{name}", getattr(torch.fft, name), [spectrum], lambda _: signal)


@check("fft[1d]", uses=("audio", "science"))
def one_dimension(context: CheckContext) -> Metrics:
    """A power of two, mixed radices, a prime and a length that needs several kernels each have their own plan."""
    fft = torch.fft
    cases = [
        Case("fft.fft", fft.fft, [_complex(3, 256)], _by_definition),
        Case("fft.fft", fft.fft, [_complex(3, 509)], _by_definition),
        Case("fft.ifft", fft.ifft, [_complex(3, 256)], lambda x: _by_definition(x.conj()).conj() / 256),
        Case("fft.rfft", fft.rfft, [normal(7, 400)], _half_spectrum),
        _inverse_of_real("irfft", normal(7, 400), dimensions=1),
        Case("fft.fft", fft.fft, [_complex(2**17)]),
    ]
    return run_cases(context, cases, TOLERANCE["float32"])


@check("fft[nd]", uses=("science",))
def several_dimensions(context: CheckContext) -> Metrics:
    fft = torch.fft
    cases = [
        Case("fft.fft2", fft.fft2, [_complex(2, 64, 48)], functools.partial(_by_definition, dimensions=2)),
        Case("fft.rfft2", fft.rfft2, [normal(2, 30, 64)], functools.partial(_half_spectrum, dimensions=2)),
        _inverse_of_real("irfft2", normal(2, 30, 64), dimensions=2),
        Case("fft.fftn", fft.fftn, [_complex(16, 12, 20)], functools.partial(_by_definition, dimensions=3)),
    ]
    return run_cases(context, cases, TOLERANCE["float32"])


@check("fft[float64]", uses=("science",))
def double_precision(context: CheckContext) -> Metrics:
    fft = torch.fft
    image = torch.randn(30, 64, dtype=torch.float64)
    cases = [
        Case("fft.fft", fft.fft, [torch.randn(3, 360, dtype=torch.complex128)], _by_definition),
        Case("fft.rfft2", fft.rfft2, [image], functools.partial(_half_spectrum, dimensions=2)),
    ]
    return run_cases(context, cases, 1e-10)
