"""Running uv with the user's network settings and none of their others."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin

from rocm_matrix import process
from rocm_matrix.wheels.net.user_settings import Network

#: uv's cache within ours. The name is not `uv`, which in a shared folder could be the user's own.
UV_CACHE = "unpacked-by-uv"
_TIMEOUT_SECONDS = 3600


class Uv:
    def __init__(self, network: Network, cache: Path) -> None:
        """`cache` is ours, and lies beside the venvs so that uv can hard-link into them."""
        self.network = network
        self._cache = cache

    def run(
        self, *arguments: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> process.Completed:
        variables = self.network.uv_variables() | {"UV_CACHE_DIR": str(self._cache), "NO_COLOR": "1", **(env or {})}
        command = [find_uv_bin(), *map(str, arguments)]
        return process.run(command, variables, timeout=_TIMEOUT_SECONDS, cwd=cwd)

    def pip(
        self,
        *arguments: str | Path,
        offline: bool = False,
        links: Path | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> process.Completed:
        """`links` is a folder to look in besides the user's index or, `offline`, instead of it."""
        options = ["--offline"] if offline else []
        if arguments[0] != "uninstall":
            options += ["--no-index"] if offline or self.network.no_index else []
            options += [f"--find-links={links}"] if links else []
        quiet = {"UV_FIND_LINKS": ""} if offline else {}
        return self.run("pip", *arguments, "--no-config", *options, env={**quiet, **(env or {})}, cwd=cwd)
