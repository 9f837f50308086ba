"""The user's indexes, proxy and certificates, as they have told them to uv or to pip.

Only these settings are taken over. The rest, such as overrides or a torch backend, could change a wheel set.
"""

from __future__ import annotations

import configparser
import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import tomli

from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.redaction import remember_variables
from rocm_matrix.util.text import decode
from rocm_matrix.wheels.net.urls import read_typed_url

_MOST_CONNECTIONS = 8
_TIMEOUT_SECONDS = 30
#: The keys of uv's `[[index]]` that say how to talk to the index.
_INDEX_OPTIONS = ("ignore-error-codes", "format", "authenticate")


class Index(msgspec.Struct, frozen=True):
    """A package index of the user's. The URL may hold credentials."""

    url: str
    #: Whether it takes the place of PyPI.
    default: bool = False
    #: As in uv's `[[index]]` table.
    options: dict[str, Any] = {}


class Network(msgspec.Struct, frozen=True, kw_only=True):
    """How to reach packages. URLs may hold credentials."""

    #: In uv's order of priority.
    indexes: tuple[Index, ...] = ()
    strategy: str | None = None
    #: URLs, also of folders.
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    cert: str | None = None
    client_cert: str | None = None
    system_certs: bool = False
    #: By scheme, or for `all`.
    proxies: dict[str, str] = {}
    insecure_hosts: tuple[str, ...] = ()
    #: How many seconds a server may stay silent.
    timeout: int = _TIMEOUT_SECONDS
    #: How many requests for files may be open at once.
    connections: int = _MOST_CONNECTIONS

    @property
    def urls(self) -> list[str]:
        return [*(index.url for index in self.indexes), *self.find_links]


def user_network() -> Network:
    """Read the user's settings. uv's indexes count if it has been told any, and else pip's."""
    remember_variables(os.environ)
    uv = uv_settings()
    pip = pip_settings()
    indexes = _uv_indexes(uv)
    strategy = os.environ.get("UV_INDEX_STRATEGY") or uv.get("index-strategy")
    if not indexes:
        indexes = _pip_indexes(pip)
        has_extra_index = any(not index.default for index in indexes)
        strategy = "unsafe-best-match" if has_extra_index else None  # That is how pip treats several indexes.

    insecure_hosts = [
        *os.environ.get("UV_INSECURE_HOST", "").split(),
        *uv.get("allow-insecure-host", []),
        *pip.get("trusted-host", "").split(),
    ]
    return Network(
        indexes=tuple(indexes),
        strategy=strategy,
        find_links=_find_links(uv, pip),
        no_index=bool(uv.get("no-index")) or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        cert=_certificate_bundle(pip),
        client_cert=os.environ.get("SSL_CLIENT_CERT") or pip.get("client-cert"),
        system_certs=bool(uv.get("native-tls") or uv.get("system-certs")),
        proxies=_proxies(uv, pip),
        insecure_hosts=tuple(insecure_hosts),
        timeout=_positive_number("UV_HTTP_TIMEOUT") or _TIMEOUT_SECONDS,
        connections=min(_positive_number("UV_CONCURRENT_DOWNLOADS") or _MOST_CONNECTIONS, _MOST_CONNECTIONS),
    )


def _positive_number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    if text.isdecimal() and int(text) > 0:
        return int(text)
    return None


def _uv_indexes(settings: Mapping[str, Any]) -> list[Index]:
    """Return the extra indexes and then the default one. Variables come before files."""
    env = os.environ
    tables = [table for table in settings.get("index", []) if not table.get("explicit")]
    options_by_url = {table["url"].rstrip("/"): table for table in tables}

    extra = [*env.get("UV_INDEX", "").split(), *env.get("UV_EXTRA_INDEX_URL", "").split()]
    defaults = [env.get("UV_DEFAULT_INDEX"), env.get("UV_INDEX_URL")]
    for table in tables:
        entry = f"{table.get('name', 'unnamed')}={table['url']}"
        if table.get("default"):
            defaults.append(entry)
        else:
            extra.append(entry)
    extra += settings.get("extra-index-url", [])
    defaults.append(settings.get("index-url"))

    indexes = [_uv_index(entry, options_by_url, default=False) for entry in extra]
    default = next(filter(None, defaults), None)
    if default:
        indexes.append(_uv_index(default, options_by_url, default=True))
    return indexes


