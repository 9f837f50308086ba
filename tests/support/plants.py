"""Faults planted in real torch, through a sitecustomize that runs the given code right after torch is imported."""

import textwrap
from pathlib import Path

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
            exec(PRELUDE + CODE, {"torch": module})
        spec.loader.exec_module = exec_module
        return spec

sys.meta_path.insert(0, Planter())
PRELUDE = '''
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

def fail(error):
    raise error
'''
"""


def plant(code, folder="planted"):
    """Returns the folder to put on PYTHONPATH."""
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "sitecustomize.py").write_text(f"{_HOOK}\nCODE = {textwrap.dedent(code)!r}\n", encoding="utf-8")
    return Path(folder).absolute()
