"""A loopback replica of the indexes, with each one's link style, redirects and way of saying no."""

import base64
import contextlib
import dataclasses
import functools
import gzip
import hashlib
import io
import re
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

RADEON = "repo.radeon.com/rocm/manylinux/rocm-rel-{}"
RADEON_WINDOWS = "repo.radeon.com/rocm/windows/rocm-rel-{}"
FAMILY = "repo.amd.com/rocm/whl/{}"
FAMILY_NIGHTLY = "rocm.nightlies.amd.com/v2/{}"
MULTI_ARCH = "repo.amd.com/rocm/whl-multi-arch"
MULTI_ARCH_NIGHTLY = "rocm.nightlies.amd.com/whl-multi-arch"
NEXT = "stable.repo.amd.com/rocm/whl-next"
NEXT_NIGHTLY = "nightly.repo.amd.com/rocm/whl-next"
NEXT_RC = "rc.repo.amd.com/rocm/whl-next"
PYTORCH = "download.pytorch.org/whl/{}"
USER_INDEX = "user-index/simple"
CIFAR10 = "/www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"

_HTML = {"Content-Type": "text/html"}
_ACCESS_DENIED = b"<?xml version='1.0'?><Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@dataclasses.dataclass(frozen=True)
class Reply:
    """What the server sends. As a fault, it takes the place of the real answer."""

    status: int
    body: bytes = b""
    headers: dict = dataclasses.field(default_factory=dict)


PORTAL = Reply(200, b"<!DOCTYPE html><html><body><h1>Hotel Wi-Fi</h1>Please accept the terms.</body></html>", _HTML)


@dataclasses.dataclass
class _Fault:
    pattern: str
    how: object
    times: int
    methods: tuple


