import pytest
from msgspec.structs import replace

from rocm_matrix.probe.registry import USES
from rocm_matrix.report.best import as_json, cautions, why
from rocm_matrix.results.best import best_per_gpu
from rocm_matrix.results.host import Host
from rocm_matrix.results.reading import latest_results
from rocm_matrix.results.standing import standing
from rocm_matrix.results.types import Device
from support.results import LATER, RUN, bench, cell, check, lock, results

TUNED = {"TORCH_BLAS_PREFER_HIPBLASLT": "0"}


def candidate(channel, flash="passed", median=100, spread=0.01, rocm="7.14", **fields):
    flash_check = check("attention[flash]", flash, skip_reason="not-claimed" if flash == "skipped" else None)
    checks = (flash_check, bench(median, spread))
    return cell(rocm=rocm, channel=channel, release=rocm, checks=checks, lock=lock(sha256=rocm), **fields)


def serving(rocm, **statuses):
    """A release in which every use works, apart from those named."""
    failures = tuple(check(f"model[{use}]", "failed", uses=(use,)) for use in statuses if statuses[use] == "broken")
    uses = dict.fromkeys(USES, "works") | statuses
    status = "failed" if failures else "passed"
    return cell(status, rocm=rocm, release=rocm, uses=uses, checks=failures, lock=lock(sha256=rocm))


def choose(*cells, uses=()):
    (choice,) = best_per_gpu(results(*cells), uses)
    return choice


@pytest.mark.parametrize(
    ("release", "nightly", "winner", "reason"),
    [
        ({}, {}, "multi-arch", "newest release"),
        ({"flash": "skipped"}, {}, "nightly", "attention[flash]"),
        ({}, {"median": 150}, "nightly", "faster"),
        ({}, {"median": 105}, "multi-arch", "newest release"),
        ({"spread": 0.4}, {"median": 150, "spread": 0.4}, "multi-arch", "newest release"),
        ({}, {"median": 150, "flash": "warning"}, "multi-arch", "newest release"),
    ],
)
def test_a_release_wins_unless_the_nightly_passes_more_or_is_clearly_faster(release, nightly, winner, reason):
    choice = choose(candidate("nightly", rocm="10.3", **nightly), candidate("multi-arch", **release))
    assert choice.cell.channel == winner
    assert reason in why(choice)


def test_releases_compare_as_numbers():
    assert choose(candidate("multi-arch", rocm="10.0"), candidate("multi-arch", rocm="7.14")).cell.rocm == "10.0"


def test_a_settings_speed_up_is_not_credited_to_the_wheels():
    choice = choose(candidate("nightly", rocm="10.3", median=150, settings=TUNED), candidate("multi-arch", settings={}))
    assert choice.cell.channel == "multi-arch"
    assert "TORCH_BLAS_PREFER_HIPBLASLT unset -> 0" in " ".join(as_json(choice)["notes"])


def test_a_setting_gets_the_credit_where_the_wheels_are_the_same():
    choice = choose(candidate("multi-arch", settings={}), candidate("multi-arch", median=150, settings=TUNED))
    assert choice.cell.settings == TUNED
    assert "its settings make the same wheels faster" in why(choice)


@pytest.mark.parametrize(
    ("uses", "winner", "exit_code"),
    [(["image"], "7.1", 0), (["text"], "7.2", 0), (["image", "text"], "7.1", 1), ([], "7.1", 1)],
)
def test_the_set_that_serves_the_uses_or_the_most_uses_wins(uses, winner, exit_code):
    choice = choose(serving("7.2", image="broken", video="broken"), serving("7.1", text="broken"), uses=uses)
    assert choice.cell.rocm == winner
    assert choice.exit_code == exit_code


def test_what_is_broken_in_the_chosen_set_is_named():
    choice = choose(serving("7.2", image="broken"), uses=["text"])
    assert [failure.name for failure in choice.best.failures] == ["model[image]"]
    assert choice.uses["image"] == "broken"


@pytest.mark.parametrize(("status", "exit_code"), [("works", 0), ("slow", 0), ("broken", 1), ("untested", 3)])
def test_the_exit_code_is_that_of_the_use_asked_for(status, exit_code):
    assert choose(serving("7.2", image=status), uses=["image"]).exit_code == exit_code


