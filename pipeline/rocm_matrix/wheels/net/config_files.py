"""Reading the configuration of uv and of pip, from the places where they look for it."""

from __future__ import annotations

import configparser
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomli

from rocm_matrix.errors import UsageError
from rocm_matrix.text import decode


def uv_settings() -> dict[str, Any]:
    """Return uv's settings from its files, with those of the `pip` table on top."""
    settings: dict[str, Any] = {}
    for path, text in _read_existing(_uv_files()):
        try:
            table = tomli.loads(text)
        except tomli.TOMLDecodeError as error:
            raise UsageError(f"{path}: not valid TOML ({error}). Fix it, or set UV_NO_CONFIG=1.") from None
        if path.name == "pyproject.toml":
            table = table.get("tool", {}).get("uv", {})
        settings |= table
        settings |= table.get("pip", {})
    return settings


def pip_settings() -> dict[str, str]:
    """Return pip's settings for installing, from its files and its variables. The names have hyphens."""
    parser = configparser.RawConfigParser(strict=False)
    for path, text in _read_existing(_pip_files()):
        try:
            parser.read_string(text)
        except configparser.Error:
            raise UsageError(f"{path}: not a valid pip configuration. Fix it; `pip config debug` helps.") from None

    entries = []
    for section in ("global", "install"):
        if parser.has_section(section):
            entries += parser.items(section)
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            entries.append((name.removeprefix("PIP_"), value))
    return {name.lower().replace("_", "-"): value.strip() for name, value in entries}


def _uv_files() -> list[Path]:
    """Later files overrule earlier ones."""
    chosen = os.environ.get("UV_CONFIG_FILE")
    if chosen:
        return [Path(chosen)]
    if os.environ.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        return []
    folders = [*_system_folders(), *_user_folders()]
    return [*(folder / "uv" / "uv.toml" for folder in folders), Path("pyproject.toml"), Path("uv.toml")]


def _pip_files() -> list[Path]:
    """Later files overrule earlier ones."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    files = [folder / "pip" / name for folder in _system_folders()]
    files.append(Path("/etc") / name)
    files += [home / ".pip" / name for home in _home_folders()]
    files += [folder / "pip" / name for folder in _user_folders()]
    files.append(Path(sys.prefix) / name)
    if chosen:
        files.append(Path(chosen))
    return files


def _system_folders() -> list[Path]:
    if sys.platform == "win32":
        names = [os.environ.get("PROGRAMDATA", "")]
    else:
        names = [*os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"), "/etc"]
    return [Path(name) for name in names if name]


def _user_folders() -> list[Path]:
    chosen = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    if chosen:
        return [Path(chosen)]
    return [home / ".config" for home in _home_folders()]


def _home_folders() -> list[Path]:
    """Return the home folder, or nothing for a user who has none, as in some containers."""
    with contextlib.suppress(RuntimeError):
        return [Path.home()]
    return []


def _read_existing(paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    for path in paths:
        if os.access(path, os.R_OK) and path.is_file():
            yield path, decode(path.read_bytes())
