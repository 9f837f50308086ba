from collections import defaultdict
from types import SimpleNamespace

from planted import Fault, modules, replace, spoil, together, zero_a_tile
from rocm_matrix.probe.lazy import F, torch


def row_softmax(source, target, width, block):
    target.copy_(F.softmax(source, 1))


def square_product(left, right, target, size, block, num_warps):
    target.copy_(F.linear(left.float(), right.float().T))


def flex_attention(query, key, value, block_mask):
    return F.scaled_dot_product_attention(query, key, value, attn_mask=block_mask)


def create_block_mask(is_visible, batch, heads, queries, keys, device):
    return is_visible(batch, heads, torch.arange(queries)[:, None], torch.arange(keys))


# Flex attention has no backward pass on the CPU.
FLEX = SimpleNamespace(flex_attention=flex_attention, create_block_mask=create_block_mask)
UNCOMPILED_FLEX = modules({"torch.nn.attention.flex_attention": FLEX})
# Triton has no CPU backend. A kernel is launched as `kernel[grid](...)`.
KERNELS = SimpleNamespace(
    row_softmax=defaultdict(lambda: row_softmax), square_product=defaultdict(lambda: square_product)
)
KERNEL = modules({"rocm_matrix_probe.triton_kernel": KERNELS})
TRITON = replace("probe.checks.compilers._require_triton", lambda: None)
COMPILER = replace("probe.checks.compilers._require_compiler", lambda *names: None)
EAGER = replace("torch.compile", lambda function, **options: function)


def miscompile(function):
    return lambda *tensors: function(*tensors) * 1.3


def fail_to_compile(function):
    def compiled(*tensors):
        raise RuntimeError("the compiler ended with exit status 1")

    return compiled


BROKEN_COMPILER = spoil("torch.compile", fail_to_compile)
NO_HEADERS = replace("probe.checks.compilers.sysconfig", SimpleNamespace(get_path=lambda name: "no-such-folder"))

FAULTS = [
    Fault("compile", together(COMPILER, EAGER, BROKEN_COMPILER, NO_HEADERS), "host", "python3-dev", "no headers"),
    Fault("triton", spoil("F.softmax", zero_a_tile), stand_ins=(TRITON, KERNEL)),
    Fault("triton[dot]", spoil("F.linear", zero_a_tile), stand_ins=(TRITON, KERNEL)),
    Fault("compile", spoil("torch.compile", miscompile), stand_ins=(COMPILER, EAGER)),
]
