"""A program whose first calls work on zeros."""

import torch

from comparison_cases.tools import kernel_replaced
from comparison_cases.watching import watched


def case_a_fault_after_a_long_warm_up_on_zeros_is_caught():
    def work():
        for source in [torch.zeros(4)] * 30 + [torch.ones(4)] * 60:
            source.atan()

    def too_large(source):
        return torch.atan(source, out=torch.empty_like(source)) * (1 if source.dtype == torch.float64 else 1.3)

    with kernel_replaced("atan", too_large):
        assert watched(work, has_time=False).wrong_operators == ["atan"]


def case_a_call_that_stays_zero_is_seldom_compared():
    def work():
        for _ in range(200):
            torch.zeros(4).atan()

    assert watched(work, has_time=False).counts["atan"].checked <= 4
