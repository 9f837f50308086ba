import contextlib

from planted import Fault, replace, spoil, to_nan, zero_a_tile

BAD_TILE = spoil("F.scaled_dot_product_attention", zero_a_tile)
# The CPU has no memory-efficient backend, so torch's own choice stands in for it.
ANY_BACKEND = replace("torch.nn.attention.sdpa_kernel", lambda backends: contextlib.nullcontext())


def nan_gradient(output):
    output.register_hook(to_nan)
    return output


FAULTS = [Fault("attention[float32]", spoil("F.scaled_dot_product_attention", nan_gradient), says="NaN")]
FAULTS.append(Fault("attention[float32-inference]", BAD_TILE))
for heads in ("", "-inference", "-512", "-512-inference"):
    for backend in ("default", "math", "flash"):
        FAULTS.append(Fault(f"attention[{backend}{heads}]", BAD_TILE))
    FAULTS.append(Fault(f"attention[efficient{heads}]", BAD_TILE, stand_ins=(ANY_BACKEND,)))
