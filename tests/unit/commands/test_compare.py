import pytest

from rocm_matrix.commands.compare import compare
from rocm_matrix.results.types import Device, ProjectVersion
from support.results import bench, cell, check, lock, results

GEMM_FAILS = check("gemm", "failed")
CONV_FAILS = check("conv2d", "failed")
CONV_CUT_OFF = check("conv2d", "skipped", skip_reason="cut-off")
MANY_CHECKS = tuple(check(f"op[{number}]") for number in range(10))


def compared(old, new):
    """Compare two cells, or two lists of cells."""
    old_cells = old if isinstance(old, list) else [old]
    new_cells = new if isinstance(new, list) else [new]
    return compare(results(*old_cells), results(*new_cells))


def kinds(comparison):
    return [change.kind for change in comparison.changes]


def measured(*arguments, work="4096x4096", **fields):
    return cell(checks=(bench(*arguments, work=work),), **fields)


def with_check(*arguments, **fields):
    return cell(checks=(check(), check(*arguments, **fields)))


def failing(*checks):
    return cell("failed", checks=checks)


@pytest.mark.parametrize(
    ("old", "new", "exit_code", "expected"),
    [
        (cell(), cell(), 0, []),
        (cell(), cell("failed"), 1, ["newly-broken"]),
        (cell(), failing(), 1, ["newly-broken"]),
        (cell("skipped"), cell("failed"), 1, ["newly-broken"]),
        (cell("failed"), cell(), 0, ["intermittent"]),
        (cell("failed"), cell(lock=lock(sha256="b" * 64)), 0, ["fixed", "changed-wheels"]),
        (cell("failed"), cell("failed"), 0, ["still-broken"]),
        (failing(GEMM_FAILS, check("conv2d")), failing(GEMM_FAILS, CONV_FAILS), 1, ["newly-broken", "still-broken"]),
        (failing(GEMM_FAILS, CONV_CUT_OFF), failing(GEMM_FAILS, CONV_FAILS), 1, ["newly-broken", "still-broken"]),
        (failing(GEMM_FAILS), failing(GEMM_FAILS, CONV_FAILS), 1, ["newly-broken", "still-broken"]),
        (failing(GEMM_FAILS), failing(check("gemm[gpu1]", "failed")), 0, ["still-broken"]),
        (cell(), cell(checks=(check(status="warning"),)), 0, ["newly-warned"]),
        (cell(), cell("error"), 3, ["not-compared"]),
        (cell(), cell(packages={"torch": "2.10.0"}), 0, ["changed-wheels"]),
        (cell(), cell(lock=lock(sha256="b" * 64)), 0, ["changed-wheels"]),
        (cell("resolved"), cell("resolved", packages={"torch": "2.10.0"}), 0, ["changed-wheels"]),
        (cell(settings={}), cell(settings={"MIOPEN_FIND_MODE": "2"}), 0, ["changed-settings"]),
        (cell(settings=None), cell(settings={"MIOPEN_FIND_MODE": "2"}), 0, []),
        (cell(project=ProjectVersion(commit="a")), cell(project=ProjectVersion(commit="b")), 0, ["changed-project"]),
        (measured(100), measured(75), 1, ["slower"]),
        (measured(100), measured(150), 0, ["faster"]),
        (measured(100), measured(95), 0, []),
        (measured(100, 0.3), measured(75, 0.3), 0, ["not-compared"]),
        (measured(100), measured(50, work="other"), 0, ["not-compared"]),
        (measured(100), measured(50, host="beta"), 1, ["slower"]),
        (measured(100), measured(50, device=Device(gfx="gfx1151", name="Another")), 0, ["not-compared"]),
        (measured(100, host=None), measured(50, host=None), 0, ["not-compared"]),
        (measured(100), cell(checks=(bench(50, name="bench[gemm-float16,gpu1]"),)), 1, ["slower"]),
        (measured(100), cell(), 0, ["not-compared"]),
        (with_check("triton"), with_check("triton", "skipped", skip_reason="not-claimed"), 1, ["lost-feature"]),
        (with_check("flash"), with_check("flash", settings={"SWITCH": "1"}), 1, ["lost-feature"]),
        (with_check("all-reduce"), with_check("all-reduce", "skipped", skip_reason="missing-hardware"), 0, []),
    ],
)
def test_changes(old, new, exit_code, expected):
    comparison = compared(old, new)
    assert kinds(comparison) == expected
    assert comparison.exit_code == exit_code


def test_an_optional_feature_that_breaks_is_lost():
    broken = cell(checks=(check(), check("triton", "warning")), capabilities={"triton": "broken"})
    assert kinds(compared(with_check("triton"), broken)) == ["lost-feature"]


@pytest.mark.parametrize(
    "now",
    [
        *(cell(status) for status in ("skipped", "unavailable", "error", "resolved")),
        cell("resolved", action="audit"),
        cell(checks=(check("conv2d"),)),
        cell(checks=(check(status="skipped"),)),
        cell(device=Device(gfx="cpu", name="CPU")),
        cell(os="windows"),
    ],
)
def test_what_did_not_run_is_not_fixed(now):
    assert set(kinds(compared(cell("failed"), now))) == {"not-compared"}


def test_each_host_is_compared_with_itself():
    fast = measured(100)
    slow = measured(50, host="beta")
    assert kinds(compared([fast, slow], [slow, fast])) == []


def test_a_failure_is_not_fixed_by_another_hosts_pass():
    assert kinds(compared([cell(), cell("failed", host="beta")], cell())) == ["not-compared"]


def test_an_audit_beside_a_run_is_compared_with_the_audit():
    audit = cell("resolved", action="audit")
    assert kinds(compared([audit, cell("failed")], [cell("failed"), audit])) == ["still-broken"]


def test_a_new_release_is_compared_with_the_one_that_it_replaces():
    comparison = compared(measured(100), measured(50, rocm="7.14"))
    assert comparison.exit_code == 1
    assert f"earlier in {cell().id}" in comparison.changes[0].detail


def test_a_cell_that_is_added_is_not_compared_with_one_that_stays():
    assert compared(measured(100), [measured(100), measured(50, rocm="7.0")]).exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        (cell(), cell(os="windows"), "no cell has an outcome in both"),
        (cell("skipped"), cell("skipped"), "nothing was verified"),
        (cell(checks=MANY_CHECKS), cell(checks=MANY_CHECKS[:1]), "only 1 of the 10 checks"),
        (failing(GEMM_FAILS, *MANY_CHECKS), failing(GEMM_FAILS), "only 1 of the 11 checks"),
        ([cell(rocm=rocm) for rocm in ("7.0", "7.1", "7.2")], cell(), "only 1 of the 3 cells"),
        ([cell(gfx="cpu"), cell()], [cell(gfx="cpu"), cell("skipped")], "nothing ran on gfx1151"),
    ],
)
def test_a_run_that_checked_too_little_has_no_verdict(old, new, why):
    comparison = compared(old, new)
    assert comparison.exit_code == 3
    assert why in comparison.summary
