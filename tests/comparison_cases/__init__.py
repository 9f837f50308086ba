"""Tests of the comparison that need real torch, which the tests' own Python does not have.

`tests/unit/probe/test_comparison.py` runs each function named `case_*` in one probe worker, through `steps.py`.
"""
