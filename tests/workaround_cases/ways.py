"""Hold every way against float64 on random calls: python -m workaround_cases.ways DEVICE ROUNDS [SEED]

It prints, as JSON, how many calls each way computed, and the calls that went wrong.
"""

import collections
import contextlib
import json
import random
import sys

import torch

from rocm_matrix.probe.workarounds import end_to_end
from rocm_matrix.probe.workarounds.runtime import equivalents
from rocm_matrix.probe.workarounds.runtime.axes import axes_of, size_of
from rocm_matrix.probe.workarounds.runtime.calls import (
    ATTENTION,
    CONVOLUTIONS,
    LAYERS,
    RECURRENT,
    Unfit,
    bind,
    buffer_names,
    forms_of,
    operator_named,
    tensors_in,
)
from rocm_matrix.probe.workarounds.runtime.dispatch import Installation, gpu_name
from rocm_matrix.probe.workarounds.runtime.ways import WAYS
from rocm_matrix.probe.workarounds.samples import moved
from rocm_matrix.probe.workarounds.varying import laid_out

choose = random.choice


def size(least=1, most=9):
    return random.randint(least, most)


def maybe(value):
    return choose([value, None])


def call(name, *args, **options):
    return bind(operator_named(name), args, options)


def product(new):
    rows, inner, columns, batch = size(most=20), size(), size(), [size(most=4)] * choose([0, 1])
    factors = new(*batch, rows, inner), new(*batch, inner, columns)
    if choose([True, False]):
        return call("bmm" if batch else "mm", *factors)
    addend = new(*choose([[], [columns], [rows, 1], [1, columns], [*batch, rows, columns]]))
    return call("baddbmm" if batch else "addmm", addend, *factors, beta=choose([1, 0, 0.5]), alpha=choose([1, 1, -2]))


def convolution(new):
    dimensions, groups, is_transposed = size(most=3), choose([1, 1, 2]), choose([False, False, False, True])
    kernel, stride, dilation = ([size(most=most) for _ in range(dimensions)] for most in (3, 3, 2))
    padding = [size(0, 0 if is_transposed else 3) for _ in kernel]
    if choose([True, False, False]):  # Patches.
        stride, dilation, padding = [each + size(0, 1) for each in kernel], [1], [0]
    channels, filters = size(most=3), size(most=3)
    source = new(size(most=4), channels * groups, *(size(5, 8) for _ in kernel))
    weight = new(channels * groups, filters, *kernel) if is_transposed else new(filters * groups, channels, *kernel)
    options = (stride, padding, dilation, is_transposed, [0] * dimensions, groups)
    return call("convolution", source, weight, maybe(new(filters * groups)), *options)


def convolution_backward(new):
    forward = convolution(new)
    upstream = new(*forward.map_tensors(lambda tensor: tensor.float()).run().shape)
    source, weight, _, *options = forward.arguments.values()
    wanted = [True, choose([True, False]), choose([True, False])]
    return call("convolution_backward", upstream, source, weight, [upstream.shape[1]], *options, wanted)


def attention(new):
    batch, heads, queries, keys, width = size(most=3), size(most=2), size(most=20), size(2, 20), choose([8, 16, 24])
    per_key = choose([1, 2])
    allowed = torch.rand(choose([[queries, keys], [batch, 1, 1, keys]])) < 0.8
    allowed[..., 0] = True
    mask = choose([None, None, allowed, new(batch, heads * per_key, queries, keys).contiguous()])
    tensors = new(batch, heads * per_key, queries, width), *(new(batch, heads, keys, width) for _ in "kv")
    tensors = [choose([each, each.transpose(1, 2).contiguous().transpose(1, 2)]) for each in tensors]
    is_causal = mask is None and choose([True, False])
    return call(
        "scaled_dot_product_attention", *tensors, mask, 0.0, is_causal, scale=maybe(0.3), enable_gqa=per_key > 1
    )


def recurrent(new):
    name, gates = choose([("lstm", 4), ("gru", 3), ("rnn_tanh", 1)])
    batch, steps, width, directions, batch_first = size(), size(most=4), size(2, 4), size(most=2), choose([True, False])
    shapes = [(gates * width, 3), (gates * width, width), (gates * width,), (gates * width,)] * directions
    weights = [new(*shape).contiguous() / 2 for shape in shapes]
    state = [new(directions, batch, width).contiguous() for _ in "hc"]
    shared = (state if name == "lstm" else state[0], weights, True, 1, 0.0, True, directions == 2)
    if choose([True, False, False]):
        return call(f"{name}.data", new(batch + 1, 3), torch.tensor([batch, 1]), *shared)
    return call(f"{name}.input", new(batch, steps, 3) if batch_first else new(steps, batch, 3), *shared, batch_first)


