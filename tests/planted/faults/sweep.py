"""Faults behind triggers that no check lists: a layout, a range of values, a kind of size, or a later call."""

import itertools

from planted import Fault, spoil, spoil_operator, to_nan, wrap
from rocm_matrix.probe.accuracy import DTYPES
from rocm_matrix.probe.lazy import torch

CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def too_large(result):
    return result * 1.3 if result.is_floating_point() or result.is_complex() else result + 1


def always(*_):
    return True


def is_strided(tensor, *_):
    return not tensor.is_contiguous()


def is_unaligned(tensor, *_):
    return tensor.storage_offset() % 2 == 1


def is_large(tensor, *_):
    return tensor.abs().max() > 50


def is_huge(tensor, *_):
    return tensor.abs().max() > 2000


def has_an_odd_width(tensor, *_):
    return tensor.shape[-1] % 2 == 1


def is_far_from_zero(tensor, *_):
    return tensor.float().mean().abs() > 10


def from_its_nth_call(first_wrong):
    """Return a wrapper whose function is right until it has had the same first input so many times."""
    calls = {}

    def call(real, tensor, *arguments, **options):
        _, count = calls.setdefault(id(tensor), (tensor, itertools.count(1)))
        result = real(tensor, *arguments, **options)
        return too_large(result) if next(count) >= first_wrong else result

    return call


def spoil_on_the_device(name):
    """Spoil an operator in any dtype. The comparison's references run outside all modes, so they stay right."""
    return spoil_operator(name, too_large, even_in_float64=True)


#: For each family, an operator and the only calls in which it is wrong.
TRIGGERS = {
    "products": ("mm", is_unaligned),
    "arithmetic": ("gelu", is_strided),
    "selection": ("sort", has_an_odd_width),
    "norms": ("native_layer_norm", is_far_from_zero),
    "attention": (CPU_ATTENTION, is_strided),
    "images": ("native_group_norm", is_large),
    "conv1d": ("convolution", is_large),
    "conv2d": ("convolution", is_far_from_zero),
    "grouped-conv2d": ("convolution", always),
    "conv3d": ("convolution", is_large),
}

FAULTS = [
    Fault(
        "sweep[norms-float16]", wrap("F.softmax", from_its_nth_call(9)), says="run 9 of softmax", label="a late call"
    ),
    Fault("sweep[float64]", spoil_on_the_device("bmm"), says="bmm(self=float64", slow=True),
    Fault("sweep[layers-float64]", spoil_on_the_device("convolution"), says="convolution(input=float64", slow=True),
    Fault("sweep[complex]", spoil_on_the_device("addmm"), says="addmm(self=complex64", slow=True),
    Fault("sweep[integers]", spoil_operator("cumsum", too_large, lambda x, *_: x.dtype == torch.int32), slow=True),
    Fault("ctc", spoil_operator("_ctc_loss_backward", too_large), says="the gradient"),
    Fault(
        "ctc", spoil("F.ctc_loss", lambda loss: loss if loss.dtype == torch.float64 else loss + 0.1), label="the loss"
    ),
]
for family, (operator, trigger) in TRIGGERS.items():
    wrong = spoil_operator(operator, too_large, trigger)
    for variant in (*DTYPES, "more"):
        FAULTS.append(Fault(f"sweep[{family}-{variant}]", wrong, says=f"{operator}(", slow=variant != "float16"))
for dtype in DTYPES:
    FAULTS += [
        Fault(f"sweep[backward-{dtype}]", spoil_operator("avg_pool2d_backward", too_large), slow=True),
        Fault(f"sweep[conv-backward-{dtype}]", spoil_operator("convolution_backward", too_large), slow=True),
        Fault(f"limits[values-{dtype}]", spoil_operator(CPU_ATTENTION, to_nan, is_huge), says="huge values", slow=True),
    ]
