from planted import Fault, replace, spoil, wrap, zero_a_tile
from rocm_matrix.probe.accuracy import DTYPES


def zero_the_rows_beyond_524288(product):
    product[524_288:] = 0
    return product


def zero_one_tile_of_65536(product):
    product[2048:2064, 1024:1040] = 0
    return product


GPU_SIZES = replace("probe.context.CheckContext.sized", lambda self, gpu, cpu: gpu)
# Most CPUs take minutes for a large product in bfloat16.
IN_FLOAT32 = wrap("torch.matmul", lambda real, left, right: real(left.float(), right.float()).to(left.dtype))

FAULTS = [
    Fault(
        "gemm[bfloat16]",
        spoil("torch.matmul", zero_one_tile_of_65536),
        says=", 8), where",
        label="at full size",
        stand_ins=(GPU_SIZES, IN_FLOAT32),
        slow=True,
    )
]
for dtype in DTYPES:
    for variant in ("", "-batched", "-transposed", "-odd"):
        FAULTS.append(Fault(f"gemm[{dtype}{variant}]", spoil("torch.matmul", zero_a_tile)))
    FAULTS.append(Fault(f"gemm[{dtype}-linear]", spoil("F.linear", zero_a_tile)))
    FAULTS.append(Fault(f"gemm[{dtype}-tall]", spoil("torch.matmul", zero_the_rows_beyond_524288)))
