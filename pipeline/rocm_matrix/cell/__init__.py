"""One cell, from its lock to its result. Start reading at `pipeline.py`."""
