"""The size of work goes by the hardware alone, and keeps kernels far from the watchdog."""

from types import SimpleNamespace

import pytest

from rocm_matrix.probe import sizing
from rocm_matrix.probe.context import CheckContext
from rocm_matrix.probe.sizing import largest, naive_work

GPU = CheckContext("cuda")


@pytest.fixture
def gpu(monkeypatch):
    def describe(units, gigabytes=80, warp_size=32, hip="7.2"):
        facts = SimpleNamespace(multi_processor_count=units, total_memory=gigabytes * 1e9, warp_size=warp_size)
        # No timing, and no free memory.
        cuda = SimpleNamespace(current_device=lambda: 0, get_device_properties=lambda _: facts)
        monkeypatch.setattr(sizing, "torch", SimpleNamespace(cuda=cuda, version=SimpleNamespace(hip=hip)))

    return describe


@pytest.mark.parametrize(("units", "gigabytes", "size"), [(132, 80, 4096), (132, 2, 2048), (1, 80, 1024)])
def test_a_product_fits_the_speed_and_the_memory(gpu, units, gigabytes, size):
    gpu(units, gigabytes)
    needs = {"flops": lambda side: 20 * side**3, "memory": lambda side: 100 * side**2}
    assert largest(GPU, (4096, 2048, 1024), cpu=8, **needs) == size


@pytest.mark.parametrize(
    ("facts", "batch"),
    [
        pytest.param({"units": 1}, 1, id="two compute units"),
        pytest.param({"units": 14}, 16, id="RX 6600"),
        pytest.param({"units": 14, "warp_size": 64}, 4, id="14 single compute units"),
        pytest.param({"units": 48}, 32, id="RX 7900 XTX"),
        pytest.param({"units": 1, "hip": None}, 32, id="no MIOpen"),
    ],
)
def test_a_convolution_fits_the_naive_solver(gpu, facts, batch):
    gpu(**facts)
    assert largest(GPU, (32, 16, 4, 1), cpu=2, convolution=lambda count: naive_work(count, 128, 4096, 576)) == batch


def test_a_patch_embedding_leaves_most_lanes_idle():
    assert naive_work(1288, 1152, 1, 1536) == 32 * 1288 * 1152 * 1536


@pytest.mark.parametrize(("units", "rows"), [(1, 0), (6, 4_200_000), (32, 20_000_000)])
def test_thin_rows_fit_the_number_of_workgroups(gpu, units, rows):
    gpu(units)
    assert largest(GPU, (20_000_000, 4_200_000, 0), cpu=0, rows=lambda count: count) == rows


def test_the_cpu_is_not_asked_about_a_gpu():
    assert largest(CheckContext("cpu"), (4096, 2048), cpu=8, flops=lambda side: side) == 8
