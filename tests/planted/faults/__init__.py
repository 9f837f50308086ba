"""One module per group of checks, each with a list `FAULTS`. A new module is found by itself."""
