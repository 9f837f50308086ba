"""Judging a wheel set without a GPU. Nothing from the wheels is run, and what cannot be read is unknown."""