def test_a_use_at_full_speed_beats_a_slow_one():
    assert choose(serving("7.2", image="slow"), serving("7.1", text="broken"), uses=["image"]).cell.rocm == "7.1"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (cell(), True),
        (cell("failed"), False),
        (cell(suite="smoke"), False),
        (cell("resolved"), False),
        (cell(finished=False), False),
        (cell(device=Device(gfx="cpu", name="CPU")), False),
    ],
)
def test_an_older_result_is_judged_by_its_status(result, expected):
    assert standing(result).serves(["image"]) is expected


def test_a_failure_of_the_same_wheels_counts_though_they_passed_another_time():
    choice = choose(cell("failed"), cell(run=LATER))
    assert choice.cell is None
    assert choice.exit_code == 1


def test_a_failure_under_other_settings_does_not_count():
    assert choose(cell("failed", settings={}), cell(run=LATER, settings=TUNED)).exit_code == 0


def test_a_later_run_of_fewer_checks_does_not_undo_a_failure():
    earlier = serving("7.2", image="broken")
    later = replace(serving("7.2", image="untested"), run=LATER)
    (choice,) = best_per_gpu(latest_results([results(later), results(earlier)]), ["image"])
    assert choice.exit_code == 1


def failing(failure, **fields):
    return cell("failed", checks=(check(status="failed", failure=failure),), **fields)


NEW_DRIVER = Host(name="alpha", os="linux", driver="6.19")
OLD_DRIVER = Host(name="alpha", os="linux", driver="6.14")


@pytest.mark.parametrize(
    ("runs", "exit_code", "is_intermittent"),
    [
        pytest.param([failing("wrong"), cell()], 1, True, id="a wrong value"),
        pytest.param([failing("wrong"), cell(), cell()], 1, True, id="a wrong value and two passes"),
        pytest.param([failing("crashed"), cell()], 0, True, id="a crash"),
        pytest.param([failing("raised"), cell(), cell(checks=(check("numpy"),))], 0, True, id="a pass, then less"),
        pytest.param([failing("wrong", settings={}), cell(settings=TUNED)], 0, False, id="a setting cures it"),
        pytest.param(
            [replace(failing("wrong"), host=OLD_DRIVER), replace(cell(), host=NEW_DRIVER)], 0, False, id="a new driver"
        ),
        pytest.param(
            [
                cell("failed", checks=(check("numpy", "failed"),), packages={"numpy": "2.0"}),
                cell(checks=(check("numpy"),), packages={"numpy": "2.1"}),
            ],
            0,
            False,
            id="the checked dependency was fixed",
        ),
        pytest.param([failing("wrong"), cell(lock=lock(sha256="b" * 64))], 0, False, id="other bytes"),
        pytest.param(
            [failing("raised", settings={}), cell(checks=(check("numpy"),), settings={"OMP_NUM_THREADS": "4"})],
            1,
            False,
            id="fewer checks, in another shell",
        ),
    ],
)
def test_what_a_later_pass_makes_of_a_failure(runs, exit_code, is_intermittent):
    newest_first = [results(replace(each, run=f"{RUN}{place}")) for place, each in enumerate(runs)][::-1]
    (choice,) = best_per_gpu(latest_results(newest_first))
    assert choice.exit_code == exit_code
    assert ("intermittent" in " ".join([why(choice), *cautions(choice)])) == is_intermittent


def test_a_later_error_does_not_undo_a_pass_and_is_mentioned():
    (choice,) = best_per_gpu(latest_results([results(cell("error", run=LATER)), results(cell())]))
    assert choice.exit_code == 0
    assert cautions(choice) == ["a later run of this cell ended in an error, which says nothing of the wheels"]


def checked(status, **fields):
    """The results of a `check` of the user's own environment."""
    return results(cell(status, rocm="env", channel="env", action="check", lock=None, **fields), action="check")


@pytest.mark.parametrize(
    ("later_checks", "is_mentioned"),
    [
        ([checked("failed", run=LATER)], True),
        ([checked("passed", run=f"{LATER}b"), checked("failed", run=LATER)], False),
        ([checked("failed", packages={"torch": "1.0"})], False),
    ],
)
def test_a_failure_of_the_same_torch_in_the_users_environment_is_mentioned(later_checks, is_mentioned):
    (choice,) = best_per_gpu(latest_results([*later_checks, results(cell())]))
    assert choice.cell.channel == "stable"
    assert any("the same torch failed" in note for note in cautions(choice)) == is_mentioned
