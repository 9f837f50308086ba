"""Reading indexes, choosing a cell's wheel set, and locking it."""
