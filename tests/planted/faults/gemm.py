from planted import Fault, spoil, zero_a_tile
from rocm_matrix.probe.accuracy import DTYPES


def zero_the_rows_beyond_524288(product):
    product[524_288:] = 0
    return product


FAULTS = []
for dtype in DTYPES:
    for variant in ("", "-batched", "-transposed", "-odd"):
        FAULTS.append(Fault(f"gemm[{dtype}{variant}]", spoil("torch.matmul", zero_a_tile)))
    FAULTS.append(Fault(f"gemm[{dtype}-linear]", spoil("F.linear", zero_a_tile)))
    FAULTS.append(Fault(f"gemm[{dtype}-tall]", spoil("torch.matmul", zero_the_rows_beyond_524288)))
