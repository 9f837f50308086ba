"""The stages of a cell. `cell/pipeline.py` puts them in order."""
