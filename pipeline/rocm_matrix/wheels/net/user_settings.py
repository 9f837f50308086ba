"""The user's index, proxy and certificates, as they have told them to uv or to pip.

Only these settings are taken over. The rest, such as overrides or a torch backend, could change a wheel set.
"""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import tomli

from rocm_matrix.errors import UsageError
from rocm_matrix.text import decode

_HARMLESS = (
    "UV_PYTHON_", "UV_MANAGED_PYTHON", "UV_NO_MANAGED_PYTHON", "UV_HTTP_", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS",
    "UV_LINK_MODE", "UV_CONCURRENT_", "UV_OFFLINE", "UV_KEYRING_PROVIDER",
)  # fmt: skip


class Network(msgspec.Struct, frozen=True, kw_only=True):
    """URLs may hold credentials."""

    index: str | None = None
    extra_indexes: tuple[str, ...] = ()
    strategy: str | None = None
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    cert: str | None = None
    client_cert: str | None = None
    system_certs: bool = False
    #: Those that only a configuration file names; the usual variables apply without our help.
    proxies: dict[str, str] = {}
    insecure_hosts: tuple[str, ...] = ()

    def uv_variables(self) -> dict[str, str]:
        """The environment for uv. Variables, unlike arguments, keep credentials out of the process list."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_HARMLESS) or not name.startswith(("UV_", "ROCM_SDK_", "VIRTUAL_ENV", "PYTHONPATH"))
        }
        ours = {
            "UV_DEFAULT_INDEX": self.index,
            "UV_INDEX": " ".join(self.extra_indexes),
            "UV_INDEX_STRATEGY": self.strategy,
            "UV_FIND_LINKS": ",".join(self.find_links),
            "UV_INSECURE_HOST": " ".join(self.insecure_hosts),
            "UV_SYSTEM_CERTS": "1" if self.system_certs else None,
            "SSL_CERT_FILE": self.cert,
            "SSL_CLIENT_CERT": self.client_cert,
            **{f"{scheme.upper()}_PROXY": proxy for scheme, proxy in self.proxies.items()},
        }
        return kept | {name: value for name, value in ours.items() if value}


def user_network() -> Network:
    """uv's indexes if it has been told any, else pip's."""
    env, uv, pip = os.environ, _uv_settings(), _pip_settings()
    index, extra = _uv_indexes(uv)
    strategy = env.get("UV_INDEX_STRATEGY") or uv.get("index-strategy")
    if not index and not extra:
        index, extra = pip.get("index-url"), pip.get("extra-index-url", "").split()
        strategy = "unsafe-best-match" if extra else None  # How pip treats several indexes.
    links = [*env.get("UV_FIND_LINKS", "").split(","), *uv.get("find-links", []), *_paths(pip.get("find-links", ""))]
    proxies = {scheme: uv.get(f"{scheme}-proxy") or pip.get("proxy") for scheme in ("http", "https")}
    cert = env.get("SSL_CERT_FILE") or pip.get("cert") or env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE")
    insecure = [*env.get("UV_INSECURE_HOST", "").split(), *uv.get("allow-insecure-host", [])]
    return Network(
        index=index,
        extra_indexes=tuple(extra),
        strategy=strategy,
        # pip passes over a folder that is gone; uv would stop.
        find_links=tuple(
            link if "://" in link else str(Path(link).absolute())
            for link in dict.fromkeys(links)
            if "://" in link or (link and Path(link).exists())
        ),
        no_index=bool(uv.get("no-index")) or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        cert=cert if cert and Path(cert).is_file() else None,
        client_cert=env.get("SSL_CLIENT_CERT") or pip.get("client-cert"),
        system_certs=bool(uv.get("native-tls") or uv.get("system-certs")),
        proxies={
            scheme: proxy
            for scheme, proxy in proxies.items()
            if proxy and not (env.get(f"{scheme}_proxy") or env.get(f"{scheme.upper()}_PROXY"))
        },
        insecure_hosts=(*insecure, *pip.get("trusted-host", "").split()),
    )


def _paths(value: str) -> list[str]:
    """pip splits at spaces, but a folder with a space in its name is surely meant whole."""
    return [value] if "\n" not in value and os.path.isdir(value) else value.split()  # noqa: PTH112  (never raises)


def _uv_indexes(settings: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    env = os.environ
    tables = [table for table in settings.get("index", []) if "url" in table and not table.get("explicit")]
    named = [(bool(table.get("default")), f"{table.get('name', 'unnamed')}={table['url']}") for table in tables]
    defaults = [env.get("UV_DEFAULT_INDEX"), env.get("UV_INDEX_URL"), *(url for default, url in named if default)]
    extra = [*env.get("UV_INDEX", "").split(), *env.get("UV_EXTRA_INDEX_URL", "").split()]
    extra += [*(url for default, url in named if not default), *settings.get("extra-index-url", [])]
    index = next(filter(None, [*defaults, settings.get("index-url")]), None)
    return index and _signed_in(index), [_signed_in(url) for url in extra]


def _signed_in(index: str) -> str:
    """`NAME=URL` as a URL with the credentials of UV_INDEX_NAME_USERNAME and _PASSWORD."""
    found = re.fullmatch(r"([\w.-]+)=(.+)", index)
    if not found:
        return index
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", found[1]).upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    return found[2].replace("://", f"://{user}:{password}@", 1) if user or password else found[2]


def _config_folders(program: str) -> list[Path]:
    """System first, user last."""
    env = os.environ
    if sys.platform == "win32":
        bases = [env.get("PROGRAMDATA", ""), env.get("APPDATA", "")]
    else:
        user = env.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")
        bases = [*env.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"), "/etc", user]
    return [Path(base) / program for base in bases if base]


def _existing(paths: Iterable[Path]) -> Iterable[tuple[Path, str]]:
    return ((path, decode(path.read_bytes())) for path in paths if os.access(path, os.R_OK) and path.is_file())


def _uv_settings() -> dict[str, Any]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        paths = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        paths = []
    else:
        paths = [*(folder / "uv.toml" for folder in _config_folders("uv")), Path("pyproject.toml"), Path("uv.toml")]
    settings: dict[str, Any] = {}
    for path, text in _existing(paths):
        try:
            table = tomli.loads(text)
        except tomli.TOMLDecodeError as error:
            raise UsageError(f"{path}: not valid TOML ({error}). Mend it, or set UV_NO_CONFIG=1.") from None
        table = table.get("tool", {}).get("uv", {}) if path.name == "pyproject.toml" else table
        settings |= table | table.get("pip", {})
    return settings


def _pip_settings() -> dict[str, str]:
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    system, *_, user = [folder / name for folder in _config_folders("pip")] or [Path(name)] * 2
    paths = [system, Path("/etc") / name, Path.home() / ".pip" / name, user, Path(sys.prefix) / name]
    chosen = os.environ.get("PIP_CONFIG_FILE")
    parser = configparser.RawConfigParser(strict=False)
    for path, text in _existing([] if chosen == os.devnull else [*paths, Path(chosen or "")]):
        try:
            parser.read_string(text)
        except configparser.Error:
            raise UsageError(f"{path}: not a valid pip configuration. Mend it; `pip config debug` helps.") from None
    entries = [entry for part in ("global", "install") if parser.has_section(part) for entry in parser.items(part)]
    entries += [(key[4:], value) for key, value in os.environ.items() if key.startswith("PIP_") and value]
    return {key.lower().replace("_", "-"): value.strip() for key, value in entries}
