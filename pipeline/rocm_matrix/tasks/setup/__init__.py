"""`setup`: from a path to an environment that is verified to work. `steps.py` lists what happens, in order."""
