"""A loopback replica of the indexes, with each one's link style, redirects and way of saying no."""

import base64
import contextlib
import hashlib
import io
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

RADEON = "repo.radeon.com/rocm/manylinux/rocm-rel-{}"
RADEON_WINDOWS = "repo.radeon.com/rocm/windows/rocm-rel-{}"
FAMILY = "repo.amd.com/rocm/whl/{}"
FAMILY_NIGHTLY = "rocm.nightlies.amd.com/v2/{}"
MULTI_ARCH = "repo.amd.com/rocm/whl-multi-arch"
MULTI_ARCH_NIGHTLY = "rocm.nightlies.amd.com/whl-multi-arch"
NEXT, NEXT_NIGHTLY, NEXT_RC = (f"{stream}.repo.amd.com/rocm/whl-next" for stream in ("stable", "nightly", "rc"))
PYTORCH = "download.pytorch.org/whl/{}"
USER_INDEX = "user-index/simple"


class Replica:
    def __init__(self):
        self.files, self.pages, self.redirects = {}, {}, {}
        #: (method, path, range) of each request, and the bytes sent per path.
        self.requests, self.sent = [], {}
        self.ranges, self.lengths, self.credentials = True, True, None
        self._faults = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"replica": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def fail(self, pattern, how, times=10**6):
        """`how` is an HTTP status, "cut" (half the body), or "silent"."""
        self._faults.append([pattern, how, times])

    def mend(self):
        self._faults.clear()

    def fault(self, path):
        for fault in self._faults:
            if re.search(fault[0], path) and fault[2] > 0:
                fault[2] -= 1
                return fault[1]
        return None

    def content(self, path):
        if callable(self.files[path]):
            self.files[path] = self.files[path]()
        return self.files[path]

    def publish(self, index, files):
        host, _, root = index.partition("/")
        for name, make in files:
            project = re.sub(r"[_.]", "-", name.partition("-")[0]).lower()
            page, path, link, extra = f"/{index}/{project}/", f"/{index}/{name}", f"../{quote(name)}", ""
            if host == "repo.radeon.com":
                page, link = f"/{index}/", quote(name)
            elif root.endswith("whl-next"):
                area = "pytorch" if "torch" in project or project == "triton" else "core"
                self.redirects[page] = f"/rocm/{area}/whl-next/{project}/"
                page, link = f"/{host}{self.redirects[page]}", quote(name)
                path = page + name
            elif host == "download.pytorch.org":
                self.pages.setdefault(f"/{host}/whl/", {})[root] = f'<a href="{root.removeprefix("whl/")}/">folder</a>'
                link, extra = f"/{root}/{quote(name)}", ' data-core-metadata="true"' * name.endswith(".whl")
                if project == "torch":
                    path, link = f"/download-r2.pytorch.org/{root}/{name}", f"https://download-r2.pytorch.org{link}"
            self.files[path] = make
            if host in ("download.pytorch.org", "user-index"):
                link += f"#sha256={hashlib.sha256(self.content(path)).hexdigest()}"
            self.pages.setdefault(page, {})[name] = f'<a href="{link}"{extra}>{name}</a><br>'


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        replica = self.replica
        # S3 reads a bare plus as a space.
        path = unquote(self.path if "radeon" in self.path else self.path.replace("+", " "))
        replica.requests.append((self.command, path, self.headers.get("Range")))
        fault = replica.fault(path) if self.command == "GET" else None
        signed = replica.credentials and "Basic " + base64.b64encode(replica.credentials.encode()).decode()
        if fault == "silent":
            self.rfile.read(1)
        elif signed and self.headers.get("Authorization") != signed:
            self.answer(401, path)
        elif isinstance(fault, int):
            self.answer(fault, path)
        elif path in replica.redirects:
            self.answer(301, path, Location=replica.redirects[path])
        elif path in replica.pages:
            page = f"<!DOCTYPE html><html><body>{''.join(replica.pages[path].values())}</body></html>"
            self.answer(200, path, page.encode(), cut=fault == "cut", **{"Content-Type": "text/html"})
        elif path in replica.files:
            self.send_file(path, replica.content(path), fault == "cut")
        elif path.endswith(".metadata") and "pytorch.org" in path:
            wheel = zipfile.ZipFile(io.BytesIO(replica.content(path.removesuffix(".metadata"))))
            self.answer(200, path, wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA"))))
        else:
            self.answer(403 if re.match(r"/(\w+\.)?repo\.amd\.com|/download\.pytorch", path) else 404, path)

    do_HEAD = do_GET  # noqa: N815

    def send_file(self, path, content, cut):
        etag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
        asked = self.replica.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not asked or self.headers.get("If-Range", etag) != etag:
            return self.answer(200, path, content, cut=cut, ETag=etag)
        first, last = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
        headers = {"Content-Range": f"bytes {first}-{last}/{len(content)}", "ETag": etag}
        return self.answer(206, path, content[first : last + 1], cut=cut and not asked[2], **headers)

    def answer(self, status, path, body=b"", cut=False, **headers):
        self.send_response(status)
        length = {"Content-Length": len(body)} if self.replica.lengths else {}
        for name, value in (length | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            body = body[: len(body) // 2] if cut else body
            with contextlib.suppress(OSError):
                self.wfile.write(body)
                self.replica.sent[path] = self.replica.sent.get(path, 0) + len(body)
