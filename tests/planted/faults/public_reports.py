"""The publicly reported faults of docs/checks.md, each planted so that only its reported trigger sets it off.

A fault's label is its name in that page.
"""

import ctypes
import itertools
import time

from planted import Fault, replace, spoil, spoil_calls, spoil_operator, to_nan, together, wrap
from planted.faults import addons, cliffs, compilers
from planted.faults.limits import drop_the_bias_beyond_65535_steps, zero_from
from planted.faults.repeated_runs import change_the_last_bit, next_number, spinning_thread
from planted.faults.wheel_libraries import raising
from rocm_matrix.probe.lazy import torch

CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def crash_if(target, is_trigger):
    def call(real, *arguments, **options):
        if is_trigger(*arguments, **options):
            ctypes.string_at(0)
        return real(*arguments, **options)

    return wrap(target, call)


def is_qwen_patch_embedding(pixels, kernels, bias, stride=1):
    return pixels.shape == (1288, 3, 2, 16, 16) and len(kernels) == 1152 and stride == kernels.shape[2:]


def has_dropout(*arguments):
    return any(isinstance(argument, float) and argument > 0 for argument in arguments)


def wrong_head_size(size):
    return spoil_operator(CPU_ATTENTION, lambda output: output.clamp(min=0), lambda query, *_: query.shape[-1] == size)


def every_other_log_sum_exp_is_nan():
    """The output is right. The backward pass reads the log-sum-exp, so NaN reaches only the gradients."""
    calls = itertools.count()

    def attend(real, query, key, value, is_causal=False):
        output = real(query, key, value, is_causal=is_causal)
        is_trigger = query.dtype == torch.float32 and query.shape[2:] == (256, 80) and key.shape[2] == 32 and is_causal
        if is_trigger and next(calls) % 2:
            output.register_hook(lambda gradient: gradient * torch.nan)
        return output

    return wrap("F.scaled_dot_product_attention", attend)()


def split_products_keep_the_memory(real, left, right, out=None):
    is_split = left.dtype == torch.bfloat16 and left.shape[1] == 2560 and left.stride(0) == 1
    return out.add_(real(left, right)) if is_split else real(left, right, out=out)


def leave_the_partial_tile_unwritten(product):
    whole_tiles = len(product) // 256 * 256
    return zero_from(whole_tiles)(product) if product.dtype == torch.bfloat16 else product


def corrupt_a_late_replay(work):
    replays = itertools.count()
    return lambda: work().flip(-1) if next(replays) == 9 else work()


def compile_with_bfloat16_atomics(function, **_):
    return lambda values, places: function(values, places).clamp(max=256 if values.dtype == torch.bfloat16 else 1000)


def accumulate_in_float32(real, total, places, values, accumulate):
    """What eager torch does on a GPU."""
    return total.copy_(real(total.float(), places, values.float(), accumulate))


def only_float32(*arguments):
    return arguments[0].dtype == torch.float32


def has_large_scores(query, key, *_):
    return (query.float() @ key.float().mT).max() / query.shape[-1] ** 0.5 > 500


def is_a_wide_layer_with_large_activations(images, weights, *_):
    return images.dim() == 4 and images.shape[1] >= 32 and images.abs().max() > 50


def uncorrelated(images):
    return torch.randn_like(images)


def differ_while_a_second_process_runs():
    children = []

    def start(real, *arguments, **options):
        children.append(real(*arguments, **options))
        return children[-1]

    def is_shared(number):
        return number % 7 == 0 and any(child.poll() is None for child in children)

    return together(
        wrap("subprocess.Popen", start), spoil_calls("torch.autograd.grad", change_the_last_bit, is_shared)
    )()


def compile_a_wrong_backward_pass(function):
    def compiled(state, *weights):
        state.register_hook(lambda gradient: gradient.roll(1, 0) if gradient.dtype == torch.bfloat16 else gradient)
        return function(state, *weights)

    return compiled


def stall_with_a_bias(real, batch, weight, bias=None):
    if bias is not None and batch.dtype == torch.float16:
        time.sleep(3600)
    return real(batch, weight, bias)


