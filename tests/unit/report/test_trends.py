from rocm_matrix.report.trends import trends
from rocm_matrix.results.history import NightHistory
from support.results import bench, cell, results


def trends_of(*nights):
    """Each night is a list of results."""
    days = [f"2026-01-{day:02}T05:00:00Z" for day in range(1, len(nights) + 1)]
    return trends(NightHistory(results(*night, started=day) for night, day in zip(nights, days, strict=True)))


def measured(median, host="alpha", spread=0.01):
    return cell(host=host, checks=(bench(median, spread),))


def falls(*medians, spread=0.01):
    (trend,) = trends_of(*([measured(median, spread=spread)] for median in medians))
    return [(fall.text.partition(",")[0], fall.lasts) for fall in trend.rates[0].falls]


def test_a_fall_lasts_until_the_rate_recovers():
    assert falls(100, 70, 100, 100, 50, 51) == [("fell 30% on 2026-01-02", False), ("fell 50% on 2026-01-05", True)]


def test_neither_noise_nor_the_end_of_a_lucky_night_is_a_fall():
    assert falls(100, 80, 100, spread=0.15) == []
    assert falls(100, 100, 150, 100) == []


def test_a_slow_decline_is_given_against_the_highest_rate():
    (trend,) = trends_of(*([measured(median)] for median in (100, 93, 86, 80)))
    assert trend.rates[0].caption == "80 TFLOP/s on 2026-01-04, 20% below the 100 of 2026-01-01"


def test_hosts_that_take_turns_each_have_a_level_line():
    found = trends_of(*([measured(100)], [measured(50, "beta")]) * 2)
    assert [(trend.hosts, trend.rates[0].points, trend.rates[0].falls) for trend in found] == [
        (["alpha"], "0,0 2,0", []),
        (["beta"], "1,0 3,0", []),
    ]


def test_runners_that_are_made_for_one_job_share_a_line():
    (trend,) = trends_of(*([measured(median, f"job-{night}")] for night, median in enumerate((100, 100, 100, 50))))
    assert len(trend.hosts) == 4
    assert trend.rates[0].falls[0].text.endswith("with the same torch 2.9.1+rocm7.2.0, on job-3 in place of job-2")


def test_a_night_on_which_no_host_reported_shows_for_each():
    found = trends_of([measured(100), measured(100, "beta")], [cell("error", host=None)])
    assert [trend.tally for trend in found] == ["1 passed, 1 no verdict"] * 2
