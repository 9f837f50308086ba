"""Python imports a copy of this file at start-up, because its folder is first on the program's PYTHONPATH.

The file `shadow.json` beside the copy says where the probe is and what to compare.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import json
import sys
import sysconfig
from pathlib import Path


def _run_the_hidden_sitecustomize() -> None:
    """Import the sitecustomize that Python would have found without this one."""
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = importlib.util.module_from_spec(spec)
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


def _install(folder: Path) -> None:
    """Load the probe under a name of its own, as `launch.py` does, if this Python is the one under test."""
    settings = json.loads((folder / "shadow.json").read_text(encoding="utf-8"))
    if Path(sysconfig.get_path("data")).resolve() != Path(settings["prefix"]).resolve():
        return
    spec = importlib.util.spec_from_file_location("rocm_matrix_probe", Path(settings["probe"], "__init__.py"))
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    hook = importlib.import_module(f"{spec.name}.shadow.hook")
    hook.install(settings["device"], folder, Path(settings["repros"]))


if __name__ == "sitecustomize":
    _folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _folder]
    try:
        _run_the_hidden_sitecustomize()
    finally:
        _install(_folder)
