"""Each family of the operator database meets an operator that is 30% wrong, and its check must name that operator."""

from planted import Fault, replace, spoil_operator

OPERATORS = {
    "unary": "atanh",
    "binary": "hypot",
    "reductions": "cumprod",
    "indexing": "scatter_reduce",
    "products": "addmv",
    "normalization": "native_group_norm_backward",
    "activations": "mish",
    "sorting": "kthvalue",
    "convolution": "im2col",
    "pooling": "upsample_bicubic2d_backward",
    "losses": "huber_loss",
    "fft": "_fft_c2r",
    "linalg": "linalg_cholesky_ex",
    "special": "special_bessel_j0",
    "other": "roll",
}


def fail_to_import():
    raise ModuleNotFoundError("No module named 'numpy'")


def refuse(message):
    def change(result):
        raise RuntimeError(message)

    return change


FAULTS = [
    Fault(f"ops[{family}]", spoil_operator(operator, lambda result: result * 1.3), says=f"{operator}(", slow=True)
    for family, operator in OPERATORS.items()
]
FAULTS += [
    Fault(
        "ops[fft]",
        replace("probe.checks.ops._database", fail_to_import),
        outcome="caveat",
        says="cannot be imported",
        label="no database",
    ),
    Fault(
        "ops[convolution]",
        spoil_operator("im2col", refuse("HIP error: invalid device function")),
        says="im2col(",
        label="a missing kernel",
        slow=True,
    ),
    Fault(
        "ops[convolution]",
        spoil_operator("im2col", refuse("this needs MAGMA")),
        outcome="caveat",
        says="nn.functional.unfold[float32]",
        label="another error",
        slow=True,
    ),
]
