"""HTTP with the user's network settings, where a server that is down is never mistaken for one that lacks a file."""

from __future__ import annotations

import functools
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import requests
import truststore
import urllib3
from requests.adapters import HTTPAdapter

from rocm_matrix.util import threads
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.interrupt import pause
from rocm_matrix.wheels.net.urls import (
    Mirror,
    is_well_formed,
    local_path,
    mirror_setting,
    read_typed_url,
    split_credentials,
)
from rocm_matrix.wheels.net.user_config import Network

#: repo.amd.com and PyTorch's index answer 403 for what they do not have.
MISSING = (403, 404, 410)
#: Asks for a file's own bytes, without compression on the way.
UNCOMPRESSED = {"Accept-Encoding": "identity"}
_MOST_REDIRECTS = 10
_LONGEST_RETRY_AFTER_SECONDS = 300
#: A whole page may take this many times as long as the server may stay silent.
_DEADLINE_FACTOR = 4
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-\d{1,18}/(\d{1,18})")
BACKOFF_SECONDS = (0.3, 1.0, 2.0)
_LONGEST_REASON = 300
T = TypeVar("T")


class ByteRange(NamedTuple):
    """What a 206 answer says of its body."""

    start: int
    file_size: int


class Answer(NamedTuple):
    """A response that has been read to its end."""

    response: requests.Response
    body: bytes


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Leave redirects to `Http`. requests would parse even one that it is told not to follow."""


class Http:
    """The connections of one process. Any thread may use them."""

    def __init__(self, network: Network, channel_urls: Iterable[str] = ()) -> None:
        """Credentials in the user's indexes, the mirror and `channel_urls` are sent to their own origin only."""
        self.mirror = Mirror.from_environment()
        self.network = network
        #: One is held during each request for a file's contents, which limits the load that we put on a server.
        self.download_slots = threading.BoundedSemaphore(network.connections)
        self._credentials = _by_origin([*network.urls, *map(read_typed_url, channel_urls), mirror_setting()])
        self._retry_at: dict[str, float] = {}
        self._session = _Session()
        self._session.mount("http://", HTTPAdapter(pool_maxsize=4 * network.connections))
        self._session.mount("https://", SystemTrustAdapter(pool_maxsize=4 * network.connections))

    def open(self, url: str, headers: Mapping[str, str] | None = None, method: str = "GET") -> requests.Response:
        """Make one try. The response is a success, is in MISSING, or refuses the request's range or method."""
        response = self._follow_redirects(method, url, headers)
        status = response.status_code
        if status in (200, 206, 405, 416, *MISSING):
            return response
        response.close()
        if status >= 500 or status in (408, 429):
            self._note_retry_after(response)
            raise Transient(f"HTTP {status}")
        raise NoVerdict(f"{url} cannot be reached: HTTP {status}. Check the credentials and the proxy.")

    def read(self, url: str, headers: Mapping[str, str] | None = None, *, most_bytes: int) -> Answer:
        """Make one try to read a page or another small file, which must arrive before a deadline."""

        def read_to_end() -> Answer:
            with self.open(url, headers) as response:
                body = bytearray()
                if headers and "Range" in headers and response.status_code != 206:
                    return Answer(response, b"")  # The server would send the whole file.
                for chunk in response.iter_content(1 << 16):
                    body += chunk
                    if len(body) > most_bytes:
                        raise NoVerdict(f"{url} is far larger than it should be. Check the URL.")
                return Answer(response, bytes(body))

        # A server that sends a byte now and then never trips the socket's timeout.
        seconds = _DEADLINE_FACTOR * self.network.timeout
        reading = threads.start(read_to_end)
        if not threads.finishes_within(reading, seconds + self._seconds_to_wait()):
            raise NoVerdict(
                f"{url} cannot be reached: its answer was not complete after {seconds} s. "
                "Check the network, or raise UV_HTTP_TIMEOUT."
            )
        return reading.result()

    def read_range(self, url: str, start: int, end: int) -> Answer | None:
        """Read a small part of a file, with retries. Return None if the server does not serve that range."""

        def attempt() -> Answer | None:
            headers = {**UNCOMPRESSED, "Range": f"bytes={start}-{end - 1}"}
            answer = self.read(url, headers, most_bytes=2 * (end - start) + 1024)
            served = byte_range(answer.response)
            if served is None or served.start != start or "Content-Encoding" in answer.response.headers:
                return None
            if len(answer.body) != min(end, served.file_size) - start:
                raise Transient("a range was cut short")
            return answer

        return with_retries(url, attempt)

    def _follow_redirects(self, method: str, url: str, headers: Mapping[str, str] | None) -> requests.Response:
        target = url
        for _ in range(_MOST_REDIRECTS):
            response = self._send(method, target, headers)
            if not response.is_redirect:
                return response
            response.close()
            target = self._redirect_target(url, target, response.headers["Location"])
        raise NoVerdict(f"{url} cannot be reached: it redirects in a circle. Check the network and the mirror.")

    def _redirect_target(self, url: str, current: str, location: str) -> str:
        try:
            target = self.mirror.follow(current, location)
        except ValueError:
            target = ""
        if not is_well_formed(target) or local_path(target):
            raise NoVerdict(
                f"{url} cannot be reached: it redirects to {location[:200]!r}, which is not a web address. "
                "Check the network and the mirror."
            )
        return target

    def _send(self, method: str, url: str, headers: Mapping[str, str] | None) -> requests.Response:
        if not is_well_formed(url):
            raise NoVerdict(f"{url} is not a web address. Check the channel's URL and the lock.")
        parts = urlsplit(url)
        network = self.network
        pause(self._seconds_to_wait(parts.netloc))
        verify: bool | str = network.cert or True
        if any(host.split("://")[-1] in (parts.netloc, parts.hostname) for host in network.insecure_hosts):
            verify = False
        proxies = dict(network.proxies)
        if requests.utils.should_bypass_proxies(url, None):
            proxies = {}
        try:
            return self._session.request(
                method,
                url,
                headers=headers,
                auth=self._credentials.get((parts.scheme, parts.netloc)),
                proxies=proxies,
                verify=verify,
                cert=network.client_cert,
                timeout=network.timeout,
                allow_redirects=False,
                stream=True,
            )
        except ValueError as error:
            raise NoVerdict(f"{url} cannot be requested: {error}. Check the URL and the proxy.") from None

    def _note_retry_after(self, response: requests.Response) -> None:
        """Keep every thread away from a server for as long as it asks."""
        try:
            seconds = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            return
        if seconds > _LONGEST_RETRY_AFTER_SECONDS:
            raise NoVerdict(
                f"{response.url} cannot be reached: the server is busy, and asks for a pause of {seconds:.0f} s. "
                "Run again after that."
            )
        self._retry_at[urlsplit(response.url).netloc] = time.monotonic() + seconds

    def _seconds_to_wait(self, host: str | None = None) -> float:
        """Return what is left of the pause that one server, or any server, has asked for."""
        times = [until for name, until in list(self._retry_at.items()) if host in (None, name)]
        return max(0, max(times, default=0) - time.monotonic())


