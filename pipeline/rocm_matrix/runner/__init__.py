"""One cell from lock to result, and the runs that are made of cells."""
