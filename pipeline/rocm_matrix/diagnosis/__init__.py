"""Failure signatures, and searching a log for them."""