def _by_origin(urls: Iterable[str]) -> dict[tuple[str, str], tuple[str, str]]:
    credentials = {}
    for url in filter(is_well_formed, urls):
        plain_url, user_and_password = split_credentials(url)
        if user_and_password:
            parts = urlsplit(plain_url)
            # requests sends these as Latin-1, and servers expect UTF-8.
            user, password = (text.encode().decode("latin-1") for text in user_and_password)
            credentials[parts.scheme, parts.netloc] = (user, password)
    return credentials


def byte_range(response: requests.Response) -> ByteRange | None:
    """Return the range that a response holds, or None if it is not a part of a file of known size."""
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if response.status_code != 206 or found is None:
        return None
    return ByteRange(start=int(found[1]), file_size=int(found[2]))


def file_size(response: requests.Response) -> int | None:
    """Return the size of the whole file that a response holds all or part of, if it says."""
    served = byte_range(response)
    if served:
        return served.file_size
    length = response.headers.get("Content-Length", "")
    if response.status_code == 200 and length.isdecimal():
        return int(length)
    return None


def validator(response: requests.Response) -> str | None:
    """Return what tells this version of a file from others: its strong ETag, or else its date."""
    etag = response.headers.get("ETag", "")
    if etag and not etag.startswith("W/"):
        return etag
    return response.headers.get("Last-Modified")


class Transient(Exception):
    """A fault that may be gone at the next try."""


TRANSIENT = (Transient, requests.RequestException, urllib3.exceptions.HTTPError)


def with_retries(url: str, attempt: Callable[[], T]) -> T:
    """Return what `attempt` returns. If its faults do not pass, raise NoVerdict."""
    for backoff in BACKOFF_SECONDS:
        try:
            return attempt()
        except TRANSIENT:
            pause(backoff)
    try:
        return attempt()
    except TRANSIENT as error:
        tries = len(BACKOFF_SECONDS) + 1
        raise NoVerdict(f"{url} cannot be reached: {root_cause(error)} ({tries} tries).") from None


def root_cause(error: BaseException) -> str:
    """Describe the innermost cause of an error, which requests wraps in three layers of object reprs."""
    inner = error.__cause__ or error.__context__
    if inner is not None:
        return root_cause(inner)
    text = re.sub(r"<[^>]+ at 0x\w+>[:,]? ?", "", str(error))
    return text[:_LONGEST_REASON] or type(error).__name__


class SystemTrustAdapter(HTTPAdapter):
    """Trusts the OS's certificates besides the bundled ones, as pip does: company proxies depend on it."""

    def cert_verify(self, conn: Any, url: str, verify: bool | str, cert: Any) -> None:
        """Prepare the connection pool `conn` for a request."""
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        if verify:
            conn.ConnectionCls = _with_own_context(type(conn).ConnectionCls)


@functools.cache
def _with_own_context(connection_class: type) -> type:
    """Return a subclass of one of urllib3's connections, each instance of which has an SSL context to itself.

    A context must not be shared. urllib3 loads the certificates into it for every new connection, and OpenSSL can
    crash the process when two threads do that at once.
    """

    class Connection(connection_class):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.ssl_context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    return Connection