def _uv_index(entry: str, tables_by_url: Mapping[str, Mapping[str, Any]], *, default: bool) -> Index:
    """Read `URL` or `NAME=URL`. A named index takes credentials from UV_INDEX_NAME_USERNAME and _PASSWORD."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
    url = named[2] if named else entry
    table = tables_by_url.get(url.rstrip("/"), {})
    options = {key: table[key] for key in _INDEX_OPTIONS if key in table}
    if named:
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", named[1]).upper()
        user = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
        password = quote(os.environ.get(f"{prefix}_PASSWORD", ""), safe="")
        if user or password:
            url = url.replace("://", f"://{user}:{password}@", 1)
    return Index(_as_url(url), default, options)


def _pip_indexes(settings: Mapping[str, str]) -> list[Index]:
    indexes = [Index(_as_url(url)) for url in settings.get("extra-index-url", "").split()]
    if settings.get("index-url"):
        indexes.append(Index(_as_url(settings["index-url"]), default=True))
    return indexes


def _as_url(url_or_path: str) -> str:
    """Return a URL. uv reads a path as one, and so would cut it at a `#`."""
    if "://" in url_or_path:
        return read_typed_url(url_or_path)
    return Path(url_or_path).absolute().as_uri()


def _find_links(uv: Mapping[str, Any], pip: Mapping[str, str]) -> tuple[str, ...]:
    links = [*os.environ.get("UV_FIND_LINKS", "").split(","), *uv.get("find-links", [])]
    pip_links = pip.get("find-links", "")
    # pip splits at spaces, but a folder with a space in its name is surely meant whole.
    if os.path.isdir(pip_links):  # noqa: PTH112  (never raises)
        links.append(pip_links)
    else:
        links += pip_links.split()
    # pip passes over a folder that is gone; uv would stop.
    usable = [link for link in links if "://" in link or os.path.exists(link)]  # noqa: PTH110
    return tuple(dict.fromkeys(map(_as_url, usable)))


def _certificate_bundle(pip: Mapping[str, str]) -> str | None:
    env = os.environ
    bundle = env.get("SSL_CERT_FILE") or pip.get("cert") or env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE")
    if bundle and Path(bundle).is_file():
        return bundle
    return None


def _proxies(uv: Mapping[str, Any], pip: Mapping[str, str]) -> dict[str, str]:
    proxies = {}
    for scheme in ("http", "https", "all"):
        proxy = os.environ.get(f"{scheme}_proxy") or os.environ.get(f"{scheme.upper()}_PROXY")
        if not proxy and scheme != "all":
            proxy = uv.get(f"{scheme}-proxy") or pip.get("proxy")
        if proxy:
            proxies[scheme] = read_typed_url(proxy)
    return proxies


def uv_settings() -> dict[str, Any]:
    """Return uv's settings from its files, with those of the `pip` table on top."""
    settings: dict[str, Any] = {}
    for path, text in _read_existing(_uv_files()):
        table = _uv_table(path, text) or {}
        settings |= _anchored(table, path.parent)
        settings |= _anchored(table.get("pip", {}), path.parent)
    return settings


def _anchored(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Let the relative paths among uv's indexes and links start at the folder of their file, as uv does."""

    def anchor(location: str) -> str:
        return location if "://" in location else str(folder / location)

    anchored = dict(table)
    for key in table.keys() & {"find-links", "extra-index-url"}:
        anchored[key] = [anchor(location) for location in table[key]]
    if "index-url" in table:
        anchored["index-url"] = anchor(table["index-url"])
    if "index" in table:
        anchored["index"] = [index | {"url": anchor(index["url"])} for index in table["index"] if "url" in index]
    return anchored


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
    return [*(folder / "uv" / "uv.toml" for folder in folders), *_uv_project_files()]


def _uv_project_files() -> list[Path]:
    """Find the files of the nearest folder, from the current one upwards, that configures uv."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        files = [folder / "pyproject.toml", folder / "uv.toml"]
        for path, text in _read_existing(files):
            if path.name == "uv.toml" or _uv_table(path, text) is not None:
                return files
    return []


def _uv_table(path: Path, text: str) -> dict[str, Any] | None:
    """Read uv's settings from a file. A pyproject.toml may have none."""
    try:
        table = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML ({error}). Fix it, or set UV_NO_CONFIG=1.") from None
    if path.name != "pyproject.toml":
        return table
    of_uv: dict[str, Any] | None = table.get("tool", {}).get("uv")
    return of_uv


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
