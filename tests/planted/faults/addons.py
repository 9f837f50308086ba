"""Stand-ins with the interfaces of add-ons, written on torch, and faults in them."""

from types import SimpleNamespace

from planted import Fault, modules, replace, spoil, zero_a_tile
from rocm_matrix.probe.lazy import F, torch


def linear_4bit(inputs, outputs, bias, compute_dtype, compress_statistics, quant_type):
    return torch.nn.Linear(inputs, outputs, bias, dtype=compute_dtype)


def tokens_first_attention(query, key, value, causal=False):
    heads = [tensor.transpose(1, 2) for tensor in (query, key, value)]
    return F.scaled_dot_product_attention(*heads, is_causal=causal).transpose(1, 2)


def heads_first_attention(query, key, value):
    return F.scaled_dot_product_attention(query, key, value)


def backward_times(addons, torchs):
    """Stand in for the clock: the add-on's backward pass and torch's are timed in turn."""

    def plant():
        times = iter([addons, torchs] * 3)
        return replace("probe.addons.fastest", lambda context, work: (work(), next(times))[1])()

    return plant


BITSANDBYTES = modules({"bitsandbytes.nn": SimpleNamespace(Linear4bit=linear_4bit)})
FLASH_ATTN = (modules({"flash_attn": SimpleNamespace(flash_attn_func=tokens_first_attention)}), backward_times(1, 1))
XFORMERS = modules({"xformers.ops": SimpleNamespace(memory_efficient_attention=tokens_first_attention)})
SAGEATTENTION = modules({"sageattention": SimpleNamespace(sageattn=heads_first_attention)})
BAD_TILE = spoil("F.scaled_dot_product_attention", zero_a_tile)

FAULTS = [
    Fault("addon[flash-attn]", BAD_TILE, stand_ins=FLASH_ATTN, slow=True),
    Fault("addon[xformers]", BAD_TILE, stand_ins=(XFORMERS,)),
    Fault("addon[sageattention]", BAD_TILE, stand_ins=(SAGEATTENTION,)),
]
