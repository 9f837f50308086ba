from planted import Fault, spoil, to_nan
from rocm_matrix.probe.accuracy import DTYPES

TIMED_FUNCTIONS = {
    **{f"gemm-{dtype}": "torch.matmul" for dtype in DTYPES},
    "bandwidth": "torch.neg",
    "conv2d": "F.conv2d",
    "conv3d": "F.conv3d",
    "decode": "F.layer_norm",
    "diffusion": "F.conv2d",
    "vae-decode": "F.conv2d",
    "load-weights": "torch.from_file",
    "attention": "F.scaled_dot_product_attention",
    "train-cnn": "F.cross_entropy",
    "train-gpt": "F.cross_entropy",
}

FAULTS = [Fault(f"bench[{name}]", spoil(function, to_nan), says="NaN") for name, function in TIMED_FUNCTIONS.items()]
