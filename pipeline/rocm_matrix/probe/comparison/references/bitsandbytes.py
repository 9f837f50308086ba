"""The 4-bit and 8-bit products of bitsandbytes, and the unpacking of their weights."""

from __future__ import annotations

import math

import torch

from ...lazy import Tensor
from ..call import Call, NotComparable, Outputs
from .registry import reference

PRODUCTS_4BIT = ("bitsandbytes::gemv_4bit", "bitsandbytes::gemm_4bit")
PRODUCTS_8BIT = ("bitsandbytes::int8_linear_matmul", "bitsandbytes::int8_scaled_mm")
UNPACK_4BIT = "bitsandbytes::dequantize_4bit"
# What each four bits stand for. NF4 is from the QLoRA paper, arXiv:2305.14314, appendix E.
_NF4 = (
    *(-1.0, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1.0),
)
_FP4 = tuple(sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3))
_SCALES_PER_NESTED_BLOCK = 256
_INT8_RANGE = 127


@reference(UNPACK_4BIT)
def dequantize_4bit(call: Call) -> Outputs:
    return _as_output(call, _unpacked(call, "A", call["shape"], call["absmax"]))


@reference(*PRODUCTS_4BIT)
def product_4bit(call: Call) -> Outputs:
    scales = call["absmax"]
    if call.get("absmax_8bit") is not None:  # The scales are quantized too.
        blocks = torch.arange(call["absmax_8bit"].numel()) + (call.get("first_block") or 0)
        scales = call["absmax_code"][call["absmax_8bit"].long()] * scales[blocks // _SCALES_PER_NESTED_BLOCK]
        scales = scales + call["absmax_offset"]
    weight = _unpacked(call, "B", call["shapeB"], scales)
    return _as_output(call, _with_bias(call, call["A"] @ weight.T))


@reference("bitsandbytes::dequantize_blockwise")
def dequantize_blockwise(call: Call) -> Outputs:
    values = call["code"][call["A"].flatten().long()]
    return _as_output(call, _scaled(values, call["absmax"], call["blocksize"]).view(call["A"].shape))


@reference(*PRODUCTS_8BIT)
def product_8bit(call: Call) -> Outputs:
    sums = call["A"].double() @ call["B"].double().T
    if "row_stats" not in call.arguments:
        return _as_output(call, sums.long())
    return _as_output(call, _rescaled(call, sums))


@reference("bitsandbytes::int8_mm_dequant")
def dequantize_product(call: Call) -> Outputs:
    return _as_output(call, _rescaled(call, call["A"].double()))


def _unpacked(call: Call, name: str, shape: list[int], scales: Tensor) -> Tensor:
    """Read two weights from each byte, the high bits first. The bytes may be stored under any dtype."""
    assert call.original
    packed = call.original[name]
    if packed.numel() != max(packed.shape):
        raise NotComparable("weights in a layout of one backend")
    octets = packed.flatten().view(torch.uint8).long()
    codes = torch.stack([octets >> 4, octets & 15], dim=1).flatten()[: math.prod(shape)]
    table = call.get("code")
    if table is None:
        table = scales.new_tensor({"nf4": _NF4, "fp4": _FP4}[call["quant_type"]])
    return _scaled(table[codes], scales, call["blocksize"]).view(shape)


def _scaled(values: Tensor, scales: Tensor, block_size: int) -> Tensor:
    return values * scales.repeat_interleave(block_size)[: len(values)]


def _rescaled(call: Call, sums: Tensor) -> Tensor:
    scales = call["row_stats"].view(-1, 1) * call["col_stats"].view(1, -1) / _INT8_RANGE**2
    return _with_bias(call, sums * scales.view(sums.shape))


def _with_bias(call: Call, product: Tensor) -> Tensor:
    return product if call.get("bias") is None else product + call["bias"]


def _as_output(call: Call, values: Tensor) -> Outputs:
    if "out" in call.arguments:
        return {("out",): values.reshape(call["out"].shape)}
    return {("result", 0): values}
