"""Finding workarounds for a user's environment, for `tune` and `setup`. `mending.py` has the order of the steps."""
