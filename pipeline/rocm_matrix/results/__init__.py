"""The record of a run, and the judgements drawn from it."""
