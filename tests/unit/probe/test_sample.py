"""What a sample of calls covers, whatever its seed."""

import itertools
import random

import pytest

from rocm_matrix.probe.checks.sweep import FAMILIES
from rocm_matrix.probe.sweep import operators, sample
from rocm_matrix.probe.sweep.draw import ORDINARY

OPERATORS = [operator for family in FAMILIES.values() for operator in family.operators]


@pytest.fixture(params=range(3), autouse=True)
def seed(request, monkeypatch):
    monkeypatch.setattr(sample, "new_chance", lambda: random.Random(request.param))


def test_one_round_gives_each_operator_each_layout_and_each_range():
    points = list(sample.points(OPERATORS, "float16", ORDINARY, rounds=1))
    for operator in OPERATORS:
        own = [point for point in points if point.operator is operator]
        assert {point.layout for point in own} == set(operator.layouts)
        assert {point.values for point in own} == set(ORDINARY)


def test_four_rounds_give_it_each_range_in_each_layout():
    points = list(sample.points(OPERATORS, "float16", ORDINARY, rounds=4))
    for operator in OPERATORS:
        met = {(point.layout, point.values) for point in points if point.operator is operator}
        assert met == set(itertools.product(operator.layouts, ORDINARY))


def test_a_convolution_meets_every_range_as_one_problem_for_miopen():
    points = list(sample.points_of_few_sizes(operators.CONV2D, "float16", ORDINARY, rounds=1))
    assert len(points) == len(operators.CONV2D) * len(ORDINARY)
    assert len({(point.seed, point.layout) for point in points}) == len(operators.CONV2D)
