"""Kernels that are right up to some row, and leave the later rows undone."""

import dataclasses

from planted import Fault, replace, spoil, spoil_operator, together, wrap
from rocm_matrix.probe.accuracy import DTYPES
from rocm_matrix.probe.lazy import torch


def zero_from(row):
    def change(result):
        result[row:] = 0
        return result

    return change


def zero_along_the_image_from(row):
    return lambda images: zero_from(row)(images.movedim(2, 0)).movedim(0, 2)


def zero_the_end_if_stored_by_columns(real, rows, *arguments):
    result = real(rows, *arguments)
    return result if rows.is_contiguous() else zero_from(524_288)(result)


def wrap_around(result):
    """What a 16-bit row index gives."""
    return result[torch.arange(len(result)) % 65_536]


def zero_the_last_element(result):
    if result.dtype != torch.float64:
        result[(-1,) * result.dim()] = 0
    return result


def halve_the_last_row(result):
    if result.dtype != torch.float64 and len(result) > 251:
        result[-1] //= 2
    return result


def drop_the_bias_beyond_65535_steps(real, sequences, *arguments):
    output, *state = real(sequences, *arguments)
    if sequences.shape[0] * sequences.shape[1] > 65_535:
        output = output * 0.8
    return output, *state


def zero_the_last_sequence(real, *arguments):
    output, *state = real(*arguments)
    return zero_from(109)(output), *state


def ignore_the_rows_beyond_524288(real, rows, *arguments):
    result = real(rows, *arguments)
    if rows.dtype != torch.float64:
        result.register_hook(lambda upstream: zero_from(524_288)(upstream.clone()))
    return result


def ignore_the_last_image(real, images, *arguments):
    result = real(images, *arguments)
    if images.dtype != torch.float64:
        result.register_hook(lambda upstream: zero_from(-1)(upstream.clone()))
    return result


def out_of_memory(*_, **__):
    raise torch.OutOfMemoryError("HIP out of memory")


# The sizes of a GPU with 8 GiB free. Nothing may be allocated on it, since the check must end before that.
SMALL_GPU = together(
    replace("probe.context.CheckContext.on_gpu", True),
    replace("torch.cuda.mem_get_info", lambda: (8 * 2**30, 8 * 2**30)),
)

# Writing a repro script for a tall tensor takes longer than the check, so only one fault has it written.
NO_REPRO = replace("probe.cases._find_operator", lambda *_: [])

FEW_ROWS = replace("probe.checks.limits.TENS_OF_MILLIONS", (5 * 251,))
GPU_SIZES = replace("probe.context.CheckContext.sized", lambda self, gpu, cpu: gpu)

_FAULTS = [
    Fault(
        "limits[norms-float32]",
        together(GPU_SIZES, spoil("F.layer_norm", zero_from(2**24))),
        says="counting from row 16777091",
        label="2^32 threads",
        slow=True,
    ),
    Fault(
        "limits[norms-float16]",
        wrap("F.softmax", zero_the_end_if_stored_by_columns),
        says="on transposed input",
        label="one layout",
        slow=True,
    ),
    Fault("limits[conv-batches-backward]", wrap("F.conv2d", ignore_the_last_image), slow=True),
    Fault("limits[products-float32]", spoil("torch.bmm", wrap_around), says="bmm(", label="wrapping", slow=True),
    Fault("limits[backward]", wrap("F.linear", ignore_the_rows_beyond_524288), says="the gradients of linear"),
    Fault("limits[fft]", spoil("torch.fft.rfft", zero_from(65_535))),
    Fault("limits[linalg-float32]", spoil("torch.linalg.inv", zero_from(65_536)), says="linalg.inv(float32"),
    Fault("limits[rnn-float32]", wrap("torch._VF.gru", drop_the_bias_beyond_65535_steps), says="GRU(float32[110, 600"),
    Fault("limits[2gib-product-float32]", spoil("torch.mm", zero_from(2**21)), says="from row 2097105", slow=True),
    Fault("limits[2gib-product-float16]", spoil("torch.mm", halve_the_last_row)),
    Fault("limits[2^31-products]", spoil("F.linear", halve_the_last_row), says="linear("),
    Fault("limits[2^31-conv2d]", spoil("F.conv2d", zero_from(20))),
    Fault("limits[2^31-norms]", spoil("F.layer_norm", halve_the_last_row), says="layer_norm("),
    Fault("limits[2^32-elementwise]", spoil("torch.cat", halve_the_last_row), says="cat("),
    Fault("limits[2^31-arange]", spoil("torch.arange", zero_the_last_element)),
    Fault("limits[patches-bfloat16]", spoil("F.conv3d", zero_from(100))),
    Fault("limits[patches-float16]", spoil("F.conv3d", zero_from(500))),
    Fault("limits[deep-lstm]", wrap("torch._VF.lstm", zero_the_last_sequence)),
    Fault("limits[2^32-arange]", SMALL_GPU, "hardware", says="8.0 GiB are free", label="too little memory"),
    Fault("limits[2^31-conv2d]", wrap("F.conv2d", out_of_memory), "hardware", label="too large a workspace"),
]
for dtype in DTYPES:
    in_this_dtype = [
        Fault(f"limits[conv1d-{dtype}]", spoil_operator("convolution", zero_along_the_image_from(524_288))),
        Fault(
            f"limits[conv2d-{dtype}]",
            spoil_operator("convolution", zero_along_the_image_from(65_535)),
            says="depthwise",
        ),
        Fault(f"limits[conv3d-{dtype}]", spoil_operator("convolution", zero_along_the_image_from(65_535))),
        Fault(f"limits[batchnorm-{dtype}]", spoil("F.batch_norm", zero_from(524_288))),
        Fault(f"limits[picture-patches-{dtype}]", spoil("F.conv3d", zero_from(3))),
    ]
    _FAULTS += [dataclasses.replace(fault, slow=dtype != "float32") for fault in in_this_dtype]
    _FAULTS.append(
        Fault(f"limits[conv-batches-{dtype}]", spoil("F.conv2d", zero_from(65_535)), says="from row 65511", slow=True)
    )

for family, function in {"products": "F.linear", "norms": "F.group_norm", "rows": "torch.Tensor.cumsum"}.items():
    for dtype in (*DTYPES, "float64", *(["int64"] if family == "rows" else [])):
        call = f"{function.rpartition('.')[2]}({dtype}"
        beyond_a_limit = spoil(function, zero_from(524_288))
        at_a_small_size = together(FEW_ROWS, spoil(function, zero_from(1000)))
        _FAULTS.append(Fault(f"limits[{family}-{dtype}]", beyond_a_limit, says=f"{call}[526849", slow=True))
        _FAULTS.append(Fault(f"limits[{family}-{dtype}-tallest]", at_a_small_size, says=call, slow=True))

FAULTS = [dataclasses.replace(fault, plant=together(NO_REPRO, fault.plant)) for fault in _FAULTS]
FAULTS.append(
    Fault(
        "limits[rows-float32]",
        spoil_operator("cumsum", zero_from(524_288)),
        says="repro-cumsum",
        label="a repro",
        slow=True,
    )
)
