"""How to install a result's wheel set by hand, keep it installed, and start it with the settings that were tested."""

from __future__ import annotations

import os
import re
from typing import Literal
from urllib.parse import urlsplit

import tomli_w

from rocm_matrix.environment.startup_hook import CONSTRAINTS_FILE
from rocm_matrix.matrix.pairing import COMPANIONS
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.settings import is_known_value, needed_settings
from rocm_matrix.results.types import CellResult
from rocm_matrix.util import shells
from rocm_matrix.util.shells import Shell
from rocm_matrix.util.text import one_line

Installer = Literal["pip", "uv"]

_INSTALL: dict[Installer, str] = {"pip": "python -m pip install", "uv": "uv pip install"}
# Every shell reads this alike. It prints a URL, since pip and uv both split a constraint setting at spaces.
_WRITE_PINS = (
    'python -c "import sys,pathlib; '
    f"f=pathlib.Path(sys.prefix,'{CONSTRAINTS_FILE}'); "
    'f.write_text(chr(10).join(sys.argv[1:])); print(f.as_uri())"'
)
_SAFE_IN_DOUBLE_QUOTES = re.compile(r"[\w.%+/-]+", re.ASCII)


def commands(cell: CellResult, installer: Installer, shell: Shell, *, short: bool = False) -> str:
    """Write the commands for an activated environment.

    `short` fits a terminal: it leaves out the hashes, and pins only the packages that have namesakes on PyPI.
    """
    lock = cell.lock
    assert lock
    lines = shells.set_variables(lock.build_env, shell)
    lines += _pin_commands(lock, installer, shell, short=short)
    if short:
        lines += _short_install_commands(lock, installer, shell)
    else:
        lines.append(shells.long_command(_INSTALL[installer], requirements(lock), shell))
    lines += _removal_commands(cell, shell)
    lines += setting_commands(cell, shell)
    return "\n".join(lines)


def requirements(lock: Lock) -> list[str]:
    """List the set by URL, so that no index takes part. It goes in one command: a second would resolve torch anew."""
    lines = []
    for file in lock.wheel_set:
        fragment = f"#sha256={file.sha256}" if file.sha256 else ""
        lines.append(_single_line(f"{file.name} @ {file.url}{fragment}"))
    return [*lines, *_numpy(lock)]


def setting_commands(cell: CellResult, shell: Shell) -> list[str]:
    """Write the lines that apply a result's settings in a shell. What no shell can set becomes a comment."""
    variables = {}
    remarks = []
    for name, value in needed_settings(cell).items():
        if name.startswith("torch."):
            remarks.append(f"In your program, set {name} = {value}")
        elif name.isidentifier() and is_known_value(value):
            variables[name] = value
        else:
            remarks.append(f"Set {name} too, as it was when the set was tested.")
    return [*shells.set_variables(variables, shell), *(shells.comment(one_line(text), shell) for text in remarks)]


def pyproject(cell: CellResult) -> str:
    """Write the set as a project's dependencies. ROCm's metadata is per OS, so only the tested OS is allowed."""
    lock = cell.lock
    assert lock
    sys_platform = "win32" if cell.os == "windows" else "linux"
    uv: dict[str, object] = {"environments": [f"sys_platform == '{sys_platform}'"]}
    if lock.build_env:
        uv["extra-build-variables"] = {"rocm": lock.build_env}
    project = {"requires-python": f"=={cell.python}.*", "dependencies": requirements(lock)}
    remarks = [one_line(f"# Start it with {name}={value}") for name, value in needed_settings(cell).items()]
    remarks += [one_line(f"# Delete site-packages/{name}") for name in cell.removed_files]
    return "\n".join([tomli_w.dumps({"project": project, "tool": {"uv": uv}}).strip(), *remarks])


def _pin_commands(lock: Lock, installer: Installer, shell: Shell, *, short: bool) -> list[str]:
    """Write the pins into the environment, and point the installer at them. uv can be told only for this session."""
    files = [file for file in lock.wheel_set if not short or _has_namesake(file.name)]
    pins = [_single_line(f"{file.name}=={file.version}") for file in files]
    write_pins = f"{_WRITE_PINS} {shells.command_line(pins, shell)}"
    if shell == "bash":
        keep_url = f"pins=$({write_pins})"
        give_to_uv = 'export UV_CONSTRAINT="$pins" PIP_CONSTRAINT="$pins"'
    elif shell == "powershell":
        keep_url = f"$pins = {write_pins}"
        give_to_uv = "$env:UV_CONSTRAINT = $env:PIP_CONSTRAINT = $pins"
    else:
        keep_url = f'for /f "usebackq delims=" %u in (`{write_pins}`) do set "pins=%u"'
        give_to_uv = 'set "UV_CONSTRAINT=%pins%" & set "PIP_CONSTRAINT=%pins%"'
    if installer == "uv":
        return [keep_url, give_to_uv]
    url = '"%pins%"' if shell == "cmd" else '"$pins"'
    return [keep_url, f"python -m pip config --site set install.constraint {url}"]


def _has_namesake(name: str) -> bool:
    return name in ("torch", *COMPANIONS) or "triton" in name


def _short_install_commands(lock: Lock, installer: Installer, shell: Shell) -> list[str]:
    """Name the files by their bare URLs, with the start that most of them share in a variable."""
    urls = [_single_line(file.url) for file in lock.wheel_set]
    if shell == "cmd":
        return [shells.long_command(_INSTALL[installer], [*urls, *_numpy(lock)], shell)]
    on_first_host = [url for url in urls if urlsplit(url).netloc == urlsplit(urls[0]).netloc]
    folder = os.path.commonprefix(on_first_host).rpartition("/")[0]  # noqa: RUF071  (they are no paths)
    words = []
    for url in urls:
        rest = url.removeprefix(folder)
        if url.startswith(f"{folder}/") and _SAFE_IN_DOUBLE_QUOTES.fullmatch(rest):
            words.append(f'"$u{rest}"')
        else:
            words.append(shells.quoted(url, shell))
    words += [shells.quoted(line, shell) for line in _numpy(lock)]
    assignment = f"u={shells.quoted(folder, shell)}" if shell == "bash" else f"$u = {shells.powershell_string(folder)}"
    return [assignment, " ".join([_INSTALL[installer], *words])]


def _removal_commands(cell: CellResult, shell: Shell) -> list[str]:
    """Delete the files that the set was tested without."""
    if not cell.removed_files:
        return []
    program = "import os,sys,sysconfig; os.chdir(sysconfig.get_path('platlib')); list(map(os.remove,sys.argv[1:]))"
    return [f'python -c "{program}" {shells.command_line(cell.removed_files, shell)}']


def _numpy(lock: Lock) -> list[str]:
    return [_single_line(line) for line in lock.requirements if line.startswith("numpy")]


def _single_line(text: str) -> str:
    return "".join(filter(str.isprintable, text))
