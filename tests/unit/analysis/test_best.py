import pytest

from rocm_matrix.analysis.best import best_per_gpu
from rocm_matrix.records.results import Device
from support.results import bench, cell, check, results

DEVICE = Device(gfx="gfx1151", name="a device")


def candidate(channel, flash="passed", median=100, spread=0.01, rocm="7.14"):
    made = (check("attention[flash]", flash), bench(median, spread))
    return cell(rocm=rocm, channel=channel, release=rocm, checks=made, device=DEVICE)


@pytest.mark.parametrize(
    ("release", "nightly", "winner", "why"),
    [
        ({}, {}, "multi-arch", "newest release"),
        ({"flash": "skipped"}, {}, "nightly", "attention[flash]"),
        ({}, {"median": 150}, "nightly", "faster"),
        ({}, {"median": 105}, "multi-arch", "newest release"),
        ({"spread": 0.4}, {"median": 150, "spread": 0.4}, "multi-arch", "newest release"),
        ({}, {"median": 150, "flash": "warning"}, "multi-arch", "newest release"),
    ],
)
def test_a_release_wins_unless_the_nightly_passes_more_or_is_clearly_faster(release, nightly, winner, why):
    (choice,) = best_per_gpu(results(candidate("nightly", rocm="10.3", **nightly), candidate("multi-arch", **release)))
    assert (choice.cell.channel, why in choice.why) == (winner, True)


def test_releases_compare_as_numbers():
    (choice,) = best_per_gpu(results(candidate("multi-arch", rocm="10.0"), candidate("multi-arch", rocm="7.14")))
    assert choice.cell.rocm == "10.0"
