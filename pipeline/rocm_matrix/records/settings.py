"""The settings of a result: which variables count, how their values are stored, and how two results differ."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Collection, Iterable, Mapping

from rocm_matrix.matrix.catalog import Table, read_facts
from rocm_matrix.redaction import HIDDEN as HIDDEN
from rocm_matrix.redaction import hide_labelled_secrets, may_be_secret
from rocm_matrix.text import printable, redact


class _Patterns(Table, frozen=True):
    recorded: tuple[str, ...]
    not_recorded: tuple[str, ...]
    device_choice: tuple[str, ...]


@functools.cache
def _patterns() -> _Patterns:
    return read_facts("settings", _Patterns)


def _fits(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in patterns)


def is_setting(name: str) -> bool:
    """Say whether a variable affects torch, ROCm or one of their libraries."""
    return _fits(name, _patterns().recorded) and not _fits(name, _patterns().not_recorded)


def chooses_device(name: str) -> bool:
    """Say whether a variable only decides which GPUs a process sees."""
    return _fits(name, _patterns().device_choice)


def recorded_value(name: str, value: str) -> str:
    """Give a variable's value as a result stores it: never a secret, nor a URL's credentials."""
    if may_be_secret(name):
        return HIDDEN
    return redact(hide_labelled_secrets(printable(value)))


def settings_in(variables: Mapping[str, str], named: Collection[str] = ()) -> dict[str, str]:
    """Pick the settings among some variables. Those that are `named`, as by a matrix file, count in any case."""
    names = sorted(name for name in variables if name in named or is_setting(name))
    return {name: recorded_value(name, variables[name]) for name in names}


def differences(old: Mapping[str, str] | None, new: Mapping[str, str] | None) -> list[str]:
    """Describe each setting in which two results differ, apart from the choice of GPU.

    A result from before settings were recorded has None, and nothing can be said of it.
    """
    if old is None or new is None:
        return []
    lines = []
    for name in sorted({*old, *new}):
        if old.get(name) != new.get(name) and not chooses_device(name):
            lines.append(f"{name} {old.get(name, 'unset')} -> {new.get(name, 'unset')}")
    return lines


def describe(settings: Mapping[str, str]) -> str:
    """Write settings on one line."""
    return " ".join(f"{name}={value}" for name, value in settings.items())
