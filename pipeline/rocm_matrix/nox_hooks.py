"""The two private parts of Nox that the sessions need. A later Nox may drop either, and then they say so."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import nox

from rocm_matrix.util.errors import NoVerdict

# The oldest Nox that this project supports. It has both parts.
_KNOWN_TO_WORK = "2026.8.17"


def unsupported() -> NoVerdict:
    """Make the error for a Nox that lacks one of the parts."""
    return NoVerdict(
        "this version of Nox lacks a private hook that the `matrix` sessions need, so no cell ran. "
        f"Use `rocm-matrix run`, which needs no Nox, or install nox=={_KNOWN_TO_WORK}."
    )


def before_first_session(name: str, parameter: str, callback: Callable[[Sequence[str], Sequence[str]], None]) -> None:
    """Call back with `parameter` of each selected session of this name, and with the arguments after `--`.

    Nox has no such hook, and under `-j` the owning process runs no session at all. But Nox iterates over its
    manifest exactly when it starts running sessions, and never for `nox -l`.

    If Nox has changed, the callback is not called, and a noxfile's other sessions work as before.
    """
    try:
        manifest_class = importlib.import_module("nox.manifest").Manifest
        iterate = manifest_class.__iter__
    except (ImportError, AttributeError):
        return

    def first_iteration(manifest: Any) -> Any:
        manifest_class.__iter__ = iterate
        selected = _selected(manifest, name, parameter)
        if selected is not None:
            callback(*selected)
        return iterate(manifest)

    manifest_class.__iter__ = first_iteration


def _selected(manifest: Any, name: str, parameter: str) -> tuple[list[str], list[str]] | None:
    """Read the callback's arguments from the manifest. Gives None if it no longer has them."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        runners = [runner for runner, is_selected in manifest.list_all_sessions() if is_selected]
        ours = [runner for runner in runners if runner.name == name]
        values = [runner.func.call_spec[parameter] for runner in ours]
        return values, ours[0].posargs if ours else []
    return None


def reuses_venvs(session: nox.Session) -> bool:
    """Say whether Nox was started with `-r`. It tells that only to its own venvs, which the sessions do not use."""
    try:
        return session._runner.reuse_existing_venv()
    except (AttributeError, TypeError):
        raise unsupported() from None
