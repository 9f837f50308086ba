"""Running uv with the user's network settings and none of their others."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from uv import find_uv_bin

from rocm_matrix.matrix.platforms import running_python
from rocm_matrix.util import process
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import fit_for_search_path
from rocm_matrix.util.text import shorten
from rocm_matrix.wheels.net.urls import is_well_formed, split_credentials
from rocm_matrix.wheels.net.user_config import Network

#: uv's cache within ours. The name is not `uv`, which in a shared folder could be the user's own.
UV_CACHE = "unpacked-by-uv"
#: How uv names ENOSPC, and its counterpart on Windows.
DISK_FULL = re.compile(r"os error (?:28|112)\b")

_TIMEOUT_SECONDS = 3600
_DROPPED_VARIABLES = ("UV_", "ROCM_SDK_", "VIRTUAL_ENV", "PYTHONPATH")
#: Those of uv's variables that cannot change which files are installed.
_HARMLESS_VARIABLES = (
    "UV_CONCURRENT_",
    "UV_HTTP_",
    "UV_KEYRING_PROVIDER",
    "UV_LINK_MODE",
    "UV_MANAGED_PYTHON",
    "UV_NATIVE_TLS",
    "UV_NO_MANAGED_PYTHON",
    "UV_OFFLINE",
    "UV_PYTHON_",
    "UV_SYSTEM_CERTS",
)
_CACHE_TROUBLE = re.compile(r"(?i)(?:failed to|broken|invalid)[\w ]* cache")


_NO_PYTHON = re.compile(r"(?i)no interpreter found|no download found|failed to (?:download|install) |python downloads")


class Uv:
    def __init__(self, network: Network, cache: Path) -> None:
        """`cache` is ours, and is on the disk of the venvs so that uv can hard-link into them."""
        self.network = network
        self.cache = cache

    def run(
        self,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float = _TIMEOUT_SECONDS,
    ) -> process.Completed:
        """Run uv. If it complains of its own cache, empty that and run it once more."""
        command = [find_uv_bin(), *map(str, arguments)]
        variables = self._variables() | dict(env or {})
        completed = process.run(command, variables, timeout=timeout, cwd=cwd)
        if completed.exit_code and _CACHE_TROUBLE.search(completed.output):
            self.empty_cache()
            completed = process.run(command, variables, timeout=timeout, cwd=cwd)
        return completed

    def pip(
        self,
        *arguments: str | Path,
        offline: bool = False,
        links: Path | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float = _TIMEOUT_SECONDS,
    ) -> process.Completed:
        """Run `uv pip`. `links` is a folder to look in besides the user's index or, when `offline`, instead of it."""
        options = []
        settings: dict[str, Any] = {"index": self._index_tables(), "find-links": self.network.find_links}
        if offline:
            options.append("--offline")
            settings = {}
        if offline or self.network.no_index:
            options.append("--no-index")
        if links:
            options.append(f"--find-links={links.absolute().as_uri()}")
        with tempfile.TemporaryDirectory(prefix="rocm-matrix-", ignore_cleanup_errors=True) as folder:
            config = Path(folder) / "uv.toml"
            config.write_text(tomli_w.dumps(settings), encoding="utf-8")
            options.append(f"--config-file={config}")
            return self.run("pip", *arguments, *options, env=env, cwd=cwd, timeout=timeout)

    def make_venv(
        self, folder: Path, python: str, spare_interpreter: Path | None = None, *, relocatable: bool = False
    ) -> None:
        """Make an empty venv in a new or empty folder.

        The spare interpreter is the last resort, since it may be an embedded Python, which is not meant for venvs.
        """
        wanted = sys.executable if python == running_python() else f"cpython@{python}"
        options = ["--relocatable"] if relocatable else []
        command = ("venv", "--quiet", "--no-project", "--no-config", "--allow-existing", *options, str(folder))
        completed = self.run(*command, f"--python={wanted}")
        if completed.exit_code and spare_interpreter:
            completed = self.run(*command, f"--python={spare_interpreter}")
        if completed.exit_code == 0:
            return

        output = shorten(completed.output, 2000)
        if DISK_FULL.search(output):
            raise NoVerdict(f"the venv cannot be made: No space left on device\n{output}")
        if _NO_PYTHON.search(output):
            advice = f"Install it, or use --python {running_python()}."
            raise NoVerdict(f"no Python {python} was found, and uv could not fetch one. {advice}\n{output}")
        cause = " ".join(output.split())[:300]
        raise NoVerdict(f"the venv cannot be made in {folder}: {cause}\n{output}")

    def empty_cache(self, packages: Sequence[str] = ()) -> None:
        """Delete what uv has unpacked of some packages, or of all. It waits for other installs; venvs stay whole."""
        command = [find_uv_bin(), "cache", "clean", "--no-config", *packages]
        if process.run(command, self._variables(), timeout=_TIMEOUT_SECONDS).exit_code != 0:
            shutil.rmtree(self.cache, ignore_errors=True)

    def _index_tables(self) -> list[dict[str, Any]]:
        """Describe the user's indexes for uv.toml, the only place where uv takes `ignore-error-codes`."""
        tables = []
        for number, index in enumerate(self.network.indexes):
            url = index.url
            if is_well_formed(url):
                url, _ = split_credentials(url)
            tables.append({"name": f"user{number}", "url": url, "default": index.default, **index.options})
        return tables

    def _variables(self) -> dict[str, str]:
        """Return uv's environment. Credentials go here, which keeps them off the disk and out of the process list."""
        network = self.network
        variables = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_HARMLESS_VARIABLES) or not name.startswith(_DROPPED_VARIABLES)
        }
        if variables.get("UV_LINK_MODE") == "symlink":  # torch would then be imported from outside its venv.
            del variables["UV_LINK_MODE"]
        settings = {
            "NO_COLOR": "1",
            "SSL_CERT_FILE": network.cert,
            "SSL_CLIENT_CERT": network.client_cert,
            # uv builds an sdist in a venv inside its cache, and puts that on the PATH.
            "UV_CACHE_DIR": str(fit_for_search_path(self.cache.parent) / self.cache.name),
            "UV_INDEX_STRATEGY": network.strategy,
            "UV_INSECURE_HOST": " ".join(network.insecure_hosts),
            "UV_NO_WRAP": "1",  # Its errors are searched for phrases, which a line break would hide.
            "UV_SYSTEM_CERTS": "1" if network.system_certs else None,
        }
        for scheme, proxy in network.proxies.items():
            variables.pop(f"{scheme}_proxy", None)
            settings[f"{scheme.upper()}_PROXY"] = proxy
        for number, index in enumerate(network.indexes):
            if is_well_formed(index.url):
                user, password = split_credentials(index.url)[1] or ("", "")
                settings[f"UV_INDEX_USER{number}_USERNAME"] = user
                settings[f"UV_INDEX_USER{number}_PASSWORD"] = password
        return variables | {name: value for name, value in settings.items() if value}
