"""The files that keep pip and uv from replacing an environment's wheel set.

The start-up hook gives the pins to pip and to `python -m uv`. uv itself reads nothing inside a venv, so the activation
scripts give it a variable. Nothing here holds the environment's path, which may change.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocm_matrix.environment import edits
from rocm_matrix.environment.at_start import syntax
from rocm_matrix.environment.hook_files import read_record
from rocm_matrix.environment.merge import Text
from rocm_matrix.environment.startup_hook import CONSTRAINTS_FILE
from rocm_matrix.matrix.versions import satisfies
from rocm_matrix.util.text import printable
from rocm_matrix.wheels.installed import Environment

HEADER = "# pip and uv keep these versions in this environment. Delete a line to let that package change."
#: Starts a line of the user's that had to give way to one of ours.
REPLACED = "# Replaced by rocm-matrix: "
PIP_CONFIGS = ("pip.conf", "pip.ini")

_PACKAGE = re.compile(r"\s*([A-Za-z0-9][\w.-]*)")
_PINS_ENTRY = re.compile(rf"[ \t]*([^\s=]*[/\\]){re.escape(CONSTRAINTS_FILE)}(?!\S)")
_DEACTIVATE = re.compile(r"(?:deactivate|function global:deactivate) ?\(.*\{\s*")
_POWERSHELL_SIGNATURE = "# SIG # Begin signature block"
#: uv splits its variable at spaces, so it gets a URL. Every shell reads this command alike.
_PRINT_URL = (
    'python -IS -c "import os,pathlib; '
    f"print(pathlib.Path(os.environ['VIRTUAL_ENV'],'{CONSTRAINTS_FILE}').absolute().as_uri())\""
)
#: For each script, the lines to add at its end.
_AT_END = {
    "activate": [
        f'if [ -z "${{UV_CONSTRAINT-}}" ] && [ -f "$VIRTUAL_ENV/{CONSTRAINTS_FILE}" ]; then '
        f"UV_CONSTRAINT=$(command {_PRINT_URL}); export UV_CONSTRAINT; fi"
    ],
    "activate.ps1": [
        f'if (-not $env:UV_CONSTRAINT -and (Test-Path -LiteralPath "$env:VIRTUAL_ENV/{CONSTRAINTS_FILE}")) '
        f"{{ $env:UV_CONSTRAINT = {_PRINT_URL} }}"
    ],
    "activate.bat": [
        f'@if exist "%VIRTUAL_ENV%\\{CONSTRAINTS_FILE}" for /f "usebackq delims=" %%u in (`{_PRINT_URL}`) '
        'do @set "_ROCM_PINS=%%u"',
        '@if not defined UV_CONSTRAINT set "UV_CONSTRAINT=%_ROCM_PINS%"',
    ],
    "deactivate.bat": ['@if "%UV_CONSTRAINT%"=="%_ROCM_PINS%" set "UV_CONSTRAINT="', '@set "_ROCM_PINS="'],
}
#: For a script that defines `deactivate`, the line to add there.
_IN_DEACTIVATE = {
    "activate": f'    case "${{UV_CONSTRAINT-}}" in */{CONSTRAINTS_FILE}) unset UV_CONSTRAINT ;; esac',
    "activate.ps1": f"    if ($env:UV_CONSTRAINT -like '*/{CONSTRAINTS_FILE}') {{ $env:UV_CONSTRAINT = $null }}",
}


def pin_files(environment: Environment, pins: Mapping[str, str], ours: set[str]) -> dict[Path, bytes]:
    """Return the content of each file that holds these versions. `ours` are the lines that they replace."""
    top = environment.top
    files = {top / CONSTRAINTS_FILE: _constraints(top / CONSTRAINTS_FILE, pins, ours)}
    if not (top / "pyvenv.cfg").is_file():
        return files
    for config in (top / name for name in PIP_CONFIGS):
        if config.is_file() and not config.is_symlink() and CONSTRAINTS_FILE.encode() in config.read_bytes():
            files[config] = _without_pins(Text.of(config.read_bytes()), pins)
    for script in filter(is_activation_script, sorted(Path(environment.scheme["scripts"]).iterdir())):
        content = _activation_script(script)
        if content:
            files[script] = content
    return files


def released_packages(environment: Environment) -> list[str]:
    """Name the packages of the wheel set whose pins the user has deleted or edited."""
    lines = syntax.lines_of(edits.read(environment.top / CONSTRAINTS_FILE) or b"")
    held = {line.partition("#")[0].strip() for line in lines}
    pins = read_record(environment).pins
    return [name for name, line in zip(pins, pin_lines(pins), strict=True) if line not in held]


def pin_lines(versions: Mapping[str, str]) -> list[str]:
    return [printable(f"{name}=={version}") for name, version in versions.items()]


def _constraints(path: Path, pins: Mapping[str, str], ours: set[str]) -> bytes:
    """Put the pins in place of ours. A line of the user's stays, as a comment if the new set contradicts it."""
    content = edits.read(path)
    text = Text.of(content)
    missing = dict(zip(pins, pin_lines(pins), strict=True))
    lines = [HEADER] if content is None else []
    for line in text.lines:
        typed = syntax.as_typed(line)
        name = _package_of(typed)
        if typed.partition(" #")[0].strip() == missing.get(name):
            lines.append(line)
            del missing[name]
            continue
        if line.strip() not in ours:
            lines.append(REPLACED + line if _contradicts(typed, pins) else line)
        if name in missing:
            lines.append(missing.pop(name))
    return text.with_lines([*lines, *missing.values()])