class Replica:
    def __init__(self):
        #: By path: a file's bytes or a function that makes them; a page's links by name; where a redirect leads.
        self.files = {}
        self.pages = {}
        self.redirects = {}

        #: Whether the server serves ranges, and sends Content-Length and ETag.
        self.ranges = True
        self.lengths = True
        self.etags = True
        #: Whether each answer has another ETag, as where a server's nodes disagree.
        self.etags_differ = False
        #: `user:password`, if it asks for them.
        self.credentials = None
        #: If set, links to files end in `?Signature=` and this, and only such links work, with GET alone.
        self.signature = None
        #: The most that one connection gets of a file.
        self.bytes_per_second = None

        #: (method, path, range) of each request, and the bytes sent per path.
        self.requests = []
        self.sent = {}
        #: The most files, or parts of them, that were being sent at one time.
        self.most_at_once = 0

        self._sending = 0
        self._faults = []
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), type("Handler", (_Handler,), {"replica": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def fail(self, pattern, how, times=10**6, methods=("GET",)):
        """Answer the paths that match badly.

        `how` is an HTTP status, a Reply, "cut" (half the body), "gzip", "drip" (a byte now and then) or "silent".
        """
        self._faults.append(_Fault(pattern, how, times, methods))

    def clear_faults(self):
        """Remove all faults."""
        self._faults.clear()

    def content(self, path):
        """Return a file's bytes."""
        with self._lock:
            if callable(self.files[path]):
                self.files[path] = self.files[path]()
            return self.files[path]

    def path_of(self, part):
        """Return the path of the one file whose path has this part."""
        (path,) = [path for path in self.files if part in path]
        return path

    def publish(self, index, files):
        """Add files to an index, linked in the way of its real host."""
        host, _, root = index.partition("/")
        for name, make in files:
            project = re.sub(r"[_.]", "-", name.partition("-")[0]).lower()
            page = f"/{index}/{project}/"
            path = f"/{index}/{name}"
            link = f"../{quote(name)}"
            attributes = ""
            if host == "repo.radeon.com":
                page = f"/{index}/"
                link = quote(name)
            elif root.endswith("whl-next"):
                area = "pytorch" if "torch" in project or project == "triton" else "core"
                self.redirects[page] = f"/rocm/{area}/whl-next/{project}/"
                page = f"/{host}{self.redirects[page]}"
                path = page + name
                link = quote(name)
            elif host == "download.pytorch.org":
                self.pages.setdefault(f"/{host}/whl/", {})[root] = f'<a href="{root.removeprefix("whl/")}/">folder</a>'
                link = f"/{root}/{quote(name)}"
                if name.endswith(".whl"):
                    attributes = ' data-core-metadata="true"'
                if project == "torch":
                    path = f"/download-r2.pytorch.org/{root}/{name}"
                    link = f"https://download-r2.pytorch.org{link}"
            self.files[path] = make
            if host in ("download.pytorch.org", "user-index"):
                link += f"#sha256={_sha256(self.content(path))}"
            self.pages.setdefault(page, {})[name] = f'<a href="{link}"{attributes}>{name}</a><br>'

    def take_fault(self, method, path):
        with self._lock:
            for fault in self._faults:
                if method in fault.methods and fault.times > 0 and re.search(fault.pattern, path):
                    fault.times -= 1
                    return fault.how
        return None

    @contextlib.contextmanager
    def sending_file(self):
        with self._lock:
            self._sending += 1
            self.most_at_once = max(self.most_at_once, self._sending)
        try:
            yield
        finally:
            with self._lock:
                self._sending -= 1

    def count_sent(self, path, size):
        with self._lock:
            self.sent[path] = self.sent.get(path, 0) + size


@functools.lru_cache(maxsize=8)
def _sha256(content):
    return hashlib.sha256(content).hexdigest()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if "radeon" not in path:
            path = path.replace("+", " ")  # S3 reads a bare plus as a space.
        path = unquote(path)
        self.replica.requests.append((self.command, path, self.headers.get("Range")))

        fault = self.replica.take_fault(self.command, path)
        if fault == "silent":
            self.rfile.read(1)
        elif not self._is_signed_in():
            self._send(path, Reply(401))
        elif isinstance(fault, int):
            self._send(path, Reply(fault))
        elif isinstance(fault, Reply):
            self._send(path, fault)
        elif fault == "gzip":
            self._send(path, Reply(200, gzip.compress(self.replica.content(path)), {"Content-Encoding": "gzip"}))
        else:
            self._send(path, self._real_answer(path, query), fault)

    do_HEAD = do_GET  # noqa: N815

    def _is_signed_in(self):
        credentials = self.replica.credentials
        if credentials is None:
            return True
        return self.headers.get("Authorization") == "Basic " + base64.b64encode(credentials.encode()).decode()

    def _real_answer(self, path, query):
        replica = self.replica
        if path in replica.redirects:
            return Reply(301, headers={"Location": replica.redirects[path]})
        if path in replica.pages:
            links = "".join(replica.pages[path].values())
            if replica.signature:
                links = re.sub(r'(\.whl|\.tar\.gz)(?=["#])', rf"\1?Signature={replica.signature}", links)
            return Reply(200, f"<!DOCTYPE html><html><body>{links}</body></html>".encode(), _HTML)
        if path in replica.files:
            if replica.signature and (self.command != "GET" or query != f"Signature={replica.signature}"):
                return Reply(403, _ACCESS_DENIED)
            return self._file_or_part(replica.content(path))
        if path.endswith(".metadata") and "pytorch.org" in path:
            wheel = zipfile.ZipFile(io.BytesIO(replica.content(path.removesuffix(".metadata"))))
            (name,) = [name for name in wheel.namelist() if name.endswith("/METADATA")]
            return Reply(200, wheel.read(name))
        if re.match(r"/(\w+\.)?repo\.amd\.com|/download\.pytorch", path):
            return Reply(403, _ACCESS_DENIED)
        return Reply(404)

    def _file_or_part(self, content):
        etag = f'"{_sha256(content)[:16]}"'
        if self.replica.etags_differ:
            etag = f'"node-{len(self.replica.requests)}"'
        headers = {"ETag": etag} if self.replica.etags else {}
        if self.replica.ranges:
            headers["Accept-Ranges"] = "bytes"  # Without this, uv downloads a whole wheel for its metadata.
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (asked and self.replica.ranges) or self.headers.get("If-Range", etag) != etag:
            return Reply(200, content, headers)
        first = int(asked[1])
        last = min(int(asked[2] or len(content)), len(content) - 1)
        if first > last:
            return Reply(416)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return Reply(206, content[first : last + 1], headers)

    def _send(self, path, reply, fault=None):
        with contextlib.suppress(OSError):
            self.send_response(reply.status)
            if self.replica.lengths:
                self.send_header("Content-Length", str(len(reply.body)))
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "GET":
                return
            body = reply.body
            if fault == "cut":
                body = body[: len(body) // 2]
            if fault == "drip":
                self._write_slowly(path, body, 10)
            elif self.replica.bytes_per_second and path in self.replica.files:
                with self.replica.sending_file():
                    self._write_slowly(path, body[:-1], self.replica.bytes_per_second)
                self._write(path, body[-1:])  # The client goes on only after this answer has stopped counting.
            else:
                self._write(path, body)

    def _write_slowly(self, path, body, bytes_per_second):
        step = max(1, bytes_per_second // 50)
        began = time.monotonic()
        for start in range(0, len(body), step):
            chunk = body[start : start + step]
            time.sleep(max(0, began + (start + len(chunk)) / bytes_per_second - time.monotonic()))
            self._write(path, chunk)

    def _write(self, path, body):
        self.replica.count_sent(path, len(body))
        self.wfile.write(body)
