"""The whole of the wheel's `torch/__init__.py`: import real CPU torch in its place, and give that its GPU."""

import atexit
import contextlib
import ctypes
import importlib.machinery
import sys
import types
from pathlib import Path

from . import build


def become_torch(namespace):
    """Run real torch's `__init__.py` in the namespace of the wheel's own."""
    real = Path(build.REAL_TORCH)
    _link_missing(Path(namespace["__file__"]).parent, real)
    library = ctypes.CDLL(build.DEVICE_LIBRARY)
    sys.modules["torch.version"] = namespace["version"] = _version_module()

    # Real torch's own bytecode is used, since compiling it anew for each cache would cost more than most tests.
    sys.pycache_prefix = None
    exec(importlib.machinery.SourceFileLoader("torch", str(real / "__init__.py")).get_code("torch"), namespace)

    from . import kernels, runtime

    runtime.install(library)
    kernels.register()
    library.complete_kernels()
    atexit.register(library.drain_autograd)


def _link_missing(folder, real):
    """Fill a folder of the thin wheel with links to what real torch has there."""
    if (folder / "lib").is_symlink():  # It is linked last.
        return
    (folder / "__pycache__").mkdir(exist_ok=True)
    compiled = [path for path in real.glob("__pycache__/*") if not path.name.startswith("__init__.")]
    for path in [*compiled, *sorted(real.iterdir(), key=lambda path: path.name == "lib")]:
        with contextlib.suppress(FileExistsError):
            (folder / path.relative_to(real)).symlink_to(path)


def _version_module():
    module = types.ModuleType("torch.version")
    vars(module).update(__version__=build.VERSION, hip="7.2.0", rocm=build.RELEASE, cuda=None, xpu=None)
    vars(module).update(debug=False, git_version="0" * 40)
    return module
