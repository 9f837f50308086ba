"""Custom operators, the operators of add-ons, and replayed graphs."""

import contextlib
import importlib.util
import itertools
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from comparison_cases.tools import Spoiling, accepts, raised
from comparison_cases.watching import watched
from rocm_matrix.probe.comparison.call import Call, NotComparable, on_cpu
from rocm_matrix.probe.comparison.judge import judge
from rocm_matrix.probe.comparison.operators import operator_of
from rocm_matrix.probe.comparison.parts import Budget, plan_parts
from rocm_matrix.probe.shadow.replay import Capture

CPU = torch.device("cpu")
NUMBERS = itertools.count()


@contextlib.contextmanager
def defined(namespace, schema, **kernels):
    """Yield an operator that has these kernels, by dispatch key."""
    with torch.library._scoped_library(namespace, "FRAGMENT") as library:
        name = library.define(schema)
        for key, kernel in kernels.items():
            library.impl(name, kernel, key)
        yield getattr(getattr(torch.ops, namespace), name).default


def custom(**kernels):
    return defined("mylib", f"rms{next(NUMBERS)}(Tensor source) -> Tensor", **kernels)


def rms(source):
    return source * source.square().mean(-1, keepdim=True).rsqrt()


def case_a_custom_operator_is_compared_with_its_kernel_for_all_devices():
    for error in (1, 1.3):
        with custom(CompositeExplicitAutograd=rms, CPU=lambda source, error=error: rms(source) * error) as operator:
            found = watched(lambda: operator(torch.randn(4, 8)))
            assert found.wrong_operators == ([] if error == 1 else [operator.name().replace("::", ".")])


def case_the_calls_inside_a_custom_operator_are_compared():
    with custom(CompositeExplicitAutograd=rms) as operator, Spoiling("rsqrt"):
        assert watched(lambda: operator(torch.randn(4, 8))).wrong_operators[0] == "rsqrt"


def case_a_custom_operator_that_only_calls_torch_runs_once_for_each_call():
    total = torch.zeros(4)

    def accumulate(source):
        return total.add_(source).clone()

    with custom(CompositeExplicitAutograd=accumulate) as operator:
        found = watched(lambda: [operator(torch.ones(4)) for _ in range(3)])
    assert total.tolist() == [3] * 4
    assert found.counts["add_"].checked == 3
    assert all(count.checked == count.calls for count in found.counts.values())


def case_an_import_inside_a_custom_operator_does_not_count_as_its_kernel():
    Path("late.py").write_text("import torch\ntorch.empty(1).data_ptr()\n", encoding="utf-8")
    spec = importlib.util.spec_from_file_location("late", "late.py")

    def importing(source):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
        return source.sin()

    with custom(CompositeExplicitAutograd=importing) as operator:
        assert watched(lambda: operator(torch.ones(4))).counts[operator.name()].uncheckable == 0


def case_a_custom_operator_that_depends_on_its_dtype_is_not_blamed():
    def truncate(source):
        return (source.view(torch.int32) & -65536).view(torch.float32)

    def safe_log(source):
        return source.clamp(min=torch.finfo(source.dtype).eps).log()

    for kernels in ({"CPU": truncate}, *({"CompositeExplicitAutograd": each} for each in (truncate, safe_log))):
        with custom(**kernels) as operator:
            assert watched(lambda: operator(torch.linspace(-1, 1, 8))).wrong == []


def case_a_custom_operator_that_draws_or_hands_its_memory_on_is_counted_as_not_checked():
    def handing_on(source):
        source.data_ptr()
        return source.sin()

    for kernels in ({"CPU": lambda source: source + torch.rand(1)}, {"CompositeExplicitAutograd": handing_on}):
        with custom(**kernels) as operator:
            found = watched(lambda: [operator(torch.ones(4, 8)) for _ in range(3)])
            assert found.wrong == []
            assert found.counts[operator.name()].uncheckable == 3


def case_a_call_in_the_users_own_backward_function_has_its_line():
    class Doubling(torch.autograd.Function):
        @staticmethod
        def forward(_context, source):
            return source * 2

        @staticmethod
        def backward(_context, gradient):
            return gradient.expm1()

    def work():
        Doubling.apply(torch.ones(4, requires_grad=True).tanh()).sum().backward()

    with Spoiling("expm1", "tanh_backward"):
        lines = {entry.operator: int(entry.site.rpartition(":")[2]) for entry in watched(work).wrong}
    assert lines["expm1"] == Doubling.backward.__code__.co_firstlineno + 2
    assert lines["tanh_backward"] == work.__code__.co_firstlineno + 1


def assert_each_part_is_judged(overload, arguments, result):
    """A right result must pass in every part, and one that is wrong in its last element must fail."""
    call = Call.bind(operator_of(overload), arguments, {})
    outputs = call.outputs(result)
    plan = plan_parts(call, outputs, Budget(part=600, at_once=1e6, total=1e6))
    assert len(plan.parts) > 1

    def is_accepted():
        return all(judge(on_cpu(part.call), part.select(outputs), CPU).mismatch is None for part in plan.parts)

    assert is_accepted()
    for output in outputs.values():
        output.view(-1)[-1] += 10
        assert not is_accepted()
        output.view(-1)[-1] -= 10


