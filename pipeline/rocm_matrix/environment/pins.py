"""The files that keep pip and uv from replacing an environment's wheel set.

pip reads the venv's own pip.conf. uv reads nothing inside a venv, so the activation scripts give it a variable.
The start-up hook covers `python -m uv`, and pip in an environment that is no venv.
"""

from __future__ import annotations

import configparser
import io
import locale
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.environment.startup_hook import CONSTRAINTS_FILE
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.text import decode, printable
from rocm_matrix.wheels.installed import Environment

_HEADER = "# pip and uv keep these versions in this environment. Delete a line to let that package change.\n"
#: Each line that is added to an activation script holds the name of the constraints file, by which it is found again.
_OUR_LINE = re.compile(rb"^.*UV_CONSTRAINT.*" + re.escape(CONSTRAINTS_FILE.encode()) + rb".*\n?", re.MULTILINE)
_DEACTIVATE = re.compile(rb"^(?:deactivate|function global:deactivate) ?\(.*\{[ \t]*\r?\n", re.MULTILINE)
_POWERSHELL_SIGNATURE = b"# SIG # Begin signature block"


def pin_files(environment: Environment, pins: Sequence[str]) -> dict[Path, bytes]:
    """Give the content of each file that holds these pins in the environment."""
    top = environment.top
    constraints = top / CONSTRAINTS_FILE
    lines = [f"{printable(pin)}\n" for pin in pins]
    files = {constraints: "".join([_HEADER, *lines]).encode()}
    if not (top / "pyvenv.cfg").is_file():
        return files
    url = constraints.as_uri()  # pip and uv both split a constraint setting at spaces.
    config = top / ("pip.ini" if sys.platform == "win32" else "pip.conf")
    files[config] = _pip_config(config, url)
    for script in Path(environment.scheme["scripts"]).iterdir():
        content = _activation_script(script, url)
        if content:
            files[script] = content
    return files


def _pip_config(path: Path, url: str) -> bytes:
    """Add the constraints to the venv's pip configuration, in place of those of an earlier set."""
    config = configparser.RawConfigParser()
    if path.is_file():
        try:
            config.read_string(decode(path.read_bytes()))
        except configparser.Error as error:
            problem = str(error).partition("\n")[0]
            raise UsageError(f"{path} is no pip configuration: {problem} Fix or remove it.") from None
    general = config.get("global", "constraint", fallback="")
    entries = config.get("install", "constraint", fallback=general).split()
    if url in entries:
        return path.read_bytes()
    others = [entry for entry in entries if not entry.endswith(CONSTRAINTS_FILE)]
    config.read_dict({"install": {"constraint": " ".join([*others, url])}})
    text = io.StringIO()
    config.write(text)
    return text.getvalue().encode(locale.getpreferredencoding(do_setlocale=False), "replace")  # As pip reads it.


def _activation_script(script: Path, url: str) -> bytes | None:
    """Make a script set UV_CONSTRAINT until `deactivate`, unless the user has set it. None for any other file."""
    batch_url = url.replace("%", "%%")
    in_deactivate = ""
    match script.name.lower():
        case "activate":
            in_deactivate = f'    case "${{UV_CONSTRAINT-}}" in */{CONSTRAINTS_FILE}) unset UV_CONSTRAINT ;; esac'
            at_end = f'export UV_CONSTRAINT="${{UV_CONSTRAINT:-{url}}}"'
        case "activate.ps1":
            in_deactivate = f"    if ($env:UV_CONSTRAINT -like '*/{CONSTRAINTS_FILE}') {{ $env:UV_CONSTRAINT = $null }}"
            at_end = f"if (-not $env:UV_CONSTRAINT) {{ $env:UV_CONSTRAINT = '{url}' }}"
        case "activate.bat":
            at_end = f'@if not defined UV_CONSTRAINT set "UV_CONSTRAINT={batch_url}"'
        case "deactivate.bat":
            at_end = f'@if "%UV_CONSTRAINT%"=="{batch_url}" set "UV_CONSTRAINT="'
        case _:
            return None
    content = _OUR_LINE.sub(b"", script.read_bytes())
    if _POWERSHELL_SIGNATURE in content:
        return None  # Any change would void the signature.
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    if in_deactivate:
        start = _DEACTIVATE.search(content)
        if not start:
            return None  # The variable would outlast the activation.
        content = content[: start.end()] + in_deactivate.encode() + newline + content[start.end() :]
    return content.rstrip(b"\r\n") + newline + at_end.encode() + newline
