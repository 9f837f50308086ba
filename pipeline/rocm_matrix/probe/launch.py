"""Starts the probe in a cell's Python without putting rocm-matrix, or its dependencies, on that Python's path."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    # The script's folder would shadow installed modules with the probe's own.
    sys.path[:] = [entry for entry in sys.path if not entry or Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location("rocm_matrix_probe", folder / "__init__.py")
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{spec.name}.{sys.argv[1]}").main(*sys.argv[2:])
