"""A program whose first calls work on zeros."""

import torch

from comparison_cases.nan_watch import entries_of
from comparison_cases.tools import Spoiling


def case_a_fault_after_a_long_warm_up_on_zeros_is_caught():
    def work():
        for source in [torch.zeros(4)] * 30 + [torch.ones(4)] * 60:
            source.atan()

    with Spoiling("atan"):
        entries = entries_of(work)
    assert [entry.operator for entry in entries if entry.kind == "wrong"] == ["atan"]


def case_a_call_that_stays_zero_is_seldom_compared():
    def work():
        for _ in range(200):
            torch.zeros(4).atan()

    compared = [entry.operator for entry in entries_of(work) if entry.kind == "compared"]
    assert compared.count("atan") <= 7
    assert compared.count("zeros") <= 4