FLASH_OPTIONS = "float dropout_p, float softmax_scale, bool causal, int window_size_left, int window_size_right"


def case_flash_attn_forward_and_backward():
    query = torch.randn(2, 5, 4, 8, requires_grad=True)
    key, value = (torch.randn(2, 9, 2, 8, requires_grad=True) for _ in range(2))
    visible = torch.ones(5, 9, dtype=torch.bool).tril(4).triu(1)
    heads_first = [tensor.transpose(1, 2) for tensor in (query, key, value)]
    output = functional.scaled_dot_product_attention(*heads_first, visible, scale=0.3, enable_gqa=True)
    output = output.transpose(1, 2).contiguous()
    upstream = torch.randn_like(output)
    gradients = [gradient.contiguous() for gradient in torch.autograd.grad(output, [query, key, value], upstream)]
    inputs = [tensor.detach() for tensor in (query, key, value)]
    options = [0.0, 0.3, True, 3, -1]

    with defined("flash_attn", f"_flash_attn_forward(Tensor q, Tensor k, Tensor v, {FLASH_OPTIONS}) -> Tensor") as run:
        assert_each_part_is_judged(run, [*inputs, *options], output.detach())
    tensors = "Tensor dout, Tensor q, Tensor k, Tensor v, Tensor out, Tensor(a!) dq, Tensor(b!) dk, Tensor(c!) dv"
    with defined("flash_attn", f"_flash_attn_backward({tensors}, {FLASH_OPTIONS}) -> ()") as run:
        assert_each_part_is_judged(run, [upstream, *inputs, output.detach(), *gradients, *options], None)


def case_flash_attn_over_packed_sequences():
    packed = torch.randn(7, 2, 8)
    sequences = [part.transpose(0, 1) for part in packed.split([3, 4])]
    parts = [functional.scaled_dot_product_attention(part, part, part, scale=0.3) for part in sequences]
    output = torch.cat(parts, dim=1).transpose(0, 1)
    tensors = "Tensor q, Tensor k, Tensor v, Tensor cu_seqlens_q, Tensor cu_seqlens_k"
    with defined("flash_attn", f"_flash_attn_varlen_forward({tensors}, {FLASH_OPTIONS}) -> Tensor") as run:
        for middle in (3, 4):
            ends = torch.tensor([0, middle, 7])
            assert accepts(run, [packed, packed, packed, ends, ends, 0.0, 0.3, False, -1, -1], output) == (middle == 3)


def case_bitsandbytes_products():
    codes = torch.randint(16, (24, 128))
    table = torch.randn(16)
    scales = torch.rand(48) + 0.5
    weight = (table[codes].view(48, 64) * scales.unsqueeze(1)).view(24, 128)
    packed = (codes.view(-1, 2) * torch.tensor([16, 1])).sum(1, keepdim=True).byte()
    source = torch.randn(1, 128)
    schema = "gemv_4bit(Tensor A, Tensor B, int[] shapeB, Tensor absmax, Tensor code, int blocksize) -> Tensor"
    with defined("bitsandbytes", schema) as run:
        assert_each_part_is_judged(run, [source, packed.T, [24, 128], scales, table, 64], source @ weight.T)

    left, right = (torch.randint(-127, 128, (rows, 64), dtype=torch.int8) for rows in (6, 24))
    with defined("bitsandbytes", "int8_linear_matmul(Tensor A, Tensor B) -> Tensor") as run:
        assert_each_part_is_judged(run, [left, right], left.int() @ right.int().T)


class Capturing(TorchDispatchMode):
    """Records calls as a capture on a GPU does, but also runs them."""

    def __init__(self):
        super().__init__()
        self.capture = Capture(CPU)

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        operator = operator_of(overload)
        if operator.computes:
            return self.capture.run_operator(operator, args, kwargs or {})
        result = overload(*args, **(kwargs or {}))
        self.capture.note_allocation(overload, result)
        return result


def captured(work):
    with Capturing() as mode:
        result = work()
    mode.capture.end()
    return mode.capture, result


def case_a_replay_is_compared_with_its_calls_from_the_same_start():
    layer = nn.Linear(8, 8).requires_grad_(False)
    inputs = torch.randn(4, 8)
    total = torch.zeros(4, 8)
    capture, output = captured(lambda: total.add_(layer(inputs).relu()).softmax(-1))

    def replay(error):
        check = capture.prepare()
        output.copy_(total.add_(layer(inputs).relu()).softmax(-1) * error)
        return check(None)

    inputs.normal_()
    assert replay(1) is None
    assert "the result of _softmax has" in replay(1.3)
    assert "the result of add has" in capture.prepare()(None), "a replay that does nothing"


def case_a_graph_that_may_hold_an_extensions_kernels_is_not_judged():
    inputs = torch.randn(4, 8)
    capture, _ = captured(lambda: (inputs.sin(), inputs.data_ptr()))
    raised(NotComparable, capture.prepare)
