"""What runs inside a cell's environment. It imports the standard library and the wheels under test, nothing else.

Imports within the probe are relative, since it is loaded under another name there (see `launch.py`).
"""
