"""The checks raise no alarm on sound torch. The slow tests run the whole of `full`, in a cell."""

import pytest

from rocm_matrix.cell.suite import select_checks

QUICK = ("gemm", "conv2d", "copy", "batchnorm", "layernorm", "softmax", "reduce", "autocast", "attention", "cliff")
RUN_ON_THE_CPU = [spec.name for spec in select_checks("full", QUICK) if spec.gpus == 0]


@pytest.mark.parametrize("name", RUN_ON_THE_CPU)
def test_a_check_passes_within_the_limit_that_it_records(workers, name):
    reply = workers.run(name)
    assert reply.outcome in ("passed", "unclaimed"), f"{reply.message}\n{reply.output}"
    for error, limit in (("error", "limit"), ("gradient_error", "gradient_limit"), ("slowdown", "slowdown_limit")):
        if error in reply.values:
            assert reply.values[error] <= reply.values[limit]


@pytest.mark.parametrize("name", ["conv3d", "decode", "diffusion", "vae-decode", "load-weights"])
def test_a_benchmark_gives_a_rate(workers, name):
    rate = workers.run(f"bench[{name}]").values["benchmark"]
    assert 0 < min(rate["samples"]) <= rate["median"] <= max(rate["samples"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["all-reduce", "all-gather", "reduce-scatter", "peer-copy", "data-parallel"])
def test_four_ranks_agree(workers, name):
    reply = workers.run(name)
    assert reply.outcome == "passed", f"{reply.message}\n{reply.output}"
    assert reply.values["ranks"] == 4
    if name != "data-parallel":
        assert reply.values["benchmark"]["unit"] == "GB/s"
        assert reply.values["benchmark"]["median"] > 0


GENERATED = [
    spec.name for spec in select_checks("default", ("sweep", "repeat", "ctc", "limits", "sizes")) if spec.gpus == 0
]


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERATED)
def test_generated_and_repeated_calls_raise_no_alarm(workers, name):
    reply = workers.run(name)
    assert reply.outcome == "passed", f"{reply.message}\n{reply.output}"
