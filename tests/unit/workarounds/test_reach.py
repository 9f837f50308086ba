"""The search for a fault's reach, on made-up faults whose reach is known."""

import math
import random

import pytest

from rocm_matrix.probe.workarounds.variation import Extent
from rocm_matrix.workarounds.reach import Reach, find_reach

NAMES = ("rows", "columns", "inner")


def reach_of(has_fault, sizes, guises=()):
    extents = [Extent(name, size, True, True, True) for name, size in zip(NAMES, sizes, strict=True)]
    return find_reach(extents, guises, lambda sizes, guise: has_fault(*sizes) or guise == "faulty")


def covers(reach, sizes):
    named = dict(zip(NAMES, sizes, strict=True))
    return all(math.prod(map(named.get, measure.split("*"))) > limit for measure, limit in reach.over.items())


@pytest.mark.parametrize(
    ("has_fault", "sizes", "over"),
    [
        (lambda rows, *_: rows > 524_288, (526_849, 64, 32), {"rows": 263_425}),
        (lambda rows, columns, _: rows * columns > 65_535, (110, 600, 4), {"columns*rows": 33_000}),
        (lambda _, __, inner: inner == 512, (100, 100, 512), {"inner": 256}),
        (lambda rows, _, inner: rows > 65_535 and inner >= 64, (70_000, 8, 64), {"rows": 35_000}),
        (lambda *sizes: sizes == (1288, 1152, 16), (1288, 1152, 16), {}),
        (lambda rows, *_: rows % 2 == 1, (4001, 8, 8), {}),
        (lambda rows, columns, _: columns > 100 or rows > 300, (20, 128, 8), {}),
        (lambda *_: True, (4000, 64, 64), {}),
        (lambda *_: False, (4000, 64, 64), {}),
    ],
    ids=[
        "a size",
        "a product",
        "one value",
        "two sizes",
        "one shape",
        "odd sizes",
        "two triggers",
        "everywhere",
        "only its own values",
    ],
)
def test_the_limit(has_fault, sizes, over):
    assert reach_of(has_fault, sizes).over == over


def test_a_fault_in_another_layout_removes_the_limit():
    assert reach_of(lambda rows, *_: rows > 1000, (2000, 8, 8), ["faulty"]).over == {}


def test_every_faulty_size_is_covered():
    draw = random.Random(0)
    for _ in range(300):
        deciding = draw.sample(range(3), draw.randint(1, 3))
        seen = tuple(draw.randint(1, 5000) for _ in NAMES)
        threshold = draw.randrange(math.prod(seen[axis] for axis in deciding))

        def has_fault(*sizes, deciding=deciding, threshold=threshold):
            return math.prod(sizes[axis] for axis in deciding) > threshold

        reach = reach_of(has_fault, seen)
        others = [tuple(int(2 ** draw.uniform(0, 20)) for _ in NAMES) for _ in range(50)]
        assert all(covers(reach, sizes) for sizes in [seen, *others] if has_fault(*sizes))


@pytest.mark.parametrize(("size", "kernel"), [(13, 1), (13, 512), (16, 512), (16, 2**30)])
def test_a_small_call_stays_small_beside_a_large_kernel(size, kernel):
    extents = [*[Extent("pixels", 100, True, True, True)] * 6, Extent("kernel", kernel, False, False, False)]
    *free, fixed = Reach(()).small_sizes(extents, lambda _: size)
    assert fixed == kernel
    assert all(each % 2 == size % 2 for each in free)
    assert math.prod(free) * kernel <= 2**23 or max(free) <= 3
