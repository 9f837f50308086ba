"""Python imports a copy of this file at start-up, because its folder is first on the program's PYTHONPATH.

The file `shadow.json` beside the copy says where the probe is and what to compare. A Python that ignores
PYTHONPATH is started with a call of `launch` in place of its program.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import json
import runpy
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
    if "rocm_matrix_probe.shadow.hook" in sys.modules:
        return
    spec = importlib.util.spec_from_file_location("rocm_matrix_probe", Path(settings["probe"], "__init__.py"))
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    hook = importlib.import_module(f"{spec.name}.shadow.hook")
    hook.install(folder, settings)


def launch(folder: str) -> None:
    """Install the comparison, and then run the script, the `-m` or the `-c` of the arguments as Python would."""
    _install(Path(folder))
    adds_own_folder = sys.path[:1] == [""]
    main = vars(sys.modules["__main__"])
    _, first, *rest = sys.argv
    if first == "-c":
        sys.argv[:] = [first, *rest[1:]]
        exec(compile(rest[0], "<string>", "exec", dont_inherit=True), main)
    elif first == "-m":
        sys.argv[:] = [first, *rest[1:]]
        if adds_own_folder:
            sys.path[0] = str(Path.cwd())
        vars(runpy)["_run_module_as_main"](rest[0])
    else:
        sys.argv[:] = [first, *rest]
        script = Path(first).absolute()
        if adds_own_folder:
            sys.path[0] = str(script.resolve().parent)
        if script.suffix in (".py", ".pyw"):
            main.update(__file__=str(script), __cached__=None)
            exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), main)
        else:  # It may be a folder or an archive.
            runpy.run_path(first, run_name="__main__")


if __name__ == "sitecustomize":
    _folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _folder]
    try:
        _run_the_hidden_sitecustomize()
    finally:
        _install(_folder)
