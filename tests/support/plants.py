"""Faults planted in real torch for a whole command, by a sitecustomize that runs some code after torch is imported.

`tests/planted` is the cheaper way to plant a fault for one check.
"""

import textwrap
from pathlib import Path

#: The names that planted code can use.
_PRELUDE = """
import atexit, ctypes, os, subprocess, sys, time
F = torch.nn.functional

def during(name):
    frame = sys._getframe()
    while frame and not (frame.f_code.co_name == "_check" and "rocm_matrix" in frame.f_code.co_filename):
        frame = frame.f_back
    return bool(frame) and frame.f_locals["name"] == name

def spoil(check, owner, attribute, change):
    real = getattr(owner, attribute)
    def spoilt(*arguments, **options):
        result = real(*arguments, **options)
        return change(result) if during(check) else result
    setattr(owner, attribute, spoilt)

def tile(result):
    mask = torch.ones_like(result)
    mask[..., 16:32, 16:32] = 0
    return result * mask

def bad_gradient(result):
    result.register_hook(lambda gradient: gradient * 0.5)
    return result

def slow_on_new_shapes(result, seen=set()):
    if result.shape not in seen:
        seen.add(result.shape)
        time.sleep(0.3)
    return result

def fail(error):
    raise error
"""

_HOOK = """
import importlib.abc, importlib.util, sys

class Planter(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is None:
            return None
        execute = spec.loader.exec_module
        def exec_module(module):
            execute(module)
            exec(CODE, {"torch": module})
        spec.loader.exec_module = exec_module
        return spec

sys.meta_path.insert(0, Planter())
"""


def plant(code, folder="planted"):
    """Write the sitecustomize, and return the folder to put on PYTHONPATH."""
    Path(folder).mkdir(exist_ok=True)
    whole_code = _PRELUDE + textwrap.dedent(code)
    Path(folder, "sitecustomize.py").write_text(f"CODE = {whole_code!r}\n{_HOOK}", encoding="utf-8")
    return Path(folder).absolute()
