"""The user's indexes, proxy and certificates, as they have told them to uv or to pip.

Only these settings are taken over. The rest, such as overrides or a torch backend, could change a wheel set.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from rocm_matrix.redaction import remember_variables
from rocm_matrix.wheels.net.config_files import pip_settings, uv_settings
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
    tables = [table for table in settings.get("index", []) if "url" in table and not table.get("explicit")]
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
