"""Judgements drawn from results: the verdict, comparisons, the best set and the release gate."""
