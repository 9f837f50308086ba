from rocm_matrix.cell.project.outcomes import Attempt, join_attempts
from support.results import check


def attempt(exit_status, **cases):
    status = "failed" if exit_status else "passed"
    command = check("project[pytest]", status, metrics={"exit_status": exit_status})
    return Attempt(command, [check(name, outcome) for name, outcome in cases.items()], [], used_gpu=True)


def flaky_names(joined):
    return [case.name for case in joined.cases if case.flaky]


def test_a_test_that_passes_the_second_time_is_flaky():
    joined = join_attempts(attempt(1, a="failed", b="passed"), attempt(0, a="passed", b="passed"))
    assert not joined.failed
    assert joined.command.flaky
    assert flaky_names(joined) == ["a"]


def test_a_test_that_fails_each_time_still_fails():
    joined = join_attempts(attempt(1, a="failed", b="failed"), attempt(1, a="failed", b="passed"))
    assert joined.failed
    assert flaky_names(joined) == ["b"]


def test_tests_that_fail_in_turn_are_both_flaky():
    joined = join_attempts(attempt(1, a="failed", b="passed"), attempt(1, a="passed", b="failed"))
    assert not joined.failed
    assert flaky_names(joined) == ["a", "b"]


def test_a_failed_test_that_is_then_skipped_or_left_out_still_fails():
    joined = join_attempts(attempt(1, a="failed", b="failed"), attempt(0, a="skipped"))
    assert joined.command.status == "failed"
    assert [case.status for case in joined.cases] == ["failed", "failed"]


def test_a_second_attempt_that_aborts_does_not_pass():
    assert join_attempts(attempt(1, a="failed"), attempt(2, a="passed")).failed
