"""The search of `bisect` and its judges, on results that are made here."""

import datetime
from types import SimpleNamespace

import pytest

from rocm_matrix.commands.bisect.judges import ByChecks, by_command
from rocm_matrix.commands.bisect.search import Search
from rocm_matrix.results.host import Host
from rocm_matrix.results.types import Benchmark, CellResult, Check, Device
from rocm_matrix.util.errors import NoVerdict, UsageError

FIRST_DAY = datetime.date(2026, 9, 1)


def result(*checks):
    failed = any(check.status == "failed" for check in checks)
    return CellResult(
        id="cell",
        rocm="latest",
        channel="nightly",
        gfx="gfx1151",
        os="linux",
        python="3.12",
        status="failed" if failed else "passed",
        checks=checks,
        host=Host(name="host", os="linux"),
        device=Device(gfx="gfx1151", name="Stand-in"),
    )


def check(name, status="passed"):
    if status == "cut-off":
        return Check(name=name, status="skipped", skip_reason="cut-off")
    return Check(name=name, status=status)


def exiting(status):
    return result(Check(name="command", status="failed" if status else "passed", metrics={"exit_status": status}))


def at_rate(median, spread=0.01):
    benchmark = Benchmark(unit="TFLOPS", work="same", samples=(median,), median=median, spread=spread)
    return result(Check(name="bench[gemm]", status="passed", benchmark=benchmark))


def search(results, judge, by_chance=None):
    """Search nightlies of consecutive days, whose versions are their places. None is a day without a whole set."""
    places = {FIRST_DAY + datetime.timedelta(place): place for place in range(len(results))}

    def whole(date):
        return str(places[date]) if results[places[date]] else None

    def try_version(version, judge, attempt):
        return judge(version, (by_chance or {}).get((int(version), attempt), results[int(version)]))

    nightlies = SimpleNamespace(dates=list(places), whole=whole, series="2.14")
    return Search(nightlies, try_version, judge, 10, print).run(FIRST_DAY)


@pytest.mark.parametrize("first_bad", [1, 2, 30, 58, 59])
def test_60_nightlies_take_at_most_8_installs(first_bad):
    found = search([exiting(int(place >= first_bad)) for place in range(60)], by_command)
    assert found.first_bad.version == str(first_bad)
    assert found.installs <= 8


def test_untestable_builds_are_named_and_days_without_a_set_cost_nothing():
    found = search([exiting(0), None, exiting(125), None, exiting(7), None], by_command)
    assert found.last_good.version == "0"
    assert found.untested == ["2"]
    assert found.first_bad.version == "4"
    assert found.installs == 3


@pytest.mark.parametrize(
    ("status", "error", "said"), [(0, UsageError, "--bad: "), (1, UsageError, "--good: "), (130, NoVerdict, "stops")]
)
def test_both_ends_are_verified(status, error, said):
    with pytest.raises(error, match=said):
        search([exiting(status), exiting(status)], by_command)


@pytest.mark.parametrize(
    ("names", "checks", "judgement"),
    [
        ([], {"gemm[float16]": "passed", "compile": "warning"}, "good"),
        ([], {"gemm[float16]": "failed"}, "bad"),
        (["gemm"], {"gemm[float16]": "passed", "train": "failed"}, "good"),
        (["GEMM[float16]"], {"gemm[float16,gpu1]": "warning"}, "bad"),
        (["gemm"], {"device": "failed", "gemm[float16]": "cut-off"}, "skip"),
        (["gemm"], {"gemm[float16]": "passed", "project[pytest]": "failed"}, "bad"),
        (["gemm"], {"gemm[float16]": "passed", "project[pytest]": "cut-off"}, "skip"),
        (["project"], {"project[pytest]": "passed", "project[gpu-use]": "warning"}, "good"),
        (["project"], {"project[install]": "passed"}, "skip"),
        (["project[pytest:a]"], {"project[pytest]": "failed", "project[pytest:a]": "passed"}, "good"),
    ],
)
def test_judging_by_checks(names, checks, judgement):
    trial = ByChecks(names)("2.14.0", result(*(check(name, status) for name, status in checks.items())))
    assert trial.judgement == judgement


def test_a_slowdown_is_found_past_a_build_that_has_no_rate():
    broken = result(check("bench[gemm]", "failed"))
    found = search([at_rate(100), at_rate(97), broken, at_rate(61), at_rate(60)], ByChecks([]))
    assert found.last_good.version == "1"
    assert found.untested == ["2"]
    assert found.first_bad.culprit.message == "37% slower: 97 -> 61 TFLOPS"


@pytest.mark.parametrize("later", [at_rate(95), at_rate(70, spread=0.4)], ids=["below-the-threshold", "noise"])
def test_a_small_or_noisy_loss_is_no_slowdown(later):
    with pytest.raises(UsageError, match="is good"):
        search([at_rate(100), later], ByChecks([]))


def test_a_gradual_slowdown_blames_no_nightly():
    with pytest.raises(NoVerdict, match="gradual"):
        search([at_rate(100 - 3 * place) for place in range(12)], ByChecks([]))


@pytest.mark.parametrize("attempt", [1, 2])
@pytest.mark.parametrize("unlucky", range(1, 15))
def test_one_verdict_by_chance_does_not_move_the_boundary(unlucky, attempt):
    nightlies = [exiting(int(place >= 11)) for place in range(16)]
    found = search(nightlies, by_command, {(unlucky, attempt): exiting(int(unlucky < 11))})
    assert (found.last_good.version, found.first_bad.version) == ("10", "11")
    assert set(found.unsteady) <= {str(unlucky)}


def test_a_bad_end_that_failed_only_by_chance_is_refused():
    with pytest.raises(UsageError, match="--bad: torch 7 is good"):
        search([exiting(0)] * 8, by_command, {(7, 1): exiting(1)})
