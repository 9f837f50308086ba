"""No way may hand a kernel a tensor at an odd address. NVIDIA's fused attention gives NaN for such a mask."""

import torch
from torch.nn import functional

from rocm_matrix.probe.workarounds.runtime.dispatch import Installation

NAME = "_scaled_dot_product_flash_attention_for_cpu"
LIBRARY = torch.library.Library("aten", "IMPL")
kernel = torch.library.get_kernel(f"aten::{NAME}", "CPU")
addresses = []


def noting_addresses(keys, *args, **kwargs):
    addresses.extend(each.data_ptr() % 16 for each in (*args, *kwargs.values()) if torch.is_tensor(each))
    return kernel.call_boxed(keys, *args, **kwargs)


LIBRARY.impl(NAME, noting_addresses, "CPU", with_keyset=True)
entry = {"operator": "scaled_dot_product_attention", "dtype": "float32", "fault": "wrong"}
installed = Installation([entry | {"over": {"queries": 9}, "ways": ["parts"]}], "cpu")
queries, keys = torch.randn(1, 1, 18, 11)[..., 1:9], torch.randn(1, 1, 15, 8)
functional.scaled_dot_product_attention(queries, keys, keys, torch.randn(1, 1, 18, 15))
assert addresses == [0] * 8, addresses
