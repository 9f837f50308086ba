"""Calls that are cut into parts. A tiny budget makes small calls count as large."""

import math
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from comparison_cases.tools import Spoiling, exit_code, failure, passes, raised
from rocm_matrix.probe.comparison import parts
from rocm_matrix.probe.outcomes import Caveat


def budget(total, at_once=4000):
    return mock.patch.object(parts, "CHECK_BUDGET", parts.Budget(part=1000, at_once=at_once, total=total))


def zeroing(name, *place):
    return Spoiling(name, change=lambda output: output[place].zero_())


def operations():
    """Return, by operator, work whose call of it is cut along each axis that it has."""
    images = torch.randn(2, 8, 21, 19)
    rows = torch.randn(3, 60, 40)
    query = torch.randn(2, 4, 90, 8)
    keys = torch.randn(2, 4, 90, 8)
    kernel = torch.randn(6, 8, 3, 3)
    ones = torch.ones(8)
    return {
        "add": lambda: images + images[0, :, :1],
        "mul_": lambda: images.clone().mul_(images[0]),
        "sum": lambda: rows.sum(1),
        "_softmax": lambda: rows.softmax(-1),
        "topk": lambda: rows.topk(3),
        "cat": lambda: torch.cat([rows, rows], 1),
        "baddbmm": lambda: torch.baddbmm(rows[0, :, :1], rows, rows.mT),
        "embedding": lambda: functional.embedding(torch.randint(60, (9, 30)), rows[0]),
        "convolution": lambda: functional.conv2d(images, kernel, ones[:6], stride=(2, 1), padding=(3, 1), dilation=2),
        "native_layer_norm": lambda: functional.layer_norm(rows, [40]),
        "native_group_norm": lambda: functional.group_norm(images, 4, ones, ones),
        "native_batch_norm": lambda: functional.batch_norm(images, ones * 0, ones * 1, ones, ones, training=True),
        "upsample_bilinear2d": lambda: functional.interpolate(images, scale_factor=1.5, mode="bilinear"),
        "constant_pad_nd": lambda: functional.pad(images, (1, 1)),
        "_foreach_mul_": lambda: torch._foreach_mul_([row.clone() for row in rows], 2.0),
        "_scaled_dot_product_flash_attention_for_cpu": lambda: functional.scaled_dot_product_attention(
            query, keys, keys, is_causal=True
        ),
    }


def case_sound_calls_pass_in_parts():
    for name, work in operations().items():
        with budget(total=3e4):
            metrics = passes(work)
        assert name in metrics["operators"].split(), metrics


def case_a_wrong_last_element_is_caught_and_its_repro_works():
    def spoil_last(output):
        output[tuple(-1 for _ in output.shape)] += 9

    for name, work in operations().items():
        fault = Spoiling(name, change=spoil_last, output=-1 if name == "_foreach_mul_" else 0)
        with budget(total=8000):
            error = failure(work, fault)
        script = str(error).rpartition(" ")[2]
        with fault:
            assert exit_code(script) == 1, name
        assert exit_code(script) == 0, name


def case_gradients_pass_in_parts():
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.GroupNorm(4, 8), nn.BatchNorm2d(8), nn.LayerNorm(10))
    images = torch.randn(6, 4, 12, 12, requires_grad=True)
    upstream = torch.randn(6, 8, 10, 10)

    def work():
        hidden = model(images)
        functional.scaled_dot_product_attention(hidden, hidden, hidden).backward(upstream)

    with budget(total=3e4):
        metrics = passes(work)
        assert metrics["calls_not_compared"] == 0, metrics
        assert failure(work, Spoiling("convolution_backward", output=1))


def case_one_bad_tile_of_a_product_is_found_although_few_parts_are_compared():
    left = torch.randn(300, 16).bfloat16()
    right = torch.randn(16, 200).bfloat16()
    with budget(total=1e4):
        assert passes(lambda: left @ right)["calls_compared_in_part"] == 1
        assert failure(lambda: left @ right, zeroing("mm", slice(130, 134), slice(70, 74)))


def case_one_nan_is_found_although_few_parts_are_compared():
    source = torch.randn(300, 200)
    with budget(total=3000):
        assert failure(source.cos, Spoiling("cos", change=lambda output: output[123, 45].fill_(math.nan)))


def case_a_call_that_cannot_be_cut_is_counted_as_too_large():
    source = torch.randn(5000)
    with budget(total=1e4):
        error = raised(Caveat, lambda: passes(source.sum))
    assert "too large: sum" in str(error)