def batch_norm(new):
    channels = size()
    weight, bias, mean, variance = (new(channels).float() for _ in range(4))
    source = new(size(3), channels, *[size(2)] * size(0, 2))
    return call("batch_norm", source, weight, bias, mean, variance.abs() + 0.5, choose([True, False]), 0.1, 1e-5, True)


def layer_norm(new):
    row = [size(3) for _ in range(size(most=2))]
    return call("native_layer_norm", new(size(), size(), *row), row, maybe(new(*row).contiguous()), None, 1e-5)


def group_norm(new):
    items, groups, width = size(most=3), size(most=4), size(most=3)
    source = new(items, groups * width, choose([3, 8]), choose([4, 7])).contiguous() + choose([0, 20])
    affine = choose([(None, None), (new(groups * width), maybe(new(groups * width)))])
    return call("native_group_norm", source, *affine, items, groups * width, source[0, 0].numel(), groups, 1e-5)


def pointwise(new):
    source = new(size(), size(), size())
    other = new(*choose([source.shape, source.shape[1:], [source.shape[1], 1], []]))
    calls = [("add.Tensor", source, other), ("mul.Tensor", source, other), ("silu", source), ("gelu", source)]
    return call(*choose([*calls, ("div.Tensor", source, 3), ("masked_fill.Scalar", source, other > 0, 2.0)]))


def along_rows(new):
    source, dim = new(size(), size(), size(2)), choose([0, 1, -1])
    reduced = (choose([[dim], [0, 2]]), choose([True, False]))
    calls = [("_softmax", dim, False), ("cumsum", dim), ("sum.dim_IntList", *reduced), ("mean.dim", *reduced)]
    name, *options = choose(calls)
    return call(name, source, *options)


def images(new):
    source = new(size(most=4), size(most=4), size(4), size(4))
    return choose([call("avg_pool2d", source, [2, 2]), call("upsample_nearest2d", source, [9, 11])])


def matrices(new):
    order, batch = size(2, 4), [size() for _ in range(size(most=2))]
    square = new(*batch, order, order).float() + 6 * torch.eye(order)
    sides = new(*choose([[*batch, order], [*batch, order, 2], [order, 1]])).float()
    return choose([call("_linalg_solve_ex", square, sides), call("linalg_inv_ex", square), call("_linalg_det", square)])


def integers(_):
    rows, inner, columns = size(17, 40), choose([8, 2056]), 8 * size(most=3)
    numbers = choose([(-128, 128), (-128, -126)])
    return call("_int_mm", *(torch.randint(*numbers, shape).char() for shape in ([rows, inner], [inner, columns])))


def grouped(new):
    ends = torch.tensor([8, 24, 32]).int()
    shapes = [((32, 8), (3, 8, 16)), ((3, 8, 16), (16, 32)), ((8, 32), (32, 16)), ((3, 8, 16), (3, 16, 8))]
    left, right = (new(*shape).contiguous() for shape in choose(shapes))
    return call("_grouped_mm", left, right, None if left.dim() + right.dim() == 6 else ends)


FAMILIES = (
    *(product, product, convolution, convolution, convolution_backward, attention, recurrent, batch_norm, layer_norm),
    *(group_norm, pointwise, along_rows, images, matrices, integers, grouped),
)


def on(device, sample):
    names = [name for name in sample.arguments if name != "batch_sizes"]
    return sample.map_tensors(lambda tensor: moved(tensor, device), names)


