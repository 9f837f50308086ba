"""Publicly reported faults of real builds, as far as a kernel on the CPU can act them out.

Each has the trigger and the symptom of its report. A fault is a function of `compute`, which gives the right result,
and of the operator's arguments.
"""

import functools
import os
import signal
import sys
from pathlib import Path

import torch

from . import build

_FUSED_ATTENTION = ("_scaled_dot_product_flash_attention", "_scaled_dot_product_efficient_attention")
#: How many blocks gfx12 launches along a grid's second and third axes.
_GRID = 65_536
_BY_OPERATOR = {}


def fault(name, *operators):
    """Plant the function in these operators, if the build has the fault of this name."""

    def plant(function):
        for operator in operators if name is None or name in build.FAULTS else ():
            _BY_OPERATOR.setdefault(operator, []).append(function)
        return function

    return plant


def operators():
    return set(_BY_OPERATOR)


def applied(operator, compute, arguments):
    """Return what a call gives with the operator's faults."""
    for function in _BY_OPERATOR.get(operator, ()):
        compute = functools.partial(function, compute, *arguments)
    return compute()


@fault("tall-float32-product", "mm", "addmm", "bmm")
def _tall_product(compute, *_):
    """https://github.com/ROCm/legacy-rocm-build/issues/6595"""
    product = compute()
    if product.dtype == torch.float32:
        product[..., 8 * _GRID :, :] = 0
    return product


@fault("large-batch-solve", "_linalg_solve_ex", "linalg_inv_ex", "linalg_lu_solve")
def _batched_solve(compute, matrices, *_):
    """https://github.com/pytorch/pytorch/issues/196745"""
    result = compute()
    if matrices.dim() == 3:
        (result if torch.is_tensor(result) else result[0])[_GRID:] = 0
    return result


@fault("long-lstm", "miopen_rnn")
def _long_lstm(compute, steps, *_):
    """https://github.com/pytorch/pytorch/issues/177834"""
    output, *others = compute()
    if steps.shape[:-1].numel() >= _GRID:
        output[-1] = 0
    return output, *others


@fault("wide-attention-heads", *_FUSED_ATTENTION)
def _wide_heads(compute, query, *_):
    """https://github.com/pytorch/pytorch/issues/189849 and https://github.com/vllm-project/vllm-omni/issues/7484"""
    output, *others = compute()
    if query.shape[-1] > 256:
        output.fill_(query.shape[-1])
    return output, *others


@fault("large-attention-scores", *_FUSED_ATTENTION)
def _large_scores(compute, query, key, *_):
    """https://github.com/Comfy-Org/ComfyUI/issues/14249, which names no threshold. Here it is a score of 1e9."""
    output, *others = compute()
    if query.dtype == torch.bfloat16 and query.abs().max() * key.abs().max() > 1e9:
        output.fill_(torch.nan)
    return output, *others


@fault("no-int8-product", "_int_mm")
def _int8_product(*_):
    """https://github.com/Comfy-Org/comfy-kitchen/pull/133"""
    raise RuntimeError("CUDA error: HIPBLAS_STATUS_INVALID_VALUE when calling `hipblasLtMatmulAlgoGetHeuristic`")


@fault("miopen-nan", "miopen_convolution")
def _nan_in_convolutions(compute, images, *_):
    """https://github.com/guinmoon/rocm7_builds/issues/5, which names no shape. Here it is float16 in two dimensions."""
    output = compute()
    if images.dtype == torch.float16 and images.dim() == 4 and images.shape[2] > 1:
        output[..., -1] = torch.nan
    return output


@fault("grouped-product-crash", "_grouped_mm")
def _grouped_product(*_):
    """https://github.com/ROCm/pytorch/issues/3283"""
    signal.raise_signal(signal.SIGSEGV)


@fault(None, "miopen_batch_norm", "miopen_batch_norm_backward", "miopen_rnn_backward")
def _needs_headers(compute, *_):
    """https://github.com/ROCm/MIOpen/issues/3956. Every build has it, on a host without the C++ headers."""
    if _host_has_headers():
        return compute()
    print("MIOpen(HIP): Error [Compile] 'hiprtcCompileProgram' HIPRTC_ERROR_COMPILATION (6)", file=sys.stderr)
    print("miopen_type_traits.hpp:151:10: fatal error: 'type_traits' file not found", file=sys.stderr, flush=True)
    raise RuntimeError("miopenStatusUnknownError")


@functools.cache
def _host_has_headers():
    return any(Path(os.environ["FAKE_KFD"]).glob("usr/include/c++/*/type_traits"))
