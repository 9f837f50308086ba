"""A program must behave as it does alone."""

import random
import weakref

import torch
from torch import nn

from comparison_cases.watching import watched


def assert_behaves_as_alone(work):
    results = []
    torch.manual_seed(0)
    alone = work()
    for as_on_a_gpu in (False, True):
        torch.manual_seed(0)
        assert watched(lambda: results.append(work()), as_on_a_gpu=as_on_a_gpu).wrong == []
    assert results == [alone, alone]


def case_a_lazy_layer_can_be_converted():
    assert_behaves_as_alone(lambda: nn.LazyLinear(8).to(torch.float64)(torch.ones(2, 3).double()).tolist())


def case_a_layer_on_the_meta_device_may_follow_a_real_one():
    assert_behaves_as_alone(lambda: [nn.Linear(4, 4, device=device).weight.device for device in ("cpu", "meta", "cpu")])


def case_changes_count_up_versions():
    def work():
        tensors = [torch.ones(3), torch.ones(2)]
        for _ in range(3):
            torch._foreach_add_(tensors, 1)
            torch._foreach_copy_(tensors, [torch.ones(3), torch.ones(2)])
            tensors[0].mul_(2)
            torch.add(tensors[1], 1, out=tensors[1])
        return [tensor._version for tensor in tensors]

    assert_behaves_as_alone(work)


def case_views_keep_their_base_in_inference_mode():
    def work():
        weight = torch.ones(4)
        with torch.inference_mode():
            views = [weight.reshape(2, 2), weight.chunk(2)[0], weight.narrow(0, 1, 2)]
            for view in views:
                view.divide_(2)
            fresh = (weight + 1).reshape(2, 2).add_(1)
        return [view._base is weight for view in views], weight._version, fresh.is_inference()

    assert_behaves_as_alone(work)


def case_a_subclass_sees_only_the_programs_calls():
    class Logging(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))

    def work():
        calls.clear()
        torch.ones(3).as_subclass(Logging).sin()
        return list(calls)

    calls = []
    assert_behaves_as_alone(work)


def case_tensors_are_freed_when_the_program_lets_go_of_them():
    def work():
        layer = nn.Linear(4, 4)
        inputs = torch.ones(2, 4)
        output = layer(inputs).detach().sin()
        references = [weakref.ref(inputs), weakref.ref(output)]
        del inputs, output
        return [reference() for reference in references]

    assert_behaves_as_alone(work)


def case_the_random_numbers_of_torch_and_python_stay_the_same():
    def work():
        random.seed(0)
        for _ in range(3):
            nn.functional.dropout(torch.randn(8, 8) @ torch.randn(8, 8))
        return torch.rand(2).tolist(), random.random()

    assert_behaves_as_alone(work)


def case_a_traced_graph_holds_nothing_of_the_probes():
    from torch.fx.experimental.proxy_tensor import make_fx

    assert_behaves_as_alone(lambda: make_fx(lambda source: source.sin() + torch.ones(3))(torch.ones(3)).code)


def case_a_custom_operator_keeps_its_autocast_and_counts_up_versions():
    @torch.library.custom_op("out_of_the_way::product", mutates_args=())
    def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return (left @ right).float()

    @torch.library.custom_op("out_of_the_way::increment", mutates_args=("counter",))
    def increment(counter: torch.Tensor) -> None:
        counter.add_(1)

    def work():
        with torch.autocast("cpu", torch.bfloat16):
            results = [product(torch.randn(4, 4), torch.randn(4, 4)) for _ in range(2)]
        counter = torch.tensor([0.0])
        increment(counter)
        return results[0].tolist(), counter._version

    assert_behaves_as_alone(work)


def case_a_traced_function_may_hold_numbers():
    def work():
        pixels = torch.arange(4.0).half()
        traced = torch.jit.trace(lambda x: (x / 255.0 + 1).maximum(2 - x) * x.size(0) // 2, pixels)
        return [(result.dtype, result.tolist()) for result in (traced(pixels) for _ in range(4))], str(traced.graph)[:9]

    assert_behaves_as_alone(work)
