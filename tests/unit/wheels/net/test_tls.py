"""HTTPS against a loopback server: whom we trust, and that threads share no SSL context."""

import ctypes
import http.server
import ssl
import sys
import threading

import pytest
import requests
import trustme

from rocm_matrix.util import threads
from rocm_matrix.wheels.net.http import Http
from rocm_matrix.wheels.net.user_config import Network

UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
pytestmark = pytest.mark.skipif(UNDER_WINE, reason="Wine refuses the certificate chain engine that truststore asks for")


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "5")
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def handle_error(self, *_):
        """Stay quiet: some clients refuse the handshake, as they should."""


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def bundle(authority, tmp_path):
    """The file that a user would name to trust the server."""
    path = tmp_path / "bundle.pem"
    authority.cert_pem.write_to_path(path)
    return str(path)


@pytest.fixture
def serve(authority):
    """Start a server with a certificate for the given name, and return its URL."""
    servers = []

    def start(name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        server = Server(("127.0.0.1", 0), Handler)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"https://127.0.0.1:{server.server_port}/"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_connections_that_are_open_at_once_share_no_ssl_context(serve, bundle):
    client = Http(Network(cert=bundle))
    # No answer is read, so no connection is free for the next request.
    responses = threads.map_in_parallel(client.open, [serve()] * 4, at_once=4)
    contexts = {response.raw.connection.sock.context for response in responses}
    assert len(contexts) == 4


def test_a_free_connection_is_used_again(serve, bundle):
    client = Http(Network(cert=bundle))
    url = serve()
    first = client.open(url)
    first_socket = first.raw.connection.sock
    assert first.content == b"hello"
    assert client.open(url).raw.connection.sock is first_socket


@pytest.mark.skipif(sys.platform != "linux", reason="Only on Linux does SSL_CERT_FILE name the system's certificates")
def test_the_systems_certificates_are_trusted(serve, bundle, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    assert Http(Network()).open(serve()).content == b"hello"


def test_an_unknown_authority_is_refused(serve):
    with pytest.raises(requests.exceptions.SSLError):
        Http(Network()).open(serve())


def test_a_certificate_for_another_host_is_refused(serve, bundle):
    with pytest.raises(requests.exceptions.SSLError):
        Http(Network(cert=bundle)).open(serve("other.example"))


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_only_a_host_that_the_user_calls_insecure_goes_unverified(serve):
    insecure_url = serve()
    client = Http(Network(insecure_hosts=(insecure_url.rstrip("/"),)))
    assert client.open(insecure_url).content == b"hello"
    with pytest.raises(requests.exceptions.SSLError):
        client.open(serve())
