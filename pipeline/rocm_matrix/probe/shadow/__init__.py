"""Comparing the operator calls of a user's own program, from inside its processes.

`startup/sitecustomize.py` calls `hook.install` in every Python that the program starts. Each process that imports
torch then appends what it finds to files of its own, which `log.py` describes.
"""
