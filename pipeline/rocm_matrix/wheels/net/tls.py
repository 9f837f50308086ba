"""HTTPS connections that trust the operating system's certificates, and that several threads may open at once."""

from __future__ import annotations

import functools
import ssl
from typing import Any

import truststore
from requests.adapters import HTTPAdapter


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