def _package_of(line: str) -> str:
    found = _PACKAGE.match(line)
    return canonicalize_name(found[1]) if found else ""


def _contradicts(line: str, pins: Mapping[str, str]) -> bool:
    name = _package_of(line)
    return name in pins and not _allows(line, pins[name])


def _allows(line: str, version: str) -> bool:
    try:
        requirement = Requirement(line.partition(" #")[0])
    except InvalidRequirement:
        return False
    return not requirement.url and satisfies(version, requirement.specifier)


def _without_pins(config: Text, pins: Mapping[str, str]) -> bytes:
    """Take out the address of the pins, which an earlier release or the commands of `best` gave to pip."""

    def unless_ours(entry: re.Match[str]) -> str:
        return entry[0] if _should_stay(entry[1], pins) else ""

    lines = []
    for line, following in zip(config.lines, [*config.lines[1:], ""], strict=True):
        rest = line if line.lstrip().startswith(("#", ";")) else _PINS_ENTRY.sub(unless_ours, line)
        is_emptied = rest != line and re.fullmatch(r"\s*(?:constraint\s*[=:]\s*)?", rest)
        if not is_emptied or (rest.strip() and following[:1].isspace()):
            lines.append(rest)
    return config.with_lines(lines)


def _should_stay(folder_address: str, pins: Mapping[str, str]) -> bool:
    """Say whether a folder's pins are the user's own: on a server, or outside a venv and in no conflict with `pins`."""
    address = urlsplit(folder_address)
    if address.scheme in ("http", "https"):
        return True
    folder = Path(url2pathname(address.path) if address.scheme == "file" else folder_address)
    if not os.path.isfile(folder / CONSTRAINTS_FILE) or (folder / "pyvenv.cfg").exists():  # noqa: PTH113
        return False
    return not any(_contradicts(line, pins) for line in syntax.lines_of(edits.read(folder / CONSTRAINTS_FILE) or b""))


def is_activation_script(path: Path) -> bool:
    return path.name.lower() in _AT_END


def is_our_script_line(line: str) -> bool:
    """Say whether a line of an activation script is one that this release adds, or that an earlier one did."""
    if any(line in lines for lines in _AT_END.values()) or line in _IN_DEACTIVATE.values():
        return True
    earlier = ('export UV_CONSTRAINT="${UV_CONSTRAINT:-file:', "if (-not $env:UV_CONSTRAINT) {", "@if ")
    return line.startswith(earlier) and "UV_CONSTRAINT" in line and f"/{CONSTRAINTS_FILE}" in line


def _activation_script(script: Path) -> bytes | None:
    """Make a script set UV_CONSTRAINT until `deactivate`, unless the user has set it. None to leave it as it is."""
    name = script.name.lower()
    text = Text.of(edits.read(script))
    if _POWERSHELL_SIGNATURE in text.lines or all(line in text.lines for line in _AT_END[name]):
        return None  # Any change would void a signature.
    lines = [line for line in text.lines if not is_our_script_line(line)]
    if name in _IN_DEACTIVATE:
        start = next((index for index, line in enumerate(lines) if _DEACTIVATE.fullmatch(line)), None)
        if start is None:
            return None  # The variable would outlast the activation.
        lines.insert(start + 1, _IN_DEACTIVATE[name])
    return text.with_lines([*lines, *_AT_END[name]])
