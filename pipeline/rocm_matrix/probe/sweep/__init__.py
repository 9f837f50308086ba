"""Calls that are generated from operators × dtypes × layouts × sizes × ranges of values, and sampled with a seed."""
