from planted import Fault, halve_the_gradient, spoil, zero_a_tile
from rocm_matrix.probe.accuracy import DTYPES

BAD_TILE = spoil("F.conv2d", zero_a_tile)
BAD_GRADIENT = spoil("F.conv2d", halve_the_gradient)
MIRRORED = spoil("F.conv_transpose2d", lambda images: images.flip(-1))

FAULTS = [Fault("conv2d[vae]", BAD_TILE)]
for dtype in DTYPES:
    FAULTS.append(Fault(f"conv2d[{dtype}]", BAD_TILE))
    FAULTS.append(Fault(f"conv2d[{dtype}-backward]", BAD_GRADIENT, says="the gradient"))
for dtype in ("float32", "float16"):
    FAULTS.append(Fault(f"conv2d[{dtype}-channels-last]", BAD_GRADIENT, says="the gradient"))
    FAULTS.append(Fault(f"conv2d[{dtype}-transposed]", MIRRORED))
    FAULTS.append(Fault(f"conv2d[{dtype}-channels-last-inference]", spoil("F.conv2d", lambda images: images * 1.3)))
    FAULTS.append(Fault(f"conv2d[{dtype}-transposed-inference]", MIRRORED))
