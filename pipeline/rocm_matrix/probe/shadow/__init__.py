"""Comparing the calls of a user's own program, from inside its processes.

`startup/sitecustomize.py` calls `hook.install` in every Python that the program starts. Each process that imports
torch then gets one `Observer`, and writes what it finds to files of its own, which `log.py` describes.

`mode.py` sees operator calls. `compiled.py`, `triton_launch.py` and `replay.py` see the kernels that are none.
"""
