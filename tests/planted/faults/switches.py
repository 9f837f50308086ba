"""The CPU has none of the switches, so these run the checks' own logic on its usual paths."""

import contextlib

from planted import Fault, halve_the_gradient, replace, spoil, to_nan, wrap, zero_a_tile

EXPANDABLE = replace("torch.cuda.memory_snapshot", lambda: [{"is_expandable": True}])
NOT_EXPANDABLE = replace("torch.cuda.memory_snapshot", lambda: [{"is_expandable": False}])
BAD_ATTENTION = spoil("F.scaled_dot_product_attention", zero_a_tile)


def nan_gradient(output):
    output.register_hook(to_nan)
    return output


@contextlib.contextmanager
def unmapping_a_live_buffer():
    """Zero a page of the oldest buffer whenever the allocator gives memory back."""
    buffers = []

    def full(real, *arguments, **options):
        buffer = real(*arguments, **options)
        if not buffers:
            buffers.append(buffer)
        return buffer

    def empty_cache():
        buffers[0][4096:5120] = 0

    with wrap("torch.full", full)(), replace("torch.cuda.empty_cache", empty_cache)():
        yield


def reordered(images):
    return images.contiguous()


NOTHING = contextlib.nullcontext
FAULTS = [
    Fault("attention[experimental]", BAD_ATTENTION, stand_ins=(NOTHING,)),
    Fault("attention[experimental-512]", BAD_ATTENTION, stand_ins=(NOTHING,)),
    Fault("conv2d[miopen-channels-last]", spoil("F.conv2d", lambda images: images * 1.3), stand_ins=(NOTHING,)),
    Fault("conv2d[miopen-channels-last]", spoil("F.conv2d", reordered), "unclaimed", label="not reached"),
    Fault("batchnorm[miopen-channels-last]", spoil("F.batch_norm", halve_the_gradient), stand_ins=(NOTHING,)),
    Fault("allocator[expandable-segments]", spoil("F.conv1d", nan_gradient), says="NaN", stand_ins=(EXPANDABLE,)),
    Fault("allocator[expandable-segments]", NOT_EXPANDABLE, "unclaimed", label="not reached"),
    Fault("allocator[expandable-segments-full]", unmapping_a_live_buffer, says="live buffer", stand_ins=(EXPANDABLE,)),
]