def limits_for(sample):
    """Choose a size that is too large, among those along which the call can be cut."""
    axes = axes_of(sample)
    names = sorted({axis.name for axis in axes if axis.outputs})
    measure = "*".join(random.sample(names, size(most=min(2, len(names))))) if names else "rows"
    return {measure: max((size_of(axes, measure) or 1) // size(2, 4), 1)}


def require_close(sample, got):
    """Compare a call that has no gradients with float64."""
    exact = sample.map_tensors(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)
    if sample.name == "_int_mm":
        torch.testing.assert_close(got.cpu(), (sample["self"].long() @ sample["mat2"].long()).int())
        return
    if sample.name == "_grouped_mm":
        exact = sample.map_tensors(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)
    wanted = exact.run()
    pairs = zip(got, wanted, sample["output_mask"], strict=True) if isinstance(got, tuple) else [(got, wanted, True)]
    for ours, theirs, is_wanted in pairs:
        if is_wanted:
            margin = end_to_end.tolerance_of(ours.dtype)
            scale = float(theirs.abs().max())
            torch.testing.assert_close(ours.cpu().double(), theirs.double(), rtol=margin, atol=margin * scale)


def require_same_forms(sample, device, got):
    """The `out=` and in-place forms must write what the functional one returns, also into an empty buffer."""
    results = tensors_in(got)
    margins = dict.fromkeys(
        ("rtol", "atol"), end_to_end.tolerance_of(sample.dtype) if sample.dtype.is_floating_point else 0
    )
    for form in forms_of(sample.operator):
        names = buffer_names(form)
        fresh = on(device, sample)
        if names and len(names) == len(results):
            buffers = {
                name: choose([each.new_empty(0), torch.ones_like(each)])
                for name, each in zip(names, results, strict=True)
            }
            returned = tensors_in(fresh.run(form, **buffers))
            assert all(ours is theirs for ours, theirs in zip(returned, buffers.values(), strict=True))
            torch.testing.assert_close(returned, results, **margins)
        elif not names and form is not sample.operator and fresh.tensors()[0].shape == results[0].shape:
            assert fresh.run(form) is fresh["self"]
            torch.testing.assert_close(fresh["self"], results[0], **margins)


def hold(sample, way, device):
    """Raise unless the way computes the call as torch should, and return whether it did compute it."""
    name = str(sample.operator).removeprefix("aten.").replace(".data", ".input")
    entry = {"operator": name, "dtype": str(sample.dtype)[6:], "kind": sample.kind, "ways": [way], "fault": "wrong"}
    entry["over"] = limits_for(sample) if way == "parts" else {}
    has_gradients = sample.name not in ("convolution_backward", "_int_mm", "_grouped_mm")
    with contextlib.closing(Installation([entry], gpu_name(torch.device(device)))) as installed:
        installed.workarounds[0].is_on_trial = True
        try:
            got = on(device, sample).run()
        except Unfit:
            return False
        installed.workarounds[0].is_on_trial = False
        gradients = end_to_end.with_gradients(on(device, sample)) if has_gradients else None
        if sample.name not in (*LAYERS, "convolution_backward"):
            require_same_forms(sample, device, got)

    if gradients:
        end_to_end.require_right_gradients(sample, gradients, end_to_end.tolerance_of(sample.dtype))
    else:
        require_close(sample, got)
    if sample.name == ATTENTION and any(each.storage_offset() for each in sample.tensors()):
        return installed.workarounds[0].has_served  # NVIDIA's own fused kernels crash on rows that are not aligned.
    ours, usual = tensors_in(got)[0], tensors_in(on(device, sample).run())[0]
    assert (ours.dtype, ours.device) == (usual.dtype, usual.device)
    # The ROCm-like torch's own kernels of these do not choose their strides as a GPU's do.
    # On a GPU, they have a rule only for images.
    is_of_library = sample.name in (*CONVOLUTIONS, "batch_norm")
    has_usual_strides = not is_of_library or (torch.backends.cuda.is_built() and usual.dim() > 3)
    if has_usual_strides and sample.name not in RECURRENT:
        strides = [[step for step, n in zip(each.stride(), each.shape, strict=True) if n > 1] for each in (ours, usual)]
        assert strides[0] == strides[1], strides
    return installed.workarounds[0].has_served


def main(device, rounds, seed=0):
    # So that small calls are cut too.
    equivalents._MOST_SCORES = 200
    equivalents._SHORTEST_ROW = 2
    torch.backends.cudnn.allow_tf32 = False
    served = collections.Counter()
    wrong = []
    for number in range(int(seed), int(seed) + int(rounds) * len(FAMILIES)):
        random.seed(number)
        torch.manual_seed(number)
        dtype = choose([torch.float32, torch.float16, torch.bfloat16])

        def new(*shape, dtype=dtype):
            return laid_out(torch.randn(shape).to(dtype), choose(["contiguous", "transposed", "sliced"]))

        sample = FAMILIES[number % len(FAMILIES)](new)
        for way, about in WAYS.items():
            is_for_it = sample.name in about.operators or not about.operators
            is_missing = way == "hipblaslt" and not torch.backends.cuda.is_built()
            if is_for_it and not is_missing and (way != "decomposition" or sample.name not in LAYERS):
                try:
                    served[way] += hold(sample, way, device)
                except Exception as error:  # noqa: BLE001
                    wrong.append(f"case {number}, {sample.name} in {sample.dtype}, {way}: {error!r}"[:400])
                    print(wrong[-1], file=sys.stderr)  # An error of the GPU may end the process.
    print(json.dumps({"served": served, "wrong": wrong}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
