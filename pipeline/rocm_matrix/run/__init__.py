"""A run of many cells: its plan, its output folder and its executors."""
