"""HTTP with bounded retries, where an index that is down is never mistaken for one that lacks a file."""

from __future__ import annotations

import os
import re
import ssl
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from rocm_matrix.errors import NoVerdict
from rocm_matrix.interrupt import pause
from rocm_matrix.wheels.net.mirror import Mirror, mirror_setting, split_credentials
from rocm_matrix.wheels.net.user_settings import Network

#: repo.amd.com and PyTorch's index answer 403 for what they do not have.
MISSING = (403, 404, 410)
BACKOFF_SECONDS = (0.3, 1.0, 2.0)
_REDIRECTS = 10
T = TypeVar("T")


class Transient(Exception):
    """Worth another try."""


TRANSIENT = (Transient, requests.RequestException, urllib3.exceptions.HTTPError)


class _SystemTrust(HTTPAdapter):
    """Trusts the OS's certificates besides the bundled ones, as pip does: company proxies depend on it."""

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify and host["scheme"] == "https":
            if not hasattr(self, "_context"):
                self._context: ssl.SSLContext = urllib3.util.create_urllib3_context()
                self._context.load_default_certs()
            pool["ssl_context"] = self._context
        return host, pool


class Http:
    def __init__(self, network: Network, signed_urls: Iterable[str] = ()) -> None:
        """Credentials in `signed_urls` are sent to their own origin only."""
        self.mirror = Mirror.from_environment()
        self._network = network
        self._local = threading.local()
        urls = [network.index or "", *network.extra_indexes, *network.find_links, *signed_urls, mirror_setting()]
        self._credentials = {urlsplit(url)[:2]: auth for url, auth in map(split_credentials, urls) if auth}
        setting = os.environ.get("UV_HTTP_TIMEOUT", "")
        self._timeout = int(setting) if setting.isdecimal() and int(setting) else 30

    def open(self, url: str, headers: Mapping[str, str] | None = None, method: str = "GET") -> requests.Response:
        """One try. The response is a success, is in MISSING, or refuses the request's range or method."""
        for _ in range(_REDIRECTS):
            response = self._send(method, url, headers)
            if not response.is_redirect:
                break
            response.close()
            url = self.mirror.follow(url, response.headers["Location"])
        if response.status_code in (200, 206, 405, 416, *MISSING):
            return response
        response.close()
        if response.status_code >= 500 or response.status_code in (408, 429):
            raise Transient(f"HTTP {response.status_code}")
        raise NoVerdict(f"{url} cannot be reached: HTTP {response.status_code}. Check the credentials and the proxy.")

    def _send(self, method: str, url: str, headers: Mapping[str, str] | None) -> requests.Response:
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            self._local.session.mount("https://", _SystemTrust())
        session: requests.Session = self._local.session
        parts, network = urlsplit(url), self._network
        insecure = any(host.split("://")[-1] in (parts.netloc, parts.hostname) for host in network.insecure_hosts)
        return session.request(
            method,
            url,
            headers=headers,
            auth=self._credentials.get(parts[:2]),
            proxies={} if requests.utils.should_bypass_proxies(url, None) else dict(network.proxies),
            verify=False if insecure else network.cert or True,
            cert=network.client_cert,
            timeout=self._timeout,
            allow_redirects=False,
            stream=True,
        )


def with_retries(url: str, attempt: Callable[[], T]) -> T:
    for backoff in BACKOFF_SECONDS:
        try:
            return attempt()
        except TRANSIENT:
            pause(backoff)
    try:
        return attempt()
    except TRANSIENT as error:
        raise NoVerdict(f"{url} cannot be reached: {reason(error)} ({len(BACKOFF_SECONDS) + 1} tries).") from None


def reason(error: BaseException) -> str:
    """The innermost cause; requests wraps it in three layers of object reprs."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return re.sub(r"<[^>]+ at 0x\w+>[:,]? ?", "", str(error))[:300] or type(error).__name__