FAULTS = [
    Fault(
        "limits[picture-patches-float32]",
        crash_if("F.conv3d", is_qwen_patch_embedding),
        "crashed",
        label="conv3d-patch-embedding-segfault",
        slow=True,
    ),
    Fault("limits[conv3d-float16]", spoil("F.conv3d", zero_from(65_535)), label="conv3d-launch-overflows"),
    Fault(
        "limits[rnn-float16]",
        wrap("torch._VF.lstm", drop_the_bias_beyond_65535_steps),
        says="LSTM(float16[110, 600",
        label="lstm-wrong-beyond-65535-rows",
    ),
    Fault("rnn[float32]", crash_if("torch._VF.lstm", has_dropout), "crashed", label="lstm-dropout-segfault", slow=True),
    Fault(
        "limits[linalg-float64]",
        together(spoil("torch.linalg.solve", zero_from(65_536)), spoil("torch.linalg.det", zero_from(524_288))),
        says="linalg.det(float64[526849, 3, 3])",
        label="batched-solve-wrong",
    ),
    Fault(
        "grouped[float32]",
        crash_if("torch._grouped_mm", lambda left, *_: left.shape == (1, 4, 4)),
        "crashed",
        label="grouped-mm-crashes",
        slow=True,
    ),
    Fault(
        "int8",
        together(
            raising("torch._int_mm", "HIPBLAS_STATUS_INVALID_VALUE"),
            replace("probe.checks.special_products.lacks_hipblaslt", lambda context: True),
        ),
        "unclaimed",
        says="HIPBLAS_STATUS_INVALID_VALUE",
        label="int8-product-fails-without-hipblaslt",
    ),
    Fault(
        "limits[2^32-arange]",
        spoil_operator("arange", lambda numbers: numbers * 0, lambda start, *_: start < 0),
        label="arange-beyond-2-to-32",
    ),
    Fault(
        "limits[2gib-product-bfloat16]",
        spoil("torch.mm", leave_the_partial_tile_unwritten),
        label="product-drops-stores-beyond-2-gib",
    ),
    Fault(
        "dirty-memory[bfloat16]",
        wrap("torch.mm", split_products_keep_the_memory),
        says="NaN",
        label="split-k-leaves-nan",
    ),
    Fault(
        "limits[products-float32]",
        spoil_operator("mm", zero_from(524_288), only_float32),
        says="mm(float32[526849, ",
        label="tall-float32-product-wrong",
    ),
    Fault(
        "graph[bfloat16]",
        replace("probe.checks.graphs.capture", corrupt_a_late_replay),
        says="replay 10",
        label="graph-replay-corrupts",
    ),
    Fault("model[diffusion-float16]", wrong_head_size(512), says="512", label="attention-head-512-wrong"),
    Fault("model[video-bfloat16]", wrong_head_size(384), says="384", label="attention-head-384-wrong"),
    Fault(
        "model[language-float16]",
        spoil_operator(CPU_ATTENTION, lambda output: output * 0),
        says="attention",
        label="attention-returns-zeros",
    ),
    Fault(
        "attention[float32]",
        every_other_log_sum_exp_is_nan,
        says="NaN",
        label="attention-float32-head-80-nan",
    ),
    Fault(
        "scatter[compiled]",
        together(
            replace("probe.checks.compilers._require_compile", lambda context: None),
            replace("torch.compile", compile_with_bfloat16_atomics),
            wrap("torch.Tensor.index_put_", accumulate_in_float32),
        ),
        says="compiled index_put_(bfloat16[1000]",
        label="compiled-bfloat16-accumulation-stops",
    ),
    Fault(
        "sweep[attention-bfloat16]",
        spoil_operator(CPU_ATTENTION, to_nan, has_large_scores),
        says="large values",
        label="attention-nan-on-large-logits",
    ),
    Fault(
        "repeat[diffusion]",
        spoil_calls("F.gelu", to_nan, lambda step: step >= 25),
        says="run 25 of",
        label="qwen-edit-black-after-steps",
    ),
    Fault(
        "addon[bitsandbytes]",
        spoil("F.linear", lambda result: result.flip(-1) if result.dtype == torch.bfloat16 else result),
        says="Linear4bit(bfloat16[8, 512])",
        label="nf4-linear-wrong",
        stand_ins=(addons.BITSANDBYTES,),
    ),
    Fault(
        "addon[bitsandbytes]",
        together(addons.BITSANDBYTES, spoil("F.linear", to_nan)),
        says="NaN",
        label="bitsandbytes-4bit-nan",
    ),
    Fault(
        "addon[flash-attn]",
        together(*addons.FLASH_ATTN, addons.backward_times(4.4, 1)),
        "slow",
        says="backward pass is 4 times slower",
        label="flash-attn-backward-slow",
        slow=True,
    ),
    Fault(
        "repeat[vae]",
        spoil("F.interpolate", uncorrelated),
        says="run 2 of a VAE decoder",
        label="vae-decode-differs-each-call",
    ),
    Fault(
        "repeat[shared-gpu]",
        differ_while_a_second_process_runs,
        says="deterministic mode",
        label="diverges-when-gpu-is-shared",
        stand_ins=(together(),),
        slow=True,
    ),
    Fault(
        "triton",
        together(compilers.TRITON, compilers.KERNEL, spoil("F.softmax", lambda result: result * 0)),
        label="triton-writes-nothing-on-rdna1",
    ),
    Fault(
        "compile[backward]",
        spoil("torch.compile", compile_a_wrong_backward_pass),
        says="the gradient",
        label="triton-buffer-store-miscompiled",
        stand_ins=(compilers.COMPILER, compilers.EAGER),
    ),
    Fault(
        "compile[flex-attention]",
        spoil_calls(
            "F.scaled_dot_product_attention", lambda result: next_number(result.detach()), lambda call: call == 12
        ),
        says="run 11 of flex_attention",
        label="flex-attention-nondeterministic",
        stand_ins=(compilers.COMPILER, compilers.EAGER, compilers.UNCOMPILED_FLEX),
        slow=True,
    ),
    Fault("cliff[conv2d]", together(*cliffs.GPU, cliffs.SLOW_CONV2D), "slow", label="vae-slow-on-rdna1"),
    Fault(
        "sweep[conv2d-float16]",
        spoil_operator("convolution", to_nan, is_a_wide_layer_with_large_activations),
        says="large values",
        label="miopen-vae-nan-on-rdna2",
    ),
    Fault("idle", spinning_thread, "caveat", label="idle-thread-spins-a-core", slow=True),
    Fault(
        "gemm[float16-linear]",
        wrap("F.linear", stall_with_a_bias),
        "hung",
        label="comfyui-stalls-in-hipblaslt",
        slow=True,
        timeout=3,
    ),
]
