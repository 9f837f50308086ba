"""When the device's event times are believed."""

import time
from unittest import mock

import pytest

from rocm_matrix.probe import timing
from rocm_matrix.probe.timing import EventTimes


def test_events_that_agree_with_the_wall_clock_are_believed():
    assert EventTimes(calls=[0.02] * 10, span=0.249, wall=0.25).are_credible


@pytest.mark.parametrize(
    "times",
    [
        pytest.param(EventTimes(calls=[0.02] * 9 + [0.0], span=0.249, wall=0.25), id="one is zero"),
        pytest.param(EventTimes(calls=[0.02] * 9 + [-0.3], span=0.249, wall=0.25), id="one is negative"),
        pytest.param(EventTimes(calls=[0.002] * 10, span=0.025, wall=0.25), id="the clock is slow"),
        pytest.param(EventTimes(calls=[0.2] * 10, span=0.249, wall=0.25), id="the calls outlast the run"),
        pytest.param(EventTimes(calls=[float("nan")] * 10, span=0.249, wall=0.25), id="not a number"),
    ],
)
def test_other_events_are_not(times):
    assert not times.are_credible


@pytest.mark.parametrize("milliseconds", [0.0, -3.0])
def test_a_benchmark_with_such_events_is_timed_by_the_wall_clock(monkeypatch, milliseconds):
    torch = mock.MagicMock()
    torch.cuda.mem_get_info.return_value = (1 << 30, 1 << 30)
    torch.cuda.Event.return_value.elapsed_time.return_value = milliseconds
    monkeypatch.setattr(timing, "torch", torch)
    monkeypatch.setattr(timing, "require_finite", lambda what, values: None)
    metrics = timing.measure(mock.Mock(on_gpu=True), lambda: time.sleep(0.01), 1, "calls/s", "sleeping")
    assert metrics["clock"] == "wall"
    assert 0 < metrics["benchmark"]["median"] <= 101
