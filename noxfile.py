# /// script
# requires-python = ">=3.10"
# dependencies = [
#   "filelock>=3.16",
#   "jinja2>=3.1",
#   "msgspec>=0.19",
#   "nox>=2026.8.17",
#   "packaging>=26.0",
#   "platformdirs>=4",
#   "psutil>=6",
#   "requests>=2.32.5",
#   "rich>=13",
#   "tomli>=2.0.2",
#   "tomli-w>=1",
#   "tomlkit>=0.13",
#   "truststore>=0.10.4",
#   "urllib3>=2.2",
#   "uv>=0.13",
#   "zlib-ng>=0.5",
#   "zstandard>=0.23",
# ]
# ///
"""Which PyTorch + ROCm wheels work on this AMD GPU, and how fast?"""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "pipeline"))

import rocm_matrix

nox.options.default_venv_backend = "uv"
rocm_matrix.register_sessions()


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after `--` go to pytest."""
    session.install("-e", ".[test]")
    session.run("pytest", *(session.posargs or ["-n", "auto", "--dist", "worksteal"]))


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Run ruff, strict mypy and the check of import directions."""
    session.install("-e", ".[lint]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("mypy", "--platform", "win32")
    session.run("lint-imports")


@nox.session(default=False)
@nox.parametrize("system", [nox.param(name, id=name) for name in ("slurm", "wine")])
def real(session: nox.Session, system: str) -> None:
    """Test on a real single-node Slurm, or on Windows builds under Wine. docs/architecture.md lists what they need."""
    session.install("-e", ".[test]")
    session.run("pytest", f"tests/real/{system}_case.py", *session.posargs)
