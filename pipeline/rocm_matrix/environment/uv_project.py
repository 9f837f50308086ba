"""The uv project that an environment belongs to. `uv run` installs what its files say, so they must name the set."""

from __future__ import annotations

import difflib
import os
import platform
import re
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import tomli
import tomlkit
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from rocm_matrix.environment import edits
from rocm_matrix.environment.merge import Text
from rocm_matrix.results.lock import Lock, LockedFile
from rocm_matrix.util import process
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.redaction import HIDDEN, redact
from rocm_matrix.util.text import decode, shorten

#: The dependency group that holds the wheel set. Unlike `dependencies`, it is no part of what the project publishes.
_GROUP = "rocm-matrix"
_SIGNS_OF_UV = ("uv.lock", "uv.toml", ".python-version")
_LOCKS_OF_OTHER_TOOLS = ("poetry.lock", "pdm.lock", "pixi.lock")
_LOCK_SECONDS = 3600


def find_project(top: Path) -> Path | None:
    """Return the pyproject.toml of the uv project whose environment is, or will be, this folder."""
    name = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
    for folder in (top.parent, Path.cwd(), *Path.cwd().parents):
        pyproject = folder / "pyproject.toml"
        if (folder / name).resolve() == top.resolve() and pyproject.is_file() and _is_of_uv(pyproject):
            return pyproject
    return None


def _is_of_uv(pyproject: Path) -> bool:
    if pyproject.with_name("uv.lock").exists():
        return True
    if any(pyproject.with_name(name).exists() for name in _LOCKS_OF_OTHER_TOOLS):
        return False
    text = decode(pyproject.read_bytes())
    is_marked = "[tool.uv" in text or "uv_build" in text
    return "[project]" in text and (is_marked or any(pyproject.with_name(name).exists() for name in _SIGNS_OF_UV))


def pinned_python(top: Path) -> tuple[str, ...]:
    """Return the version of Python that an environment's project names, if any. uv replaces a venv that has another."""
    pyproject = find_project(top)
    text = decode(edits.read(pyproject.with_name(".python-version")) or b"") if pyproject else ""
    return tuple(re.findall(r"^[^#\n]*?(3\.\d+)", text, re.MULTILINE)[:1])


def would_replace(top: Path, torch: str) -> bool:
    """Say whether an environment belongs to a project whose lock does not have this version of torch."""
    pyproject = find_project(top)
    if pyproject is None:
        return False
    return f'name = "torch"\nversion = "{torch}"' not in "\n".join(
        Text.of(edits.read(pyproject.with_name("uv.lock"))).lines
    )


def with_wheel_set(pyproject: Path, lock: Lock, python: str) -> bytes:
    """Return the file with the set's very files as its sources, on hosts like this one. Others keep what they had."""
    text = Text.of(pyproject.read_bytes())
    source = "".join(f"{line}\n" for line in text.lines)
    try:
        tomli.loads(source)
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{pyproject} is not valid TOML: {error}. Fix it, and repeat the command.") from None
    document = tomlkit.parse(source)
    facts = {"sys_platform": sys.platform, "platform_machine": platform.machine(), "python_version": python}
    here = " and ".join(f"{name} == '{value}'" for name, value in facts.items())
    elsewhere = " or ".join(f"{name} != '{value}'" for name, value in facts.items())

    groups = _table(document, "dependency-groups")
    uv = _table(document, "tool", "uv")
    if "default-groups" not in uv:
        groups.setdefault("dev", [])  # uv's own default, which must exist once it is named.
        uv["default-groups"] = ["dev"]
    if uv["default-groups"] != "all" and _GROUP not in uv["default-groups"]:
        uv["default-groups"].append(_GROUP)

    numpy = [line for line in lock.requirements if re.fullmatch(r"numpy[^;]*", line)]
    wanted = [f"{name}; {here}" for name in (*(file.name for file in lock.wheel_set), *numpy)]
    group = groups.setdefault(_GROUP, tomlkit.array().multiline(True))
    leaving = [entry for entry in group if str(entry).endswith(here) and entry not in wanted]
    for entry in leaving:
        group.remove(entry)
    group.extend(entry for entry in wanted if entry not in group)

    sources = _table(document, "tool", "uv", "sources")
    for entry in leaving:
        _set_source(sources, entry.partition(";")[0], None, here, elsewhere)
    for file in lock.wheel_set:
        _set_source(sources, file.name, _location(file, pyproject), here, elsewhere)
    if lock.build_env:
        _table(document, "tool", "uv", "extra-build-variables")["rocm"] = _inline(lock.build_env)
    return text.with_lines(Text.of(tomlkit.dumps(document).encode("utf-8", "surrogateescape")).lines)


def _table(document: Any, *names: str) -> Any:
    for name in names:
        if name not in document:
            document[name] = tomlkit.table(is_super_table=name == "tool")
        document = document[name]
    return document


def _inline(values: dict[str, str]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _location(file: LockedFile, pyproject: Path) -> dict[str, str]:
    if HIDDEN in redact(file.url):
        raise UsageError(
            f"the address of {file.name} holds a secret, which must not go into {pyproject}. "
            "Give the mirror's credentials in a .netrc file, or use a wheelhouse."
        )
    if file.url.startswith("file:"):
        return {"path": url2pathname(urlsplit(file.url).path)}
    return {"url": file.url}


def _set_source(sources: Any, name: str, location: dict[str, str] | None, here: str, elsewhere: str) -> None:
    """Give a package this source on hosts like this one. uv demands that no other source applies there."""
    key = next((key for key in sources if canonicalize_name(key) == name), name)
    present = sources[key].unwrap() if key in sources else []
    present = present if isinstance(present, list) else [present]
    entries = [{**location, "marker": here}] if location else []
    for entry in present:
        marker = entry.get("marker", "")
        if marker == here:
            continue
        if elsewhere not in marker and not _is_for_one_other_host(marker):
            marker = f"({marker}) and ({elsewhere})" if marker else elsewhere
        entries.append({**entry, "marker": marker})
    if entries == present:
        return
    if not entries:
        del sources[key]
    elif len(entries) == 1:
        sources[key] = _inline(entries[0])
    else:
        array = tomlkit.array().multiline(True)
        array.extend(map(_inline, entries))
        sources[key] = array


def _is_for_one_other_host(marker: str) -> bool:
    """Say whether a marker is one that this tool wrote on another kind of host, and so cannot overlap with ours."""
    return bool(
        re.fullmatch(r"sys_platform == '\w+' and platform_machine == '\w+' and python_version == '[\d.]+'", marker)
    )


def changed_lines(pyproject: Path, content: bytes) -> list[str]:
    """Return the lines that an edit removes and adds, each after its `-` or `+`."""
    lines = difflib.unified_diff(Text.of(pyproject.read_bytes()).lines, Text.of(content).lines, n=0, lineterm="")
    return [f"{line[0]} {line[1:]}".rstrip() for line in list(lines)[2:] if not line.startswith("@@")]


def lock_again(project_file: Path, interpreter: Path) -> str | None:
    """Run `uv lock` as the user would, with their uv and its settings. Return what it said if it failed."""
    env = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "UV_FROZEN", "UV_LOCKED")}
    env |= {"NO_COLOR": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [shutil.which("uv") or find_uv_bin(), "lock", f"--python={interpreter}"]
    ended = process.run(command, env, timeout=_LOCK_SECONDS, cwd=project_file.parent)
    return shorten(ended.output, 2000) if ended.exit_code != 0 else None
