"""Faults of the libraries that the wheels carry, and of the runtime: graphs, streams, memory and copies."""

from planted import Fault, replace, spoil, spoil_operator, to_nan, together, wrap
from rocm_matrix.probe.accuracy import DTYPES, HALF_DTYPES
from rocm_matrix.probe.lazy import torch

NO_MAGMA = "Calling torch.linalg.eig on a CUDA tensor requires compiling PyTorch with MAGMA."
NO_LAPACK = "svd: LAPACK library not found in compilation"
NO_GROUPS = "grouped gemm is not supported on ROCM"
NO_FLOAT8 = "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, or ROCm MI300+"


def too_large(result):
    return result * 1.3


def nan_unless_exact(result):
    return result if result.dtype == torch.float64 else to_nan(result)


def in_single_precision(result):
    single = {torch.float64: torch.float32, torch.complex128: torch.complex64}
    return result.to(single.get(result.dtype, result.dtype)).to(result.dtype)


def raising(target, message):
    def refuse(*_, **__):
        raise RuntimeError(message)

    return wrap(target, refuse)


def repeat_the_first_half(numbers):
    return numbers.chunk(2)[0].repeat(2)


def ignore_the_seed(real, *arguments, **options):
    return real(*arguments, **options, generator=torch.Generator().manual_seed(torch.seed()))


def without_dropout(real, sequences, *arguments):
    """The dropout rate is the only float among an LSTM's arguments."""
    return real(sequences, *[0.0 if isinstance(argument, float) else argument for argument in arguments])


def add_to_the_output(real, left, right, out=None):
    product = real(left, right)
    return product if out is None else out.add_(product)


def lose_repeated_additions(real, total, dimension, places, values):
    return total.index_put_((places,), values)


def replay_the_first_output(work):
    output = work()
    return lambda: output


def flip_one_bit(tensor):
    tensor[-1] ^= 1
    return tensor


def spoil_copies(when):
    def copy(real, tensor, *arguments, **options):
        result = real(tensor, *arguments, **options)
        return flip_one_bit(result) if when(tensor) else result

    return wrap("torch.Tensor.to", copy)


#: These checks need no stand-in to run on a CPU. Naming one has them run there without the fault too.
ON_THE_CPU = together()
#: A CPU has no graphs. Doing the work again is what a sound replay amounts to.
EAGER_GRAPHS = replace("probe.checks.graphs.capture", lambda work: work)

FAULTS = [
    Fault("solver[float32]", spoil_operator("linalg_cholesky_ex", too_large), says="linalg.cholesky(float32[70, 70])"),
    Fault("solver[complex64]", spoil("torch.linalg.inv", lambda inverse: inverse.conj()), says="linalg.inv("),
    Fault("solver[float64]", spoil("torch.linalg.eigvalsh", in_single_precision), says="linalg.eigvalsh("),
    Fault("solver[float32]", raising("torch.linalg.eigvals", NO_MAGMA), "passed", label="a build without MAGMA"),
    Fault("solver[float64]", raising("torch.linalg.svd", NO_LAPACK), "passed", label="a build without LAPACK"),
    Fault("grouped[bfloat16]", raising("torch._grouped_mm", NO_GROUPS), "unclaimed", label="an older ROCm build"),
    Fault("solver[float32]", raising("torch.linalg.qr", "launch failed"), "raised", "linalg.qr(", "an error"),
    Fault(
        "solver[float32]",
        together(spoil("torch.linalg.inv", too_large), raising("torch.linalg.qr", "launch failed")),
        says="linalg.qr(float32[70, 70]) failed",
        label="an error does not hide an earlier wrong value",
    ),
    Fault("fft[1d]", spoil_operator("_fft_c2r", too_large), says="fft.irfft("),
    Fault("fft[nd]", spoil("torch.fft.fftn", lambda spectrum: spectrum.conj()), says="fft.fftn("),
    Fault("fft[float64]", spoil("torch.fft.rfft2", in_single_precision)),
    Fault("sparse[coo]", spoil("torch.sparse.mm", too_large), says="coo sparse.mm("),
    Fault("sparse[csr]", spoil("torch.sparse.mm", too_large), says="csr sparse.mm("),
    Fault("random[float32]", spoil("torch.randn", too_large), says="off its distribution"),
    Fault("random[float32]", spoil("torch.randperm", lambda order: order // 2 * 2), says="once", label="randperm"),
    Fault("random[float16]", spoil("torch.rand", repeat_the_first_half), says="within one call"),
    Fault("random[float16]", spoil("F.dropout", too_large), says="dropout(", label="dropout"),
    Fault("random[bfloat16]", wrap("torch.rand", ignore_the_seed), says="from the same seed"),
    Fault("float64", spoil("torch.mm", in_single_precision), says="mm(float64"),
    Fault("float64", spoil("torch.exp", in_single_precision), says="exp(float64", label="exp"),
    Fault("int8", spoil("torch._int_mm", lambda product: product.clamp(-(2**15), 2**15)), says="_int_mm(int8"),
    Fault("int8", raising("torch._int_mm", "HIPBLAS_STATUS_INVALID_VALUE"), "raised", label="an error on a served GPU"),
    Fault("float8[product]", spoil("torch._scaled_mm", too_large), says="_scaled_mm(float8_e4m3fn"),
    Fault("float8[product]", raising("torch._scaled_mm", NO_FLOAT8), "unclaimed", label="a GPU without float8"),
    Fault("float8[casts]", spoil("torch.Tensor.float", lambda values: values * 2)),
    Fault("rnn[float32]", wrap("torch._VF.lstm", without_dropout), says="drops nothing"),
    Fault("rnn[float16]", spoil_operator("sigmoid_", too_large), says="GRU on packed sequences("),
    Fault("scatter[eager]", wrap("torch.Tensor.index_add_", lose_repeated_additions), says="index_add_("),
    Fault("streams", spoil_operator("mm", too_large), stand_ins=(ON_THE_CPU,)),
    Fault("mapped-copy", spoil_copies(lambda tensor: tensor.nbytes > 2**20), says="mapped file"),
    Fault("long-copy[2gb]", spoil_copies(lambda tensor: tensor.nbytes > 2**20), stand_ins=(ON_THE_CPU,)),
    Fault("long-copy[43gb]", spoil_copies(lambda tensor: tensor.nbytes == 2**20), says="in copy 13"),
]
for dtype in DTYPES:
    FAULTS += [
        Fault(f"grouped[{dtype}]", spoil("torch._grouped_mm", too_large), says=f"_grouped_mm({dtype}"),
        Fault(f"dirty-memory[{dtype}]", wrap("torch.mm", add_to_the_output), says="NaN"),
        Fault(f"dirty-memory[conv2d-{dtype}]", spoil_operator("convolution", to_nan), says="NaN"),
        Fault(f"dirty-memory[conv2d-{dtype}-backward]", spoil("torch.nn.grad.conv2d_weight", nan_unless_exact)),
        Fault(f"dirty-memory[attention-{dtype}]", spoil("F.scaled_dot_product_attention", nan_unless_exact)),
    ]
for dtype in HALF_DTYPES:
    for variant in (f"shapes-{dtype}", f"shapes-{dtype}-inference"):
        FAULTS.append(Fault(f"attention[{variant}]", spoil("F.scaled_dot_product_attention", to_nan), says="NaN"))
    stale = replace("probe.checks.graphs.capture", replay_the_first_output)
    FAULTS.append(Fault(f"graph[{dtype}]", stale, says="replay 2", stand_ins=(EAGER_GRAPHS,)))
