import pytest
from msgspec.structs import replace

from rocm_matrix.analysis.compare import compare, slowdown
from rocm_matrix.records.results import Device
from support.results import bench, cell, check, lock, rate, results


def outcome(old, new):
    found = compare(*(results(*(each if isinstance(each, list) else [each])) for each in (old, new)))
    return found.exit_code, [change.kind for change in found.changes]


def measured(*arguments, work="4096x4096", **fields):
    return cell(checks=(bench(*arguments, work=work),), **fields)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (rate(100), rate(75), 25),
        (rate(100), rate(91), None),
        (rate(100), rate(90), None),
        (rate(100), rate(200), None),
        (rate(100, 0.3), rate(75, 0.3), None),
        (rate(100), rate(50, work="other"), None),
        (replace(rate(100), drift=0.7), rate(45), None),
        (replace(rate(100), drift=0.7), rate(20), 80),
        (rate(0), rate(0), None),
    ],
)
def test_slowdown(old, new, expected):
    assert slowdown(old, new, 10) == expected


BOTH = (check("gemm", "failed"), check("conv2d", "failed"))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (cell(), cell(), (0, [])),
        (cell(), cell("failed"), (1, ["newly-broken"])),
        (cell(), cell("failed", checks=()), (1, ["newly-broken"])),
        (cell("skipped"), cell("failed"), (1, ["newly-broken"])),
        (cell("failed"), cell(), (0, ["fixed"])),
        (cell("failed"), cell("failed"), (0, ["still-broken"])),
        (
            cell("failed", checks=(BOTH[0], check("conv2d"))),
            cell("failed", checks=BOTH),
            (1, ["newly-broken", "still-broken"]),
        ),
        (cell(), cell(checks=(check(status="warning"),)), (0, ["newly-warned"])),
        (cell(), cell("error"), (3, ["not-compared"])),
        (cell(), cell(packages={"torch": "2.10.0"}), (0, ["changed-wheels"])),
        (cell(), cell(lock=lock(sha256="b" * 64)), (0, ["changed-wheels"])),
        (cell("resolved"), cell("resolved", packages={"torch": "2.10.0"}), (0, ["changed-wheels"])),
        (measured(100), measured(75), (1, ["slower"])),
        (measured(100), measured(150), (0, ["faster"])),
        (measured(100), measured(95), (0, [])),
        (measured(100, 0.3), measured(75, 0.3), (0, ["not-compared"])),
        (measured(100), measured(50, work="other"), (0, ["not-compared"])),
        (measured(100), measured(50, host="beta"), (0, ["not-compared"])),
        (measured(100), measured(50, device=Device(gfx="gfx1151", name="Another")), (0, ["not-compared"])),
        (measured(100), measured(50, device=Device(gfx="cuda", name="Test device")), (0, ["not-compared"])),
        (measured(100, host=None), measured(50, host=None), (0, ["not-compared"])),
        (measured(100), cell(), (0, ["not-compared"])),
    ],
)
def test_changes(old, new, expected):
    assert outcome(old, new) == expected


@pytest.mark.parametrize(
    "now",
    [
        *(cell(status) for status in ("skipped", "unavailable", "error", "resolved")),
        cell("resolved", action="audit"),
        cell(checks=(check("conv2d"),)),
        cell(checks=(check(status="skipped"),)),
        cell(rocm="7.1"),
    ],
)
def test_what_did_not_run_is_not_fixed(now):
    assert set(outcome(cell("failed"), now)[1]) == {"not-compared"}


def test_each_host_is_compared_with_itself():
    fast, slow = measured(100), measured(50, host="beta")
    assert outcome([fast, slow], [slow, fast]) == (0, [])
    assert outcome([cell(), cell("failed", host="beta")], cell()) == (0, ["not-compared"])


def test_an_audit_beside_a_run_is_compared_with_the_audit():
    audit = cell("resolved", action="audit")
    assert outcome([audit, cell("failed")], [cell("failed"), audit]) == (0, ["still-broken"])


def test_nothing_in_common_is_no_verdict():
    assert outcome(cell(), cell(rocm="7.1"))[0] == 3
    assert outcome(cell("skipped"), cell("skipped")) == (3, [])


def test_the_cpu_cell_does_not_make_up_for_a_vanished_gpu():
    cpu = cell(rocm="none", channel="reference", gfx="cpu")
    assert compare(results(cpu, cell()), results(cpu, cell("skipped"), wanted=("gfx1151",))).exit_code == 3
