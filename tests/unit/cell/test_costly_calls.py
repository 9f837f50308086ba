"""Which of a program's calls are shown as costly, and which are marked as slow."""

from rocm_matrix.cell.costly_calls import costly_calls
from rocm_matrix.probe.shadow.costs import Cost

RATES = {"bytes": 1e12, "float16": 1e14}


def cost(call, seconds, calls=1, first=None, **work):
    timing = {"timings": 2, "first_seconds": first or seconds, "least_seconds": seconds}
    return Cost(call.partition("(")[0], call, "float16", calls=calls, **timing, **work)


def test_calls_are_ranked_by_their_total_and_held_against_the_gpus_rates():
    norm = cost("norm()", 0.01, calls=3, bytes_moved=10**8)
    product = cost("mm()", 0.02, bytes_moved=10**8, multiplications=1e12)
    found = costly_calls([product, norm, cost("add()", 1e-5)], RATES)
    assert [(each.call, each.share, each.slowdown) for each in found] == [("norm()", 0.6, 100), ("mm()", 0.4, None)]


def test_a_search_for_every_shape_is_marked_and_one_slow_start_is_not():
    searching = [cost(f"convolution({size})", 0.002, first=1.004) for size in range(8)]
    loading = [cost(f"mm({size})", 0.001, first=0.001 if size else 5) for size in range(8)]
    marked = {each.call: each.search_seconds for each in costly_calls([*searching, *loading], {}) if each.is_slow}
    assert marked == {"convolution(0)": 8.0}
