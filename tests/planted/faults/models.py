"""Each model meets an operator that is 30% wrong, and its check must name that operator."""

from planted import Fault, spoil, spoil_operator, to_nan
from rocm_matrix.probe.accuracy import DTYPES


def wrong_operator(check, operator):
    plant = spoil_operator(operator, lambda result: result * 1.3)
    is_mixed_precision_training = "training" in check and "float32" not in check
    return Fault(check, plant, says=operator, label=operator, slow=is_mixed_precision_training)


#: For each model, one operator per dtype.
OPERATORS = {
    "language": dict(zip(DTYPES, ("cumsum", "rsqrt", "index_add_"), strict=True)),
    "diffusion": dict(zip(DTYPES, ("upsample_bicubic2d", "native_group_norm", "gelu"), strict=True)),
    "mobile": dict(zip(DTYPES, ("native_batch_norm", "hardswish_", "max_pool2d_with_indices"), strict=True)),
    "video": dict(zip(DTYPES, ("linalg_vector_norm", "_upsample_nearest_exact2d", "convolution"), strict=True)),
    "speech": dict(zip(DTYPES, ("_fft_r2c", "glu", "convolution"), strict=True)),
    "training-language": dict(zip(DTYPES, ("embedding_dense_backward", "silu_backward", "mm"), strict=True)),
    "training-image": dict(zip(DTYPES, ("threshold_backward", "hardswish_backward", "gelu_backward"), strict=True)),
    "training-video": {"float32": "convolution_backward", "bfloat16": "replication_pad3d_backward"},
    "training-speech": {"float32": "glu_backward", "float16": "tanh_backward"},
    "optimizers": {"float32": "_foreach_sqrt", "bfloat16": "addcdiv_"},
}

FAULTS = [
    wrong_operator("model[science]", "grid_sampler_2d"),
    Fault("model[mobile-float32]", spoil("F.adaptive_avg_pool2d", to_nan), says="NaN", label="a result of NaN"),
]
for model, operators in OPERATORS.items():
    FAULTS += [wrong_operator(f"model[{model}-{dtype}]", operator) for dtype, operator in operators.items()]
