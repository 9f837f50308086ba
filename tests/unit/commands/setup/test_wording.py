from rocm_matrix.commands.setup.output import closest, compare_speed
from rocm_matrix.results.host import Host
from rocm_matrix.results.standing import standing
from rocm_matrix.results.types import Benchmark, CellResult, Check, Device


def result(rates=None, device="Radeon", **fields):
    checks = []
    for name, median in (rates or {}).items():
        benchmark = Benchmark(unit="TFLOPS", work="w", samples=(median,), median=median, spread=0.01)
        checks.append(Check(name=f"bench[{name}]", status="passed", benchmark=benchmark))
    point = {"id": "cell", "rocm": "7.14", "channel": "stable", "gfx": "gfx1151", "os": "linux", "python": "3.12"}
    place = {"host": Host(name="host", os="linux"), "device": Device(gfx="gfx1151", name=device)}
    return CellResult(**{**point, **place, "status": "passed", "checks": tuple(checks), **fields})


def test_gains_and_losses_are_both_told_and_noise_is_neither():
    before = result({"gemm": 10, "conv": 10, "decode": 10})
    after = result({"gemm": 20, "conv": 5, "decode": 10.2, "new": 1})
    text = compare_speed(before, after)
    assert "faster in bench[gemm] 2.00x" in text
    assert "slower in bench[conv] 0.50x" in text
    assert "within the noise in 1 benchmark." in text


def test_rates_of_another_device_are_not_compared():
    assert "no benchmark on this device" in compare_speed(result({"gemm": 1}, device="Other"), result({"gemm": 20}))


def test_the_closest_set_serves_the_most_of_the_asked_uses():
    many_checks = result({"a": 1, "b": 1}, id="many", status="failed", uses={"text": "works", "image": "broken"})
    one_use = result(id="one", status="failed", uses={"image": "works", "video": "broken"})
    assert closest(map(standing, [many_checks, one_use]), ["image", "video"]).result.id == "one"
