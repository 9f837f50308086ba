"""The orchestrating process's peak memory, for a tiny wheel and one of 2 GB that are served over loopback.

python benchmarks/memory.py
"""

import contextlib
import functools
import http.server
import os
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path

import psutil

from common import ROCM_MATRIX, ROOT, checkout_env


def write_wheel(folder, megabytes):
    """A stand-in torch with ballast. It computes nothing; only the download, hashing and install are of interest."""
    folder.mkdir(parents=True)
    body = (ROOT / "tests/support/standin_torch.py").read_text(encoding="utf-8")
    info = "torch-2.13.0+cpu.dist-info"
    with zipfile.ZipFile(folder / "torch-2.13.0+cpu-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch/__init__.py", f"{body}\n__version__ = '2.13.0+cpu'")
        with wheel.open("torch/ballast", "w", force_zip64=True) as ballast:
            for _ in range(megabytes):
                ballast.write(os.urandom(1_000_000))
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 2.13.0+cpu\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # The client hangs up on a server that ignores its range.
            super().handle()


def peak(megabytes):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        write_wheel(work / "download.pytorch.org/whl/cpu/torch", megabytes)
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=work))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = checkout_env(ROCM_MATRIX_MIRROR=f"http://127.0.0.1:{server.server_port}", ROCM_MATRIX_CACHE=work / "c")
        env |= dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), str(work))  # A folder with no torch.
        command = [*ROCM_MATRIX, "run", "--channel", "reference", "--out", work / "out"]
        process = psutil.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        highest = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                highest = max(highest, process.memory_info().rss)
            time.sleep(0.005)
        server.shutdown()
        if process.returncode or not any(work.glob("c/store/*/torch-*")):
            sys.exit("the cell did not pass on the served wheel")
        return highest / 1e6


if __name__ == "__main__":
    small, large = peak(1), peak(2000)
    print(f"1 MB wheel: {small:.0f} MB; 2 GB wheel: {large:.0f} MB, {large / small:.2f} times as much")
