"""How to install a lock's wheel set by hand, and keep it installed."""

from __future__ import annotations

from typing import Literal

import tomli_w

from rocm_matrix.records.lock import Lock
from rocm_matrix.report.shells import Shell, long_command, powershell_string, quoted, set_variable
from rocm_matrix.text import printable

Installer = Literal["pip", "uv"]
CONSTRAINTS = "rocm-constraints.txt"
# As a URL, since pip and uv both split a constraint setting at spaces. Both shells read this line alike.
_CONSTRAINTS_URL = f"""$(python -c "import pathlib; print(pathlib.Path('{CONSTRAINTS}').resolve().as_uri())")"""


def requirements(lock: Lock) -> list[str]:
    """By URL, so that no index takes part. All at once: a second command would resolve torch anew."""
    files = [f"{f.name} @ {f.url}" + (f"#sha256={f.sha256}" if f.sha256 else "") for f in lock.wheel_set]
    return [printable(line) for line in (*files, *(line for line in lock.requirements if line.startswith("numpy")))]


def commands(lock: Lock, installer: Installer, shell: Shell) -> str:
    """For an activated environment."""
    pins = list(map(printable, lock.pins))
    if shell == "bash":
        write_pins = f"printf '%s\\n' {' '.join(quoted(pin, shell) for pin in pins)} > {CONSTRAINTS}"
    else:
        write_pins = f"Set-Content -Encoding ascii {CONSTRAINTS} {', '.join(map(powershell_string, pins))}"
    url = f'"{_CONSTRAINTS_URL}"' if shell == "bash" else _CONSTRAINTS_URL
    if installer == "pip":
        holds = [f"python -m pip config --site set install.constraint {url}"]
    else:
        assign = "export {}=" if shell == "bash" else "$env:{} = "
        holds = [assign.format(name) + url for name in ("UV_CONSTRAINT", "PIP_CONSTRAINT")]
    install = long_command(
        "python -m pip install" if installer == "pip" else "uv pip install", requirements(lock), shell
    )
    variables = [set_variable(name, value, shell) for name, value in lock.build_env.items()]
    return "\n".join([*variables, write_pins, *holds, install])


def pyproject(lock: Lock, os: str, python: str) -> str:
    """ROCm's metadata is per OS, so the project is limited to the one that was tested."""
    uv: dict[str, object] = {"environments": [f"sys_platform == '{'win32' if os == 'windows' else 'linux'}'"]}
    if lock.build_env:
        uv["extra-build-variables"] = {"rocm": lock.build_env}
    project = {"requires-python": f"=={python}.*", "dependencies": requirements(lock)}
    return tomli_w.dumps({"project": project, "tool": {"uv": uv}}).strip()
