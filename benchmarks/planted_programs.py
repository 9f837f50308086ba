"""Small programs with one fault each, which a look at the first call of each shape would miss.

    rocm-matrix check --env .venv -- python benchmarks/planted_programs.py NAME [--sound]

With `--sound`, the program runs without its fault. The line that the report must name ends with `# the place`.
"""

import argparse
import ctypes
import itertools
import multiprocessing
import os
import subprocess
import sys

import torch
from torch import nn
from torch.nn import functional

aten = torch.ops.aten
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LIBRARY = torch.library.Library("aten", "IMPL")
IS_SOUND = "--sound" in sys.argv
#: What a wrong kernel multiplies its result by.
ERROR = 1.0 if IS_SOUND else 1.3
STEPS = 400


def plant_in_products(change):
    """Pass the result of each `mm` through `change`, with the call's number and its left operand."""
    numbers = itertools.count(1)

    def product(left, right):
        result = aten.mm.out(left, right, out=left.new_empty(len(left), right.shape[1]))
        return result if IS_SOUND or result.dtype == torch.float64 else change(result, next(numbers), left)

    LIBRARY.impl("mm", product, DEVICE.upper())


def use_up_the_time():
    """Act as if the program had run for so long that no call is sampled."""
    allowance = sys.modules.get("rocm_matrix_probe.shadow.allowance")
    if allowance:
        allowance.Allowance.permits = lambda _: False


def multiply(scales, *, is_long=False):
    """Call a layer once for each scale of its input."""
    model = nn.Sequential(nn.Tanh(), nn.Sequential(nn.Linear(64, 64, bias=False))).to(DEVICE)
    if is_long:
        use_up_the_time()
    inputs = torch.randn(32, 64, device=DEVICE)
    with torch.no_grad():
        for scale in scales:
            model[1](inputs * scale)  # the place


def late():
    plant_in_products(lambda result, number, _: result * ERROR if number > 200 else result)
    multiply([1] * STEPS)


def intermittent():
    plant_in_products(lambda result, number, _: result * ERROR if number % 30 == 0 else result)
    multiply([1] * STEPS)


def grown():
    plant_in_products(lambda result, _, left: result * ERROR if left.abs().max() > 100 else result)
    multiply([1] * 100 + [50] + [1] * 100, is_long=True)


def late_nan():
    plant_in_products(lambda result, number, _: result * torch.nan if number == 150 else result)
    multiply([1] * STEPS, is_long=True)


def late_nan_in_a_training():
    """The optimizer then spoils the weights, which would seem to explain the NaN."""
    plant_in_products(lambda result, number, _: result * torch.nan if number == 150 else result)
    model = nn.Linear(64, 64, bias=False).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    use_up_the_time()
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(torch.randn(32, 64, device=DEVICE)).square().mean().backward()  # the place
        optimizer.step()


def plant_in_inductor(lowering):
    from torch._inductor import lowering as lowerings

    right = lowerings.lowerings[lowering]
    if not IS_SOUND:
        lowerings.lowerings[lowering] = lambda *arguments: lowerings.mul(right(*arguments), ERROR)


def train_compiled(lowering, dtype, **options):
    """Train a compiled model, with one of Inductor's lowerings wrong."""
    plant_in_inductor(lowering)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(32, 64)
            self.second = nn.Linear(64, 8)

        def forward(self, inputs):  # the place
            return self.second(functional.dropout(self.first(inputs).sin(), 0.1))

    model = Model().to(DEVICE, dtype)
    compiled = torch.compile(model, **options)
    for _ in range(20):
        model.zero_grad()
        loss = compiled(torch.randn(16, 32, device=DEVICE, dtype=dtype)).square().mean()
        loss.backward()  # the place


def compiled_forward():
    train_compiled(aten.sin.default, torch.float32)


def compiled_backward():
    train_compiled(aten.cos.default, torch.bfloat16)


def compiled_and_replayed():
    train_compiled(aten.sin.default, torch.float16, mode="reduce-overhead")


def compiled_with_noise():
    """Its only output depends on random numbers that a fused kernel draws."""
    plant_in_inductor(aten.sin.default)

    @torch.compile(dynamic=True)  # the place
    def sample(mean):
        return (mean.sin() + 0.1 * torch.randn_like(mean)).softmax(-1)

    for rows in (8, 8, 5):
        print(sample(torch.linspace(-3, 3, 64, device=DEVICE).repeat(rows, 1))[0, 0].item())


def custom_operator():
    @torch.library.custom_op("mylib::rms", mutates_args=())
    def rms(source: torch.Tensor) -> torch.Tensor:
        return source * source.square().mean(-1, keepdim=True).rsqrt()

    rms.register_kernel(DEVICE)(lambda source: functional.rms_norm(source, source.shape[-1:]) * ERROR)
    for _ in range(20):
        rms(torch.randn(8, 64, device=DEVICE))  # the place


def triton_kernel():
    """A kernel is miscompiled: the GPU runs other code than its source says."""
    import triton
    import triton.language as tl

    @triton.jit
    def product(left, right, out, size, scale, block: tl.constexpr):
        rows = tl.program_id(0) * block + tl.arange(0, block)
        columns = tl.program_id(1) * block + tl.arange(0, block)
        total = tl.zeros((block, block), tl.float32)
        for start in range(0, size, block):
            inner = start + tl.arange(0, block)
            total += tl.dot(
                tl.load(left + rows[:, None] * size + inner), tl.load(right + inner[:, None] * size + columns)
            )
        tl.store(out + rows[:, None] * size + columns, (total * scale).to(out.dtype.element_ty))

    product.add_pre_run_hook(lambda left, right, *_, **__: right.mul_(ERROR))
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        left, right, out = (torch.randn(512, 512, device=DEVICE, dtype=dtype) for _ in range(3))
        for _ in range(3):
            product[16, 16](left, right, out, 512, 0.5, block=32)  # the place


def replay():
    """A kernel is wrong only as a part of a graph."""
    plant_in_products(lambda result, *_: result * ERROR if torch.cuda.is_current_stream_capturing() else result)
    model = nn.Sequential(nn.Linear(64, 64, bias=False), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 8, bias=False))
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters(), lr=0.01)
    inputs = torch.randn(32, 64, device=DEVICE)

    def step():
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()
    for _ in range(20):
        inputs.normal_()
        graph.replay()  # the place
    print(loss.item())


def crash():
    if not IS_SOUND:
        LIBRARY.impl("tan", lambda _: ctypes.string_at(0), DEVICE.upper())
    torch.ones(5, device=DEVICE).tan()  # the place


def crash_in_a_child():
    """The parent does not look at how its child ended."""
    child = multiprocessing.get_context("spawn").Process(target=crash)
    child.start()
    child.join()
    torch.ones(5, device=DEVICE).exp()


def child_with_its_own_path():
    torch.ones(5, device=DEVICE).exp()
    subprocess.run([sys.executable, __file__, "late", *sys.argv[2:]], env=os.environ | {"PYTHONPATH": "."}, check=True)


PROGRAMS = {
    program.__name__: program
    for program in (
        *(late, intermittent, grown, late_nan, late_nan_in_a_training),
        *(compiled_forward, compiled_backward, compiled_and_replayed, compiled_with_noise),
        *(custom_operator, triton_kernel, replay, crash, crash_in_a_child, child_with_its_own_path),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=PROGRAMS)
    parser.add_argument("--sound", action="store_true")
    torch.manual_seed(0)
    PROGRAMS[parser.parse_args().name]()
